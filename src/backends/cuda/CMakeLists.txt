camshaft_module(cuda . USES camshaft_runtime ${CMAKE_DL_LIBS})

# It goes over every weight of a layer whenever a plan is loaded.
set_source_files_properties(gemm/sm90/norm/norm_weights.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cuh *.ptx)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${kernels}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/codegen/Embed.cmake
  DEPENDS ${kernels} codegen/Embed.cmake
  VERBATIM)
target_sources(camshaft_cuda PRIVATE ${embedded})
