# The three libraries, linked from the same objects, and the headers beside them.

foreach(header nccl.h rccl.h rccl/rccl.h tutti.h)
  configure_file(include/${header} ${PROJECT_BINARY_DIR}/include/${header} COPYONLY)
endforeach()

function(tutti_shared_library name soversion vendor)
  add_library(${name} SHARED src/platform/own_vendor.c)
  target_compile_definitions(${name} PRIVATE OWN_VENDOR=${vendor})
  target_link_libraries(${name} PRIVATE tutti_objects)
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
  # The library's threads may outlive a dlclose.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/api/exports.map)
  set_target_properties(${name} PROPERTIES SOVERSION ${soversion} C_VISIBILITY_PRESET hidden)
endfunction()

tutti_shared_library(nccl 2 tuttiPlatformCuda)
tutti_shared_library(rccl 1 tuttiPlatformHip)
