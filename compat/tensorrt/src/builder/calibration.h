// INT8 ranges: those set on tensors, those in a calibrator's cache, and those measured on its batches.
#pragma once

#include "engine/plan.h"
#include "lowering/lowering.h"

namespace camshaft::trt {

/// Gives `options` the ranges, and the batches if there is no cache. If there is neither, it says why.
std::string_view calibrate(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                           const Reporter& reporter);

/// Gives the calibrator the cache for an engine that was built from its batches.
void write_calibration(const Lowering& lowering, const Engine& engine);

}  // namespace camshaft::trt
