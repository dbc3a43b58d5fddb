# Sets onnxruntime_include to a folder with the headers of ONNX Runtime 1.24 or later, or to nothing. Its wheels have no
# headers, so unless the system does, they are taken from one package of conda-forge. A provider that is built on them
# loads into that release and all later ones.
set(onnxruntime_include "")

find_path(CAMSHAFT_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(EXISTS ${CAMSHAFT_ONNXRUNTIME_INCLUDE}/onnxruntime_c_api.h AND NOT CAMSHAFT_PORTABLE)
  file(STRINGS ${CAMSHAFT_ONNXRUNTIME_INCLUDE}/onnxruntime_c_api.h version REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(version GREATER_EQUAL 24)
    set(onnxruntime_include ${CAMSHAFT_ONNXRUNTIME_INCLUDE})
    return()
  endif()
endif()

set(package onnxruntime-cpp-1.24.2-hc421db2_0_cpu)
set(folder ${PROJECT_BINARY_DIR}/onnxruntime-headers)
set(headers include/onnxruntime/core/session)
if(NOT EXISTS ${folder} AND NOT FETCHCONTENT_FULLY_DISCONNECTED)
  set(partial ${folder}.partial)
  file(DOWNLOAD https://conda.anaconda.org/conda-forge/linux-64/${package}.conda ${partial}/package.zip
       INACTIVITY_TIMEOUT 20 STATUS ignored)
  file(SHA256 ${partial}/package.zip checksum)
  if(checksum STREQUAL b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c)
    file(ARCHIVE_EXTRACT INPUT ${partial}/package.zip DESTINATION ${partial})
    file(ARCHIVE_EXTRACT INPUT ${partial}/pkg-${package}.tar.zst DESTINATION ${partial} PATTERNS ${headers}/*)
    file(RENAME ${partial}/${headers} ${folder})
  endif()
  file(REMOVE_RECURSE ${partial})
endif()
if(EXISTS ${folder})
  set(onnxruntime_include ${folder})
endif()
