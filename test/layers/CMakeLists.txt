add_library(layers_tensor OBJECT tensor.c)
target_link_libraries(layers_tensor PUBLIC tutti_job)

tutti_unit_test(layers_query query_test.c $<TARGET_OBJECTS:layers_tensor>)
target_link_libraries(layers_query PRIVATE tutti_support)

target_sources(conformance PRIVATE prepared.c reshard.c workers.c $<TARGET_OBJECTS:layers_tensor>)
set(layers conformance workers reshard prepared)
tutti_add_test(layers_cpu COMMAND ${layers} --ranks 1,3,6)
tutti_add_test(layers_hosts COMMAND ${layers} --ranks 6 --hosts 0,1,0,2,1,0 --thin 2)
# Trees of two levels, within a host and among hosts.
set(deep conformance reshard/random* --thin 2)
tutti_add_test(layers_wide COMMAND ${deep} --ranks 19 --mode one-thread)
tutti_add_test(layers_many_hosts COMMAND ${deep} --ranks 12 --hosts 0,1,2,3,4,5,6,7,8,9)

# Sanitizers bring their own malloc.
if(NOT TUTTI_SANITIZE)
  tutti_job_test(layers_allocation allocation_test.c)
  target_link_libraries(layers_allocation PRIVATE ${CMAKE_DL_LIBS})
endif()
