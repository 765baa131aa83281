tutti_unit_test(layers_query query_test.c tensor.c)
target_link_libraries(layers_query PRIVATE tutti_support)

# The other sources are subjects of the conformance program.
set(all "workers reshard prepared")
conformance_test(layers "${all} --ranks 1,6 --thin 2 --most-bytes 1M")
set(hosts "--ranks 6 --hosts 0,1,0,2,1,0 --thin 4 --most-bytes 1M")
conformance_test(layers_on_hosts "workers/every* reshard/random* prepared/*_calls_* ${hosts} --seed 1")
conformance_test(layers_all_on_hosts "${all} ${hosts} --seed 3" SLOW)
conformance_test(layers_every_case "${all} --ranks 3,8 --mode threads --seed 2" SLOW)
# Trees of two levels, within a host and among hosts.
conformance_test(layers_wide "reshard/random* reshard/large* --ranks 19 --mode one-thread --thin 2 --most-bytes 1M" SLOW)
conformance_test(layers_many_hosts "reshard/random* --ranks 12 --hosts 0,1,2,3,4,5,6,7,8,9 --thin 2" SLOW)
foreach(platform ${GPUSIM_PLATFORMS})
  conformance_test(layers_${platform} "${all} --platforms ${platform} --ranks 4 --thin 8 --most-bytes 256K"
                   SIMULATED SLOW)
endforeach()

# Sanitizers bring their own malloc.
if(NOT TUTTI_SANITIZE)
  tutti_job_test(layers_allocation allocation_test.c)
  target_link_libraries(layers_allocation PRIVATE ${CMAKE_DL_LIBS})
  foreach(platform ${GPUSIM_PLATFORMS})
    tutti_add_test(layers_allocation_${platform} SIMULATED COMMAND layers_allocation --platforms ${platform})
  endforeach()
endif()
