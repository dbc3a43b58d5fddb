// TensorRT's C++ interface over Camshaft, with the names of releases 7, 8, 10 and 11 at once. It compiles as C++11.
// Nothing here throws: a failure is logged, and gives null, false, -1 or dimensions of rank -1.
#pragma once

#include "camshaft_trt/builder.h"
#include "camshaft_trt/network.h"
#include "camshaft_trt/plugins.h"
#include "camshaft_trt/refitter.h"
#include "camshaft_trt/runtime.h"

extern "C" {
TENSORRTAPI void* createInferBuilder_INTERNAL(void* logger, int32_t version) noexcept;
TENSORRTAPI void* createInferRuntime_INTERNAL(void* logger, int32_t version) noexcept;
TENSORRTAPI void* createInferRefitter_INTERNAL(void* engine, void* logger, int32_t version) noexcept;
}
