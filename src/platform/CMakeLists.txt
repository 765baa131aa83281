target_sources(tutti_objects PRIVATE cpu.c cpu_memory.c cpu_run.c platform.c)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/gpu/CMakeLists.txt)
  add_subdirectory(gpu)
endif()
