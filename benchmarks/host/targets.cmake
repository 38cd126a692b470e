# The program of `benchmarks/run host`. Only that command builds it.
set(stand_in emulated_kernels.cpp emulation.cpp fused_attention.cpp stand_in.cpp)
list(TRANSFORM stand_in PREPEND tests/cuda/)
add_executable(benchmark_host EXCLUDE_FROM_ALL
  benchmarks/host/idle_device.cpp benchmarks/host/main.cpp ${stand_in})
target_include_directories(benchmark_host PRIVATE tests benchmarks)
target_link_libraries(benchmark_host PRIVATE kvbench_engine kvbench_cuda_host)
set_source_files_properties(tests/cuda/emulated_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-strict-aliasing;-Wno-unknown-pragmas")
set_source_files_properties(tests/cuda/emulation.cpp PROPERTIES COMPILE_OPTIONS -fcf-protection=none)
kvbench_unity(benchmark_host)
