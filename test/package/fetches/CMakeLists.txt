# A client that fetches Tutti's source from URL.
cmake_minimum_required(VERSION 3.22)
project(Fetches LANGUAGES C)

include(FetchContent)
set(TUTTI_GENERIC_KERNELS ON)
set(TUTTI_CUDA OFF)
set(TUTTI_HIP OFF)
FetchContent_Declare(Tutti GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(Tutti)

if(CMAKE_BUILD_TYPE OR CMAKE_INSTALL_PREFIX MATCHES tutti OR TARGET all_reduce_perf)
  message(FATAL_ERROR "Tutti changed the settings of the project that fetched it, or added its benchmarks")
endif()
add_subdirectory(../examples examples)
