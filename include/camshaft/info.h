#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft {

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;          ///< -1 where the size is dynamic.
  std::vector<std::string> dim_names;  ///< A name or formula for each dynamic size, else "".
};

/// Stable between builds, processes and machines.
struct TacticId {
  uint64_t implementation = 0, tactic = 0;

  bool operator==(const TacticId&) const = default;
};

/// One fused layer of an engine.
struct LayerInfo {
  std::string name;
  std::string kind;                  ///< Its main op, such as "conv", or "pointwise" or "reformat".
  std::vector<std::string> sources;  ///< The model's nodes that it computes.
  std::string tactic;                ///< "implementation/variant".
  TacticId tactic_id;
  std::vector<TensorInfo> inputs, outputs;
  double tuned_ms = 0;          ///< Zero unless this build timed it: plans hold no timings.
  double flops = 0, bytes = 0;  ///< Its work at the optimum shapes.
  bool fallback = false;        ///< It runs on the reference back end in place of the device.
};

}  // namespace camshaft
