set(with_hosts ${PROJECT_SOURCE_DIR}/tools/with-hosts)

tutti_unit_test(network_links links.c pair.c)

add_library(network_hosts STATIC hosts.c)
target_link_libraries(network_hosts PUBLIC tutti_job nccl PkgConfig::cmocka)
target_compile_definitions(network_hosts PRIVATE WITH_HOSTS="${with_hosts}")
set_target_properties(network_hosts PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(subject economy outages paths roce)
  add_executable(network_${subject} ${subject}.c)
  target_link_libraries(network_${subject} PRIVATE network_hosts)
endforeach()

# Runs a program beside that many namespaces. Its arguments are one string.
function(test_on_hosts name hosts program arguments)
  cmake_parse_arguments(PARSE_ARGV 4 test "" "" LABELS)
  separate_arguments(arguments UNIX_COMMAND "${arguments}")
  tutti_add_test(network_${name} ${test_UNPARSED_ARGUMENTS}
                 COMMAND ${with_hosts} ${hosts} $<TARGET_FILE:${program}> ${arguments})
  set_tests_properties(network_${name} PROPERTIES TIMEOUT 900 LABELS "${test_LABELS}")
endfunction()

set(two_and_two "--seconds 200 --hosts 0,0,1,1 --ranks 4")
set(three_one_two "--seconds 200 --hosts 0,0,0,1,2,2 --ranks 6")
set(calls "--most-bytes 512K collectives groups streams")

tutti_add_test(network_economy COMMAND network_economy)
test_on_hosts(paths 2 network_paths "")
test_on_hosts(outages 2 network_outages "")
test_on_hosts(2_2 2 conformance "${two_and_two} --thin 12 ${calls}")
test_on_hosts(3_1_2 3 conformance "${three_one_two} --thin 4 --most-bytes 2M --seed 1" LABELS slow)
test_on_hosts(unreachable_host 2 network_outages --patient LABELS slow)
test_on_hosts(scale 4 scale_perf "4 4" ENVIRONMENT TUTTI_PLATFORM=cpu LABELS slow no-sanitizer)

set(drivers)
if(GPUSIM_PLATFORMS STREQUAL "cuda;hip")
  set(drivers $<TARGET_SONAME_FILE:gpusim_cuda> $<TARGET_FILE:gpusim_hip>)
  set(simulated SIMULATED)
  if(TUTTI_HIP_TARGETS MATCHES gfx950) # whose fp8 is that of the others
    list(APPEND simulated ENVIRONMENT GPUSIM_HIP_TARGET=gfx950)
  endif()
  tutti_add_test(network_economy_of_gpus ${simulated} COMMAND network_economy --platforms cuda,hip *proxy*)
  test_on_hosts(mixed_1_2 2 conformance
                "--seconds 200 --hosts 0,1,1 --ranks 3 --platforms cuda,hip,cpu --thin 30 ${calls}" ${simulated})
  test_on_hosts(outages_of_gpus 2 network_outages "--platforms hip,cuda" ${simulated} LABELS slow)
  test_on_hosts(gpus_2_2 2 conformance "${two_and_two} --platforms cuda,cuda,hip,hip --thin 8 ${calls}"
                ${simulated} LABELS slow)
  test_on_hosts(mixed_3_1_2 3 conformance
                "${three_one_two} --platforms cpu,cuda,hip,hip,cuda,cpu --thin 12 --most-bytes 512K" ${simulated}
                LABELS slow)
endif()

if(TUTTI_HAS_VERBS)
  tutti_unit_test(network_verbs verbs.c pair.c)
  tutti_add_test(network_roce ${simulated}
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/over-roce ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${drivers})
  set_tests_properties(network_roce PROPERTIES TIMEOUT 900 PROCESSORS 2 LABELS "slow;no-sanitizer")
endif()
