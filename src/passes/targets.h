#pragma once

#include <set>

#include "passes/pipeline.h"
#include "passes/walk.h"

namespace camshaft::core::passes {

/// The precision that each node is to have, from the options and from what the samples showed.
class Targets {
 public:
  /// Measures `graph`'s stored FP32 values, if the options have samples.
  Targets(const Graph& graph, const Options& options);

  const Options& options() const { return options_; }
  /// The type of whatever is neither pinned nor quantised.
  DType narrow() const { return float_type(options_.precision); }
  bool quantizes() const;
  /// The widest pin among the node's sources.
  std::optional<Precision> pin(const Node& node) const;
  Precision precision(const Node& node) const { return pin(node).value_or(options_.precision); }
  /// Of a value of the measured graph.
  const std::optional<Range>& range(Value value) const { return ranges_[value]; }
  /// Whether what these source nodes, or this input, gave came near the end of the narrow type's range.
  /// It goes by name, so that it still holds once the graph has been quantised.
  bool overflows(const Origin& origin) const { return overflowing_.contains(origin); }

  /// The 8-bit precisions leave FP16 for what they do not cover.
  static DType float_type(Precision precision);

 private:
  const Options& options_;
  PerValue<std::optional<Range>> ranges_;
  std::set<Origin> overflowing_;
};

constexpr bool is_eight_bit(Precision precision) { return precision == Precision::int8 || precision == Precision::fp8; }

}  // namespace camshaft::core::passes
