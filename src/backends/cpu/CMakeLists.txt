camshaft_module(cpu . HOT USES camshaft_runtime hwy::hwy ${CMAKE_DL_LIBS})
# Only the loops that ask for a fused multiply-add get one, so that every instruction set rounds an `Expr` alike.
target_compile_options(camshaft_cpu PRIVATE -ffp-contract=off)

# oneDNN is loaded at run time, from where it is found now. It must be a build that runs on its caller's threads.
find_path(CAMSHAFT_ONEDNN_INCLUDE oneapi/dnnl/dnnl_threadpool.h HINTS $ENV{CONDA_PREFIX}/include)
find_library(CAMSHAFT_ONEDNN_LIBRARY libdnnl.so.3 HINTS ${CAMSHAFT_ONEDNN_INCLUDE}/../lib)
if(CAMSHAFT_ONEDNN AND NOT CAMSHAFT_PORTABLE AND CAMSHAFT_ONEDNN_INCLUDE AND CAMSHAFT_ONEDNN_LIBRARY)
  file(STRINGS ${CAMSHAFT_ONEDNN_INCLUDE}/oneapi/dnnl/dnnl_config.h runtime REGEX "define DNNL_CPU_RUNTIME ")
  if(runtime MATCHES THREADPOOL)
    message(STATUS "Using oneDNN: ${CAMSHAFT_ONEDNN_LIBRARY}")
    set_source_files_properties(
      vendor/onednn.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${CAMSHAFT_ONEDNN_INCLUDE}"
                                   COMPILE_DEFINITIONS CAMSHAFT_ONEDNN_LIBRARY="${CAMSHAFT_ONEDNN_LIBRARY}")
    set_property(GLOBAL PROPERTY CAMSHAFT_HAS_ONEDNN ON)
  else()
    message(WARNING "${CAMSHAFT_ONEDNN_LIBRARY} is not used, since it is not oneDNN's threadpool build")
  endif()
endif()
