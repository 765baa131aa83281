cmake_minimum_required(VERSION 3.22)
project(Tutti VERSION 0.1.0 DESCRIPTION "Collectives for NVIDIA GPUs, AMD GPUs and CPUs" LANGUAGES C)

include(cmake/Options.cmake)
include(cmake/Toolchains.cmake)

add_subdirectory(src)
include(cmake/Libraries.cmake)
include(cmake/Install.cmake)

if(TUTTI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
if(TUTTI_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
