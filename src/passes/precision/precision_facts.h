#pragma once

#include "ir/graph.h"
#include "passes/precision/precision_fragility.h"
#include "passes/precision/targets.h"

namespace camshaft::core::passes {

/// What is known, without samples, about whether an FP32 value can and should be stored in a narrow float.
struct PrecisionFacts {
  /// A GEMM or attention reads it, or reads a rearrangement, concatenation, gather or pooling of it.
  bool feeds_gemm = false;
  /// It flows into a GEMM or attention through floating-point ops.
  bool leads_to_gemm = false;
  /// It, or a view of it, leaves the graph in a wider type or is read by a GEMM that is pinned to one.
  bool read_wide = false;
  /// When it was measured, it came near either end of the narrow type's range.
  bool out_of_range = false;
  /// It may hold a constant too large for the narrow type, as masks do.
  bool huge = false;
  /// It is computed from integers alone, as positions are. A narrow float holds only small integers exactly.
  bool counted = false;
  /// It comes from the model's own cast up from a narrow float that it computed.
  bool pinned = false;
  Fragility fragility = {};

  /// Whether it must stay FP32 even as the operand of a GEMM.
  bool must_stay_wide() const { return out_of_range || huge || counted || pinned || fragility.is_power; }
  /// Whether it is stored in FP32, though a GEMM may read a narrow copy.
  bool is_stored_wide() const { return out_of_range || fragility.is_power || fragility.is_sensitive; }
};

/// `narrow_outputs` says that the graph's outputs will have the narrow type.
PerValue<PrecisionFacts> precision_facts(const Graph& graph, const Targets& targets, bool narrow_outputs);

/// Whether it holds the sums of an 8-bit GEMM.
bool is_quantized(const Graph& graph, Value value);
/// How many of the op's first inputs hold elements that it only moves or pools. Zero for other ops.
size_t moved_inputs(const Node& node);
/// How many of the op's first inputs are multiplied on tensor cores. Zero for other ops.
size_t multiplied_inputs(const Op& op);

/// The largest magnitude among the finite elements of an FP32 tensor.
double largest_magnitude(std::span<const float> values);
inline double largest_magnitude(const Tensor& tensor) { return largest_magnitude(tensor.as<const float>()); }

}  // namespace camshaft::core::passes
