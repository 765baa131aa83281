add_executable(faults aborts.c deaths.c expect.c extremes.c main.c meetings.c mismatches.c neighbours.c recovery.c
                      resources.c slow.c stalls.c ../conformance/helpers.c)
target_link_libraries(faults PRIVATE tutti_job nccl PkgConfig::cmocka)
tutti_add_test(faults_shared_memory COMMAND faults)
tutti_add_test(faults_tcp COMMAND faults --hosts 0,1,1,2)
tutti_add_test(faults_slow COMMAND faults slow)
set_tests_properties(faults_slow PROPERTIES LABELS slow)
tutti_unit_test(faults_insides test_insides.c)
