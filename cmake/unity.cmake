# Compiles the sources of each of the target's folders as one unit, so that their headers are parsed
# and their templates instantiated once. A source with options of its own is compiled apart.
function(kvbench_unity target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${KVBENCH_UNITY} UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()
