target_sources(tutti_objects PRIVATE cpu.c cpu_copy.c cpu_memory.c cpu_move.c cpu_pass.c cpu_run.c cpu_sprint.c
                                     platform.c)
add_subdirectory(gpu)
