#pragma once

#include "camshaft/options.h"
#include "common.h"

namespace camshaft::trt {

/// The core's options for a configuration, but for shapes, precision and progress. It logs each setting that has no
/// effect.
BuildOptions build_options(const IBuilderConfig& config, const Reporter& reporter);

}  // namespace camshaft::trt
