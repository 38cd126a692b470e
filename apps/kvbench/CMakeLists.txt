file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kvbench ${sources})
target_link_libraries(kvbench PRIVATE kvbench::lib CLI11::CLI11)
set_target_properties(kvbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
