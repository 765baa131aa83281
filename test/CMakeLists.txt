set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)

option(TUTTI_ONLY_CONFORMANCE "Of the tests, build only the conformance program, which needs no cmocka" OFF)
if(TUTTI_ONLY_CONFORMANCE)
  add_subdirectory(support)
  add_subdirectory(conformance)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# A test of the library's insides: it links the objects themselves.
function(tutti_unit_test name)
  add_executable(${name} ${ARGN} ${PROJECT_SOURCE_DIR}/src/platform/own_vendor.c)
  target_compile_definitions(${name} PRIVATE OWN_VENDOR=tuttiPlatformCuda)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/test)
  target_link_libraries(${name} PRIVATE tutti_objects PkgConfig::cmocka m)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT NCCL_SOCKET_IFNAME=lo)
endfunction()

# One folder for each subject. Shared support comes first, since the others use its functions.
file(GLOB subjects CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM subjects REPLACE "/CMakeLists.txt" "")
foreach(subject support gpusim)
  if(subject IN_LIST subjects)
    list(REMOVE_ITEM subjects ${subject})
    add_subdirectory(${subject})
  endif()
endforeach()
foreach(subject ${subjects})
  add_subdirectory(${subject})
endforeach()
