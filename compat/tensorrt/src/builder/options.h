#pragma once

#include "camshaft/options.h"
#include "support/common.h"

namespace camshaft::trt {

/// The core's options for a configuration, but for shapes, precision and progress. It logs each setting that has no
/// effect.
BuildOptions build_options(const IBuilderConfig& config, const IBuilder& builder);

/// Throws if the build with those options had to time a layer, and ERROR_ON_TIMING_CACHE_MISS forbids that.
void require_timings_cached(const IBuilderConfig& config, const BuildOptions& options);

}  // namespace camshaft::trt
