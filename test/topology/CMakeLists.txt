# Stand-ins for the vendors' management libraries, under the kind of name that a wheel gives its private copy.
add_library(stand_in_nvml MODULE stand_in_nvml.c)
add_library(stand_in_smi MODULE stand_in_smi.c)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml-1a2b3c)
set_target_properties(stand_in_smi PROPERTIES OUTPUT_NAME rocm_smi64-1a2b3c)
set_target_properties(stand_in_nvml stand_in_smi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

find_path(ROCM_SMI_INCLUDE_DIR rocm_smi/rocm_smi.h HINTS /opt/rocm/include)
if(ROCM_SMI_INCLUDE_DIR)
  target_include_directories(stand_in_smi SYSTEM PRIVATE ${ROCM_SMI_INCLUDE_DIR})
  target_compile_definitions(stand_in_smi PRIVATE HAS_ROCM_SMI_HEADER)
endif()

tutti_unit_test(test_topology test_topology.c machines.c sysfs_tree.c)
add_dependencies(test_topology stand_in_nvml stand_in_smi)
target_compile_definitions(test_topology PRIVATE STAND_IN_NVML="$<TARGET_FILE:stand_in_nvml>"
                                                 STAND_IN_SMI="$<TARGET_FILE:stand_in_smi>")
