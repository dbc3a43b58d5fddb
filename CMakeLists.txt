cmake_minimum_required(VERSION 3.24)
project(Camshaft VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "An inference compiler and runtime for GPUs and CPUs")

option(CAMSHAFT_TESTS "Build the C++ tests" OFF)
option(CAMSHAFT_PYTHON "Build the Python extension" OFF)
option(CAMSHAFT_WERROR "Make warnings errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Modules.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)
if(CAMSHAFT_PYTHON)
  add_subdirectory(python)
endif()
if(CAMSHAFT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
