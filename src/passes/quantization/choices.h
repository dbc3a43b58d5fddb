#pragma once

#include <map>
#include <set>

#include "ir/graph.h"
#include "passes/precision/weight_rounding.h"
#include "passes/quantization/numerics/weights.h"

namespace camshaft::core::passes {

/// What a build has chosen for its 8-bit products, beyond each tensor's range. The values are those of the graph that
/// is to be quantised. A product goes by its result, and its input by its `Site`.
struct QuantizationChoices {
  /// Without samples or ranges, every linear layer scales its rows as it runs, and convolutions stay floats.
  bool has_ranges = true;
  /// For a CPU, which computes FP16 in FP32 anyway, and multiplies three channels as bytes as quickly as four.
  bool keeps_fp32 = false, quantizes_stems = false;
  /// The products that stay floats, because they would take longer in 8 bits.
  std::set<Value> slower;
  /// The products that scale each row as they run.
  std::set<Value> by_rows;
  std::map<Value, ChannelRanges> channels;
  /// The channels' proportions, for the products that scale rows.
  std::map<Value, std::vector<float>> row_ranges;
  /// By product, for rounding its weights.
  std::map<Value, InputMoments> moments;
  /// The same for products with packed weights, by their nodes' names.
  std::map<std::string, InputMoments> packing_moments;
  /// For those that have no moments: how much an error matters in each column of their weights.
  std::map<std::string, std::vector<float>> packing_importance;

  // So that a budget's trials round each weight once. Clear them when the ranges or moments above change.

  /// By product, and whether it scales rows.
  mutable std::map<std::pair<Value, bool>, std::optional<QuantizedWeights>> weights;
  /// By a name for the matrix and its format.
  mutable std::map<std::string, std::optional<PackedWeights>> packed_weights;
};

}  // namespace camshaft::core::passes
