find_package(doctest REQUIRED)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Builds the sources listed, or else tests/NAME/*.cpp, into the program test_NAME, against a module.
function(kvbench_tests name module)
  set(sources ${ARGN})
  if(NOT sources)
    file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  endif()
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE test_main kvbench_${module})
  kvbench_unity(test_${name})
  target_compile_options(test_${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND test_${name})
  # Paths come from the environment, so that objects do not depend on where the checkout lies.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "KVBENCH_HOME=${PROJECT_SOURCE_DIR};KVBENCH_TEST_MODELS=${CMAKE_CURRENT_BINARY_DIR}/models")
endfunction()

foreach(name base kernels text cache engine tasks results api)
  kvbench_tests(${name} ${name})
endforeach()
kvbench_tests(presses engine)
kvbench_tests(study run)
kvbench_tests(export model)
target_precompile_headers(test_kernels PRIVATE ../lib/base/precompiled.h support/tensors.h)
foreach(name cache presses engine study export api)
  target_precompile_headers(test_${name} REUSE_FROM test_kernels)
endforeach()

include(cuda/targets.cmake)
include(fuzz/targets.cmake)

set(models ${CMAKE_CURRENT_BINARY_DIR}/models)
add_test(NAME make_models
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/support/make_models.py ${models})
add_test(NAME exporter COMMAND ${Python3_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/export)
set_tests_properties(make_models PROPERTIES FIXTURES_SETUP models)
set_tests_properties(exporter PROPERTIES ENVIRONMENT KVBENCH_TEST_MODELS=${models})
set_tests_properties(text engine tasks study api export exporter
  PROPERTIES FIXTURES_REQUIRED models)

# Whole models again, on the vector instructions of older processors.
foreach(name avx2 default)
  add_test(NAME engine_${name} COMMAND test_engine "--test-case=*transformers*,*equals*")
  get_test_property(engine ENVIRONMENT variables)
  set_tests_properties(engine_${name} PROPERTIES
    FIXTURES_REQUIRED models ENVIRONMENT "${variables};ATEN_CPU_CAPABILITY=${name}")
endforeach()

foreach(name tooling real_model)
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/${name})
endforeach()
set_tests_properties(real_model PROPERTIES
  SKIP_RETURN_CODE 77 ENVIRONMENT
  "KVBENCH_BINARY=$<TARGET_FILE:kvbench>;KVBENCH_ENGINE_TESTS=$<TARGET_FILE:test_engine>")
# Instrumented kernels take up to a minute for each case. The tiny models run the same code.
set_tests_properties(real_model PROPERTIES DISABLED ${KVBENCH_SANITIZE})

# Each file of the command line's tests is a test of its own, so that they can run in parallel.
file(GLOB cli_files CONFIGURE_DEPENDS cli/test_*.py)
foreach(file IN LISTS cli_files)
  string(REGEX REPLACE ".*/test_(.*)[.]py" "cli_\\1" name ${file})
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m pytest -q ${file})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED models ENVIRONMENT
    "KVBENCH_BINARY=$<TARGET_FILE:kvbench>;KVBENCH_TEST_MODELS=${models};KVBENCH_PYTHON=${Python3_EXECUTABLE}")
endforeach()
# These load the library into Python, which does not start with the sanitizers' runtime.
set_tests_properties(cli_python_kvpress cli_python_methods cli_python_package
  PROPERTIES DISABLED ${KVBENCH_SANITIZE})
# How the test of the installed files builds the examples.
set_property(TEST cli_installed APPEND PROPERTY ENVIRONMENT
  "CMAKE=${CMAKE_COMMAND}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "CXX=${CMAKE_CXX_COMPILER}"
  "CXXFLAGS=${CMAKE_CXX_FLAGS}" "CMAKE_PREFIX_PATH=$<JOIN:${CMAKE_PREFIX_PATH},:>")

add_test(NAME report COMMAND ${Python3_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/report)
set_tests_properties(report PROPERTIES ENVIRONMENT
  "KVBENCH_BINARY=$<TARGET_FILE:kvbench>;KVBENCH_PYTHON=${Python3_EXECUTABLE}")

# The other tests expect the CPU's figures, also where "auto" would find a GPU.
get_property(all_tests DIRECTORY PROPERTY TESTS)
set(cpu_tests ${all_tests})
list(REMOVE_ITEM cpu_tests cuda)
set_property(TEST ${cpu_tests} APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=)
# Tests run side by side, so an idle thread must sleep, and not spin on a core that another needs.
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
