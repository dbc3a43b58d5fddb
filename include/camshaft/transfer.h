// Blocking copies of dense tensors, for callers with no CUDA runtime of their own.
#pragma once

#include "camshaft/engine.h"

namespace camshaft {

/// To a large enough buffer on the engine's device. Work that writes `source` must have finished.
CAMSHAFT_API void copy_to_device(const Engine& engine, const TensorView& source, void* target);

/// From memory on `device`, which is named as in `LoadOptions`, after the work on the default stream.
CAMSHAFT_API Tensor copy_to_host(const std::string& device, const TensorView& source);

}  // namespace camshaft
