add_compile_options($<$<CONFIG:Release>:-O0>)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC camshaft_internals GTest::gtest)
target_compile_options(test_support PRIVATE $<$<CONFIG:Release>:-O1>)

# Each other folder is one test program.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM tests REPLACE "/.*" "")
list(REMOVE_DUPLICATES tests)
foreach(folder ${tests})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  if(folder STREQUAL trt)  # It sees only what users do, through the shared libraries.
    target_link_libraries(test_trt PRIVATE Camshaft::nvinfer Camshaft::camshaft GTest::gtest_main)
  else()
    target_link_libraries(test_${folder} PRIVATE test_support GTest::gtest_main)
  endif()
  add_test(NAME ${folder} COMMAND test_${folder})
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT CAMSHAFT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()

get_property(has_onednn GLOBAL PROPERTY CAMSHAFT_HAS_ONEDNN)
target_compile_definitions(test_cpu PRIVATE CAMSHAFT_HAS_ONEDNN=$<BOOL:${has_onednn}>)
