add_executable(loops_perf loops.c ${PROJECT_SOURCE_DIR}/src/platform/own_vendor.c)
target_compile_definitions(loops_perf PRIVATE OWN_VENDOR=tuttiPlatformCuda)
target_link_libraries(loops_perf PRIVATE tutti_objects tutti_support)
