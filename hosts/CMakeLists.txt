# Plug-ins for other programs. They see Camshaft through its C API alone, and link nothing of their hosts'.
add_custom_target(hosts)

function(camshaft_host name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} MODULE ${sources})
  add_dependencies(hosts ${name})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE Camshaft::camshaft ${ARGN})
  # It stays loaded, since the library's worker threads outlive any host's use of it.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  # A copy works anywhere, with the library beside it.
  set_target_properties(${name} PROPERTIES BUILD_RPATH "$ORIGIN" INSTALL_RPATH "$ORIGIN")
  if(CAMSHAFT_PYTHON AND NOT SKBUILD)  # Where a working tree's package finds it.
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/camshaft)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

camshaft_host(triton_camshaft triton deps::json)
set_source_files_properties(triton/instance.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

include(${PROJECT_SOURCE_DIR}/cmake/OnnxRuntime.cmake)
if(onnxruntime_include)
  camshaft_host(camshaft_onnxruntime onnxruntime deps::protozero)
  target_include_directories(camshaft_onnxruntime SYSTEM PRIVATE ${onnxruntime_include})
else()
  message(WARNING "The ONNX Runtime provider is left out: the headers of ONNX Runtime 1.24 or later are not installed, "
                  "and could not be downloaded from conda-forge. All else is built.")
endif()
