# Specialised loops are tested where they are built, so CI also runs this folder in a build of every unit.
add_library(device_trial OBJECT fnuz_lanes.c generic_lanes.c trial.c unrolled_lanes.c)
target_link_libraries(device_trial PUBLIC tutti_objects tutti_support PkgConfig::cmocka)
target_include_directories(device_trial PUBLIC ${PROJECT_SOURCE_DIR}/test)
target_compile_options(device_trial PRIVATE -O1)

add_custom_target(device_tests)
foreach(subject contract exhaustive shapes)
  tutti_unit_test(device_${subject} ${subject}_test.c)
  target_link_libraries(device_${subject} PRIVATE device_trial)
  add_dependencies(device_tests device_${subject})
endforeach()
set_tests_properties(device_exhaustive PROPERTIES LABELS no-sanitizer)
