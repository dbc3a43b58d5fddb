find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN camshaft ${sources})
target_link_libraries(_core PRIVATE Camshaft::camshaft)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/compat/tensorrt/python/*.cpp)
nanobind_add_module(_trt STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN camshaft ${sources})
target_link_libraries(_trt PRIVATE Camshaft::nvinfer ${CMAKE_DL_LIBS})
add_dependencies(_trt nvinfer_loader nvinfer_plugin_loader nvonnxparser_loader)

if(SKBUILD)
  set_target_properties(_core _trt PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS _core _trt LIBRARY DESTINATION .)
else()
  # Beside the package's source, so that PYTHONPATH=python imports a working tree.
  set_target_properties(_core _trt PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/camshaft)
endif()
