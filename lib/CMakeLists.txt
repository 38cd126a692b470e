# Each folder is a module that may use only the modules and packages that it lists. Modules are
# linked as objects, since presses and tasks register themselves and an archive would drop them.
function(kvbench_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;PACKAGES")
  list(TRANSFORM arg_USES PREPEND kvbench_)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/kernels/(aten|cuda)/[^/]*$")
  set(objects kvbench_${name}_objects)
  add_library(${objects} OBJECT ${sources})
  kvbench_unity(${objects})
  target_include_directories(${objects} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${objects} PUBLIC ${arg_USES} ${arg_PACKAGES})
  add_library(kvbench_${name} INTERFACE)
  # CMake lists a precompiled header among the objects.
  target_link_libraries(kvbench_${name} INTERFACE
    ${objects} "$<FILTER:$<TARGET_OBJECTS:${objects}>,EXCLUDE,[.][gp]ch$>")
endfunction()

kvbench_module(base
  PACKAGES fmt::fmt nlohmann_json::nlohmann_json kvbench::utf8proc kvbench::boost Iconv::Iconv
           ${CMAKE_DL_LIBS})
set_source_files_properties(base/io/paths.cpp PROPERTIES
  COMPILE_DEFINITIONS KVBENCH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
kvbench_module(kernels USES base PACKAGES torch OpenMP::OpenMP_CXX)
kvbench_module(text USES base PACKAGES kvbench::sentencepiece kvbench::pcre2-8)
set_source_files_properties(base/io/python.cpp PROPERTIES
  COMPILE_DEFINITIONS KVBENCH_BUILD_PYTHON="${Python3_EXECUTABLE}")
kvbench_module(model USES kernels text)
kvbench_module(cache USES kernels)
kvbench_module(presses USES cache model)
kvbench_module(engine USES presses)
kvbench_module(tasks USES text)
kvbench_module(results USES base PACKAGES simdjson::simdjson yaml-cpp::yaml-cpp)
kvbench_module(run USES engine tasks results PACKAGES indicators::indicators)
kvbench_module(api USES run)
target_include_directories(kvbench_api_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS *.h *.cpp *.cuh *.cu)
add_custom_command(OUTPUT build_id.cpp DEPENDS ${all_sources}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=build_id.cpp -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
add_library(kvbench_build_id STATIC ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
target_include_directories(kvbench_build_id PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kvbench_run INTERFACE kvbench_build_id)

target_precompile_headers(kvbench_base_objects PRIVATE base/precompiled.h)
foreach(name text tasks results)
  target_precompile_headers(kvbench_${name}_objects REUSE_FROM kvbench_base_objects)
endforeach()
target_precompile_headers(kvbench_kernels_objects PRIVATE base/precompiled.h kernels/tensor.h)
foreach(name model cache presses engine run api)
  target_precompile_headers(kvbench_${name}_objects REUSE_FROM kvbench_kernels_objects)
endforeach()

# These few are hot. A precompiled header serves only the level of optimisation that it was made at.
set_source_files_properties(
  model/checksums.cpp results/record/record_parser.cpp results/record/study.cpp text/bpe.cpp
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
set(vector_sources attention.cpp decode.cpp delta_head.cpp dense.cpp packed_weight.cpp tile.cpp)
list(TRANSFORM vector_sources PREPEND kernels/cpu/)
set_source_files_properties(
  kernels/cpu/draw_row.cpp kernels/cpu/encode.cpp kernels/cpu/rows.cpp ${vector_sources}
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
# A format defines each rounding, so a product and a sum must not be fused.
set_property(SOURCE kernels/cpu/decode.cpp kernels/cpu/encode.cpp
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
if(hwy_FOUND)
  target_link_libraries(kvbench_kernels_objects PUBLIC hwy::hwy)
  target_compile_definitions(kvbench_kernels_objects PUBLIC KVBENCH_HIGHWAY)
else()
  set_source_files_properties(kernels/cpu/targets.cpp ${vector_sources} PROPERTIES HEADER_FILE_ONLY ON)
endif()

include(kernels/cuda/targets.cmake)
