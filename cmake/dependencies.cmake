find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Iconv REQUIRED)
find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)
find_package(simdjson REQUIRED)
find_package(yaml-cpp REQUIRED)
# kvbench has CUDA support if libtorch has. These serve Ampere to Blackwell, and need CUDA 12.8.
# Newer cards compile the PTX when they first meet it.
if(NOT DEFINED ENV{TORCH_CUDA_ARCH_LIST})
  set(TORCH_CUDA_ARCH_LIST "8.0;9.0;10.0;12.0+PTX" CACHE STRING "GPU architectures of a CUDA build")
endif()
find_package(Torch REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Python3 COMPONENTS Interpreter)
# Without Highway the reference kernels serve.
find_package(hwy CONFIG QUIET)

# Makes the target kvbench::NAME of a library that may come without a CMake package.
function(kvbench_find_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(kvbench::${name} UNKNOWN IMPORTED)
  set_target_properties(kvbench::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

kvbench_find_library(sentencepiece sentencepiece_processor.h)
kvbench_find_library(pcre2-8 pcre2.h)
kvbench_find_library(utf8proc utf8proc.h)

# Only the headers of Boost.Math and Boost.Scope are used, and some packages lack Boost's CMake files.
find_path(Boost_INCLUDE_DIR boost/math/distributions/students_t.hpp REQUIRED)
add_library(kvbench::boost INTERFACE IMPORTED)
target_include_directories(kvbench::boost INTERFACE ${Boost_INCLUDE_DIR})
