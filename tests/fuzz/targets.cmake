# The parsers alone, under sanitizers. Not part of the default build: ask for the target `fuzz_parsers`.
set(library ${PROJECT_SOURCE_DIR}/lib)
file(GLOB_RECURSE parsers CONFIGURE_DEPENDS ${library}/base/*.cpp ${library}/text/*.cpp)
add_library(fuzzed_parsers OBJECT EXCLUDE_FROM_ALL ${parsers} ${library}/presses/registry/call_parser.cpp)
set_target_properties(fuzzed_parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
target_compile_options(fuzzed_parsers PUBLIC ${sanitizers} -O0 -g1)
target_link_options(fuzzed_parsers PUBLIC ${sanitizers})
target_compile_definitions(fuzzed_parsers PUBLIC _GLIBCXX_ASSERTIONS
  PRIVATE KVBENCH_SOURCE_DIR="${PROJECT_SOURCE_DIR}" KVBENCH_BUILD_PYTHON="${Python3_EXECUTABLE}")
target_include_directories(fuzzed_parsers PUBLIC ${library} ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzzed_parsers PUBLIC ${CMAKE_DL_LIBS} Iconv::Iconv kvbench::boost
  fmt::fmt nlohmann_json::nlohmann_json kvbench::utf8proc kvbench::sentencepiece kvbench::pcre2-8)

add_executable(fuzz_parsers EXCLUDE_FROM_ALL fuzz/fuzz.cpp)
target_link_libraries(fuzz_parsers PRIVATE fuzzed_parsers)
