#pragma once

#include "engine/plan.h"
#include "lowering/lowering.h"

namespace camshaft::trt {

/// Turns the flags, the layers' precisions and any calibrator into the core's options. It logs what it cannot do.
void choose_precision(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                      const Reporter& reporter);

/// Warns of outputs that are far from FP32's on the calibrator's batches, which only dynamic ranges can leave.
void report_large_errors(const Engine& engine, const Reporter& reporter);

}  // namespace camshaft::trt
