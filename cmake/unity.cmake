# Compiles the target's sources as one unit, so that their headers are parsed and their templates
# instantiated once. A source with options of its own is compiled apart.
function(kvbench_unity target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${KVBENCH_UNITY} UNITY_BUILD_BATCH_SIZE 0 UNITY_BUILD_RELOCATABLE ON)
endfunction()
