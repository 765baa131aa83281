# find_package(rccl) gives roc::rccl, which brings in HIP where that is installed.

include("${CMAKE_CURRENT_LIST_DIR}/../tutti/tutti-config.cmake")

if(NOT TARGET roc::rccl)
  _tutti_import(roc::rccl SHARED librccl.so.1)
  # HIP's package works only in projects with C++.
  if(CMAKE_CXX_COMPILER_LOADED AND NOT TARGET hip::host)
    find_package(hip CONFIG QUIET)
  endif()
  if(TARGET hip::host)
    set_target_properties(roc::rccl PROPERTIES INTERFACE_LINK_LIBRARIES hip::host)
  endif()
endif()

foreach(_tutti_spelling rccl RCCL)
  set(${_tutti_spelling}_INCLUDE_DIR "${Tutti_PREFIX}/include")
  set(${_tutti_spelling}_INCLUDE_DIRS "${Tutti_PREFIX}/include")
  set(${_tutti_spelling}_LIBRARY roc::rccl)
  set(${_tutti_spelling}_LIBRARIES roc::rccl)
endforeach()
