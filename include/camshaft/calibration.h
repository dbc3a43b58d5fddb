// Keeping a calibration, to build again without samples or to share it with TensorRT.
#pragma once

#include <string>
#include <string_view>

#include "camshaft/engine.h"

namespace camshaft {

/// The ranges that the engine's build measured or was given. Empty if it needed none, and for a loaded plan.
CAMSHAFT_API const Ranges& ranges_of(const Engine& engine);

/// Reads TensorRT's calibration-cache text, of any version and algorithm. Errors give the line.
CAMSHAFT_API Ranges read_calibration_cache(std::string_view text);
/// `method` goes in the first line, where TensorRT looks for its calibrator's algorithm.
CAMSHAFT_API std::string write_calibration_cache(const Ranges& ranges, Calibration method = Calibration::best);

}  // namespace camshaft
