add_executable(conformance arguments.c collectives.c endings.c groups.c helpers.c library.c main.c offspring.c
                           repeats.c settings.c setup.c streams.c)
target_sources(conformance PRIVATE ../layers/prepared.c ../layers/reshard.c ../layers/tensor.c ../layers/workers.c)
target_link_libraries(conformance PRIVATE tutti_job nccl)
# RPATH, unlike RUNPATH, beats an LD_LIBRARY_PATH that leads to the vendor's library.
target_link_options(conformance PRIVATE LINKER:--disable-new-dtags)
if(TUTTI_ONLY_CONFORMANCE)
  return()
endif()

tutti_job_test(test_reference test_reference.c)

# The arguments are the program's, as one string. Jobs get long limits, as CI's machines may be crowded.
function(conformance_test name arguments)
  cmake_parse_arguments(PARSE_ARGV 2 test SLOW "" ENVIRONMENT)
  separate_arguments(arguments UNIX_COMMAND "${arguments}")
  tutti_add_test(conformance_${name} ${test_UNPARSED_ARGUMENTS} COMMAND conformance --seconds 200 ${arguments}
                 ENVIRONMENT ${test_ENVIRONMENT})
  set_tests_properties(conformance_${name} PROPERTIES TIMEOUT 900)
  if(test_SLOW)
    set_tests_properties(conformance_${name} PROPERTIES LABELS slow)
  endif()
endfunction()

set(light "--most-bytes 1M --only-mode")
conformance_test(processes "--ranks 3 --thin 2 --most-bytes 1M")
conformance_test(threads "--mode threads --ranks 2 --thin 4 --seed 1 ${light}")
conformance_test(one_thread "--mode one-thread --ranks 9 --thin 12 --seed 2 ${light}")
conformance_test(hosts "--hosts 0,1,0,2,2,0 --ranks 6 --thin 12 --seed 3 ${light}")

conformance_test(every_case "--ranks 2,8 --seed 4 collectives groups" SLOW)
conformance_test(every_count "counts --most-bytes 256K" SLOW)
conformance_test(every_count_on_hosts "counts --hosts 0,0,1,2,0,3,1 --mode threads --thin 3 --most-bytes 256K" SLOW)
conformance_test(large "--ranks 2,3 --most-bytes 40M collectives/largest_buffers collectives/memory*" SLOW)
