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
  /// As `Accuracy` defines it, so it takes in the errors of earlier layers. The layer that finishes an output has that
  /// output's error.
  double error = 0;
  /// Elements that are infinite or NaN where the reference's are not.
  size_t non_finite = 0;
  bool is_output = false;
};

struct CheckReport {
  /// Each output's error.
  Accuracy outputs;
  /// Those that ran, in order.
  std::vector<LayerCheck> layers;
  /// What could not be compared, and why. It is empty if every output was judged against the model as written.
  std::vector<std::string> not_compared;
};

/// Runs the engine as built, fusions intact, and judges its outputs against the model as written, run by plain loops in
/// FP32 with no optimisation. Its layers are compared with plain loops too, to show where an error starts.
///
/// A loaded plan has no such model. It is compared with plain loops on its own graph and weights, which shows overflow
/// and faulty kernels but not what quantising has cost. It is slow: seconds for each billion operations.
CAMSHAFT_API CheckReport check_report(const Engine& engine, const Sample& sample);
/// The layers of `check_report`.
CAMSHAFT_API std::vector<LayerCheck> check(const Engine& engine, const Sample& sample);

}  // namespace camshaft
