add_executable(scale_perf scale.c)
target_link_libraries(scale_perf PRIVATE tutti_support nccl)
target_link_options(scale_perf PRIVATE LINKER:--disable-new-dtags)
