set(with_hosts ${PROJECT_SOURCE_DIR}/tools/with-hosts)

tutti_unit_test(network_links links.c pair.c)

if(TUTTI_HAS_VERBS)
  tutti_unit_test(network_verbs verbs.c pair.c)
endif()

add_library(network_hosts STATIC hosts.c)
target_link_libraries(network_hosts PUBLIC tutti_job nccl PkgConfig::cmocka)
target_compile_definitions(network_hosts PRIVATE WITH_HOSTS="${with_hosts}")
set_target_properties(network_hosts PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(subject economy outages paths roce)
  add_executable(network_${subject} ${subject}.c)
  target_link_libraries(network_${subject} PRIVATE network_hosts)
  tutti_add_test(network_${subject} COMMAND ${with_hosts} 2 $<TARGET_FILE:network_${subject}>)
endforeach()
