# A project of its own. Point it at an installed Camshaft with CMAKE_PREFIX_PATH or Camshaft_DIR.
cmake_minimum_required(VERSION 3.24)
project(CamshaftExamples LANGUAGES CXX)

find_package(Camshaft 0.1 REQUIRED)

foreach(example generate run_model slice_assignment)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE Camshaft::camshaft)
endforeach()
