# Finds the GPU toolchains. For each VENDOR of CUDA and HIP it sets:
#   TUTTI_HAS_<VENDOR>           whether the vendor is built
#   TUTTI_<VENDOR>_INCLUDE_DIRS  where cuda.h or hip/hip_runtime_api.h is
#   TUTTI_<VENDOR>_COMMAND       the compiler, with every flag but the targets and the kind of output
#   TUTTI_<VENDOR>_TARGETS       names joined by commas, and TUTTI_<VENDOR>_TARGET_FLAGS that ask for them
# CMake's own CUDA and HIP languages stay off: the units have no host side, and Debian's HIP fails their checks.

# Leaves the calling function. What is missing is an error only for a vendor that was asked for.
macro(tutti_without vendor reason)
  string(TOUPPER "${TUTTI_${vendor}}" wish)
  if(NOT wish STREQUAL "AUTO")
    message(FATAL_ERROR "TUTTI_${vendor} is ${TUTTI_${vendor}}, but ${reason}")
  endif()
  message(STATUS "Tutti: no ${vendor} kernels: ${reason}")
  return()
endmacro()

macro(tutti_with vendor include_dir command targets flags)
  list(REMOVE_DUPLICATES ${targets})
  list(REMOVE_DUPLICATES ${flags})
  list(JOIN ${targets} "," joined)
  list(GET ${command} 0 program)
  message(STATUS "Tutti: ${vendor} kernels for ${joined}, by ${program}")
  set(TUTTI_HAS_${vendor} ON PARENT_SCOPE)
  set(TUTTI_${vendor}_INCLUDE_DIRS ${${include_dir}} PARENT_SCOPE)
  set(TUTTI_${vendor}_COMMAND ${${command}} PARENT_SCOPE)
  set(TUTTI_${vendor}_TARGETS ${joined} PARENT_SCOPE)
  set(TUTTI_${vendor}_TARGET_FLAGS ${${flags}} PARENT_SCOPE)
endmacro()

# Sets `result` to whether the command that follows compiles an empty unit.
function(tutti_compiles result)
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/tutti_probe)
  file(WRITE ${probe}.c "")
  execute_process(COMMAND ${ARGN} -o ${probe}.out ${probe}.c RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  string(COMPARE EQUAL "${failed}" 0 works)
  set(${result} ${works} PARENT_SCOPE)
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Hip.cmake)

set(TUTTI_HAS_CUDA OFF)
set(TUTTI_HAS_HIP OFF)
if(TUTTI_CUDA)
  tutti_find_cuda()
endif()
if(TUTTI_HIP)
  tutti_find_hip()
endif()
