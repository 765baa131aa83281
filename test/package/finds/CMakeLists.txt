# A client that finds PACKAGE, with or without a version, and builds the examples with EXAMPLES_LIBRARY.
cmake_minimum_required(VERSION 3.22)
project(Finds LANGUAGES C ${OTHER_LANGUAGE})

find_package(${PACKAGE} REQUIRED)
if(NOT TARGET ${EXAMPLES_LIBRARY})
  message(FATAL_ERROR "find_package(${PACKAGE}) did not give ${EXAMPLES_LIBRARY}")
endif()
add_subdirectory(../examples examples)
