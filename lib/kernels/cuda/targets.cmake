# The host code needs no CUDA. A build for the CPU compiles it only for the tests' emulation.
add_library(kvbench_cuda_host STATIC EXCLUDE_FROM_ALL
  kernels/aten/bucket.cpp kernels/aten/efficient.cpp kernels/aten/flash.cpp kernels/aten/kernels.cpp
  kernels/aten/padded.cpp kernels/cuda/attention_tables.cpp kernels/cuda/kernels.cpp)
target_link_libraries(kvbench_cuda_host PUBLIC kvbench_kernels_objects)
kvbench_unity(kvbench_cuda_host)
target_precompile_headers(kvbench_cuda_host REUSE_FROM kvbench_kernels_objects)

if(TARGET torch_cuda)
  # A library of its own, so that no header of torch reaches nvcc.
  file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
  add_library(kvbench_cuda_device STATIC ${cuda_sources})
  target_include_directories(kvbench_cuda_device PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  # Torch's package has put the architectures of TORCH_CUDA_ARCH_LIST among the flags.
  set_target_properties(kvbench_cuda_device PROPERTIES
    CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY Shared)

  add_library(kvbench_cuda_runtime OBJECT kernels/cuda/runtime.cpp)
  target_link_libraries(kvbench_cuda_runtime PRIVATE kvbench_kernels_objects)
  target_link_libraries(kvbench_kernels INTERFACE
    $<TARGET_OBJECTS:kvbench_cuda_runtime> kvbench_cuda_host kvbench_cuda_device)
  message(STATUS "kvbench: with CUDA, for ${TORCH_CUDA_ARCH_LIST}")
endif()
