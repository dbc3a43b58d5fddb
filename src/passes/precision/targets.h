#pragma once

#include <set>

#include "passes/analysis/walk.h"
#include "passes/pipeline.h"

namespace camshaft::core::passes {

constexpr double kSmallestNormalHalf = 0x1p-14;

/// The precision that each node is to have, from the options and from what the samples showed.
class Targets {
 public:
  /// Measures `graph`'s stored FP32 values, as far as the options can.
  Targets(const Graph& graph, const Options& options);

  const Options& options() const { return options_; }
  /// The type of whatever is neither pinned nor quantised.
  DType narrow() const { return beside(options_.precision); }
  /// The type of a product that is not quantised.
  DType float_type(const Node& node) const;
  bool quantizes() const;
  /// The widest precision that the user set for any of the model's nodes that this one came from.
  std::optional<Precision> pin(const Node& node) const;
  Precision precision(const Node& node) const { return pin(node).value_or(options_.precision); }
  /// Of a value of the measured graph.
  const std::optional<Range>& range(Value value) const { return ranges_[value]; }
  /// Whether what these source nodes, or this input, gave came near either end of the narrow type's range.
  /// It goes by name, so that it holds in sub-graphs and once the graph has been quantised.
  bool is_out_of_range(const Origin& origin) const { return out_of_range_.contains(origin); }

  /// The 8-bit precisions leave FP16 for what they do not cover.
  static DType float_type(Precision precision);

 private:
  DType beside(Precision precision) const;
  void measure(const Graph& graph);
  void probe();
  void keep_wide(const Origin& origin, const std::string& why);

  const Options& options_;
  PerValue<std::optional<Range>> ranges_;
  std::set<Origin> out_of_range_;
};

constexpr bool is_eight_bit(Precision precision) { return precision == Precision::int8 || precision == Precision::fp8; }

}  // namespace camshaft::core::passes
