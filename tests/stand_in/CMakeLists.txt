# A stand-in for NVIDIA's driver, for tests/python/gpu/test_other_chips.py.
add_library(stand_in_driver SHARED cubin.cpp driver.cpp idle.cpp)
target_include_directories(stand_in_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 CXX_VISIBILITY_PRESET default)
