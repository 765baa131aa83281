add_subdirectory(support)
add_subdirectory(perf)
add_subdirectory(scale)
add_subdirectory(race)
