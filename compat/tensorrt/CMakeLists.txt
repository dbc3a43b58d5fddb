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
# Linker scripts under TensorRT's names, so that -lnvinfer works. Unlike symbolic links, they can go in a wheel.
foreach(name nvinfer nvinfer_plugin nvonnxparser)
  file(GENERATE OUTPUT link/lib${name}.so CONTENT "INPUT(../../$<TARGET_FILE_NAME:nvinfer>)\n")
endforeach()
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/link/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/camshaft/tensorrt)
install(TARGETS camshaft-trtexec)
install(DIRECTORY include/ DESTINATION include/camshaft/tensorrt)
