add_library(wrong_library MODULE wrong_library.c)
target_compile_definitions(wrong_library PRIVATE TUTTI_NO_GPU_HEADERS)
target_link_libraries(wrong_library PRIVATE nccl)
set_target_properties(wrong_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

tutti_job_test(test_launcher test_launcher.c ${PROJECT_SOURCE_DIR}/bench/perf/launcher.c)

find_package(Python3 3.8 REQUIRED COMPONENTS Interpreter)
set(tests ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_benchmarks.py $<TARGET_FILE_DIR:all_reduce_perf>)
# AddressSanitizer would refuse to come after a preloaded library.
tutti_add_test(benchmarks COMMAND ${tests} Sweeps Launchers
               ENVIRONMENT TUTTI_PLATFORM=cpu WRONG_LIBRARY=$<TARGET_FILE:wrong_library>
                           ASAN_OPTIONS=verify_asan_link_order=0)
tutti_add_test(benchmarks_memory COMMAND ${tests} Memory ENVIRONMENT TUTTI_PLATFORM=cpu)
set_tests_properties(benchmarks_memory PROPERTIES LABELS no-sanitizer)

if(GPUSIM_PLATFORMS)
  list(JOIN GPUSIM_PLATFORMS , platforms)
  tutti_add_test(benchmarks_simulated SIMULATED COMMAND ${tests} Simulated ENVIRONMENT PLATFORMS=${platforms})
endif()
