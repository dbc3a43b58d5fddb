file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(nvinfer SHARED ${sources})
add_library(Camshaft::nvinfer ALIAS nvinfer)
target_link_libraries(nvinfer PRIVATE Camshaft::camshaft fmt::fmt deps::json ${CMAKE_DL_LIBS})
# In a folder of their own, so that installing Camshaft never hides a real TensorRT's headers.
target_include_directories(nvinfer PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:include/camshaft/tensorrt>
                                   PRIVATE src ${PROJECT_SOURCE_DIR}/src)
set_target_properties(nvinfer PROPERTIES OUTPUT_NAME camshaft_nvinfer INSTALL_RPATH "$ORIGIN")

file(GLOB sources CONFIGURE_DEPENDS trtexec/*.cpp)
add_executable(camshaft-trtexec ${sources})
target_link_libraries(camshaft-trtexec PRIVATE nvinfer Camshaft::camshaft fmt::fmt deps::json ${CMAKE_DL_LIBS})
set_target_properties(camshaft-trtexec PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

install(TARGETS nvinfer EXPORT Camshaft)
# A folder laid out as TensorRT's own is, with include/ and lib/.
set(root ${CMAKE_INSTALL_LIBDIR}/camshaft/tensorrt)
install(DIRECTORY include DESTINATION ${root})
# Linker scripts under TensorRT's names, so that -lnvinfer works. Unlike symbolic links, they can go in a wheel.
foreach(name nvinfer nvinfer_plugin nvonnxparser)
  file(GENERATE OUTPUT link/lib${name}.so CONTENT "INPUT(../../$<TARGET_FILE_NAME:nvinfer>)\n")
endforeach()
file(GENERATE OUTPUT link/lib/libnvinfer.so CONTENT "INPUT(../../../$<TARGET_FILE_NAME:nvinfer>)\n")
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/link/ DESTINATION ${root})
# Empty libraries that only load ours, for programs that open one of TensorRT's by name. Where a linker script has that
# name, the file has another, and the loader knows the library by its soname once camshaft.trt.install() has opened it.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(name nvinfer nvinfer_plugin nvonnxparser)
  add_library(${name}_loader SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${name}_loader PRIVATE nvinfer)
  target_link_options(${name}_loader PRIVATE LINKER:--no-as-needed LINKER:-soname,lib${name}.so)
  set_target_properties(${name}_loader PROPERTIES NO_SONAME ON INSTALL_RPATH "$ORIGIN/../../.."
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/camshaft/tensorrt/lib)
  install(TARGETS ${name}_loader DESTINATION ${root}/lib)
endforeach()
set_target_properties(nvinfer_plugin_loader PROPERTIES OUTPUT_NAME nvinfer_plugin)
set_target_properties(nvonnxparser_loader PROPERTIES OUTPUT_NAME nvonnxparser)
install(TARGETS camshaft-trtexec)
install(DIRECTORY include/ DESTINATION include/camshaft/tensorrt)
