# find_package(Tutti) gives Tutti::nccl, Tutti::nccl_static and Tutti::rccl.

# The real path, since /lib is a link to /usr/lib on many systems.
get_filename_component(Tutti_PREFIX "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(Tutti_PREFIX "${Tutti_PREFIX}/../../.." ABSOLUTE)

function(_tutti_import target kind file)
  if(TARGET ${target})
    return()
  endif()
  add_library(${target} ${kind} IMPORTED)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION "${Tutti_PREFIX}/lib/${file}"
                        INTERFACE_INCLUDE_DIRECTORIES "${Tutti_PREFIX}/include")
  if(kind STREQUAL "SHARED")
    set_target_properties(${target} PROPERTIES IMPORTED_SONAME ${file})
  else()
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "pthread;dl")
  endif()
endfunction()

_tutti_import(Tutti::nccl SHARED libnccl.so.2)
_tutti_import(Tutti::nccl_static STATIC libnccl_static.a)
_tutti_import(Tutti::rccl SHARED librccl.so.1)
