#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "camshaft/engine.h"

namespace camshaft {

/// How one fused layer's result compares with the reference's.
struct LayerCheck {
  size_t layer = 0;  ///< Its position in `Engine::layers`.
  std::string name, kind;
  std::vector<std::string> sources;
  DType dtype = DType::f32;
  /// Of the reference's finite values. NaN if there are none.
  double min = NAN, max = NAN;
  /// ||engine - reference|| / ||reference||, which takes in the errors of earlier layers.
  double error = 0;
  /// Elements that are infinite or NaN where the reference's are not.
  size_t non_finite = 0;
  bool is_output = false;
};

/// Runs the engine as built, fusions intact, beside plain loops in FP32 on the same stored weights.
/// 8-bit tensors are rounded on both sides. It is slow: seconds for each billion operations.
CAMSHAFT_API std::vector<LayerCheck> check(const Engine& engine, const Sample& sample);

}  // namespace camshaft
