# A libFuzzer program for each reader. tests/python/project/test_fuzzers.py gives them seeds and runs them.
set(readers camshaft_base camshaft_ir camshaft_ops camshaft_import)
set(modules ${readers} camshaft_passes camshaft_runtime camshaft_reference camshaft_compiler)
if(NOT CAMSHAFT_FUZZERS)  # Only Clang can link them, but every build sees that they still compile.
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(fuzz_sources OBJECT ${sources})
  target_link_libraries(fuzz_sources PRIVATE ${modules})
  target_compile_options(fuzz_sources PRIVATE -O0)
  return()
endif()

foreach(module ${modules})
  target_compile_options(${module} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
foreach(module ${readers})
  target_compile_options(${module} PRIVATE -O1)
endforeach()

add_library(fuzz_support STATIC support.cpp)
target_link_libraries(fuzz_support PUBLIC ${modules})

add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS fuzz_*.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM fuzzer)
  add_executable(${fuzzer} ${source})
  target_link_libraries(${fuzzer} PRIVATE fuzz_support -fsanitize=fuzzer)
  add_dependencies(fuzzers ${fuzzer})
endforeach()

# The one source of the API that a fuzzer needs. The rest would bring in the back ends.
target_sources(fuzz_calibration_cache PRIVATE ${PROJECT_SOURCE_DIR}/src/api/calibration.cpp)
target_compile_options(fuzz_calibration_cache PRIVATE -fsanitize=fuzzer-no-link)
