#pragma once

#include "engine/plan.h"
#include "lowering/lowering.h"

namespace camshaft::trt {

/// Turns the flags, the layers' precisions and any calibrator into the core's options. It logs what it cannot do.
void choose_precision(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                      const Reporter& reporter);

}  // namespace camshaft::trt
