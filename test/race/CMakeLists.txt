pkg_check_modules(mpich QUIET IMPORTED_TARGET mpich)
if(mpich_FOUND)
  # For the compiler's warnings and the linter. The script compiles its own.
  add_library(race OBJECT ${PROJECT_SOURCE_DIR}/bench/race/race.c)
  target_compile_definitions(race PRIVATE TUTTI_NO_GPU_HEADERS)
  target_include_directories(race PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(race SYSTEM PRIVATE ${mpich_INCLUDE_DIRS})
endif()

add_test(NAME race_script COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/script ${PROJECT_BINARY_DIR})
set_tests_properties(race_script PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 RUN_SERIAL ON LABELS "slow;no-sanitizer")
