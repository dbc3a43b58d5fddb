camshaft_module(cuda . USES camshaft_runtime ${CMAKE_DL_LIBS})
