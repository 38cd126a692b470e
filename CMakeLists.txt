cmake_minimum_required(VERSION 3.25)
project(kvbench VERSION 0.2.0 LANGUAGES CXX)

option(KVBENCH_TESTS "Build the tests" ON)
option(KVBENCH_UNITY "Compile the sources of each module as one unit" ON)
option(KVBENCH_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the CPU kernels gain from more optimisation; elsewhere it just lengthens the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# In a unity batch gcc takes every source for a header, where this warning would have a point.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
if(KVBENCH_SANITIZE)
  # The vptr check wants type information that other libraries need not export.
  string(APPEND CMAKE_CXX_FLAGS
    " -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -g1")
endif()

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)
add_subdirectory(lib)
add_subdirectory(apps/kvbench)
include(cmake/install.cmake)
# These targets are for the lint. The benchmark and the tests compile the files in their own ways.
add_library(benchmark_limits OBJECT EXCLUDE_FROM_ALL benchmarks/limits.cpp)
add_library(examples OBJECT EXCLUDE_FROM_ALL examples/cpp/best_press.cpp examples/cpp/value_norm.cpp)
target_link_libraries(examples PRIVATE kvbench::lib nlohmann_json::nlohmann_json)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT TARGET torch_cuda)
  include(benchmarks/host/targets.cmake)
endif()

if(KVBENCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
