tutti_job_test(test_reference test_reference.c)

add_executable(conformance arguments.c collectives.c endings.c groups.c helpers.c library.c main.c offspring.c
                           settings.c setup.c streams.c)
target_link_libraries(conformance PRIVATE tutti_job nccl PkgConfig::cmocka)
tutti_add_test(conformance_cpu COMMAND conformance)
