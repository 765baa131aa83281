target_sources(tutti_objects PRIVATE cpu.c cpu_memory.c cpu_run.c platform.c)
add_subdirectory(gpu)
