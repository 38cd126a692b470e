include(CMakePackageConfigHelpers)

# Both find what they were built against, and the program finds the library wherever the prefix goes.
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()
set_target_properties(kvbench kvbench_lib PROPERTIES
  INSTALL_RPATH "${origin}/../lib" INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS kvbench DESTINATION bin)
install(TARGETS kvbench_lib EXPORT kvbench DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY include/kvbench DESTINATION include)

# The layout of the checkout, so that project_home() serves both.
install(DIRECTORY configs datasets docs examples DESTINATION share/kvbench)
install(DIRECTORY apps/export apps/plot apps/python DESTINATION share/kvbench/apps
  PATTERN __pycache__ EXCLUDE)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/kvbench)
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions RENAME kvbench)

write_basic_package_version_file(kvbench-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT kvbench NAMESPACE kvbench:: FILE kvbench-targets.cmake DESTINATION lib/cmake/kvbench)
install(FILES cmake/kvbench-config.cmake ${PROJECT_BINARY_DIR}/kvbench-config-version.cmake
  DESTINATION lib/cmake/kvbench)
