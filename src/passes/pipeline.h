#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "camshaft/options.h"
#include "ir/graph.h"

namespace camshaft::core::passes {

/// What a tensor held over the samples.
struct Range {
  double largest = 0;
  /// The calibrated magnitude that the largest quantised value stands for.
  double clip = 0;
  /// Proved for all inputs, and not merely seen on the samples.
  bool non_negative = false;
  /// For finding underflow: each batch item's largest magnitude, at its least over all samples. Items of zeros are left
  /// out.
  double faintest = INFINITY;
};

struct QuantizationChoices;

struct Options {
  Precision precision = Precision::fp32;
  std::optional<Precision> io_precision;
  std::vector<std::string> disabled;
  LogCallback log;
  /// Called before each pass. It throws to cancel.
  std::function<void(size_t done, size_t total)> tick;
  /// Measures values of the graph given to `optimize_precision`. Unset without samples or given ranges. It is called at
  /// most once a run, and with the same values whatever the pins.
  std::function<std::vector<std::optional<Range>>(const Values&)> measure = {};
  /// By source node name. A GEMM whose origin holds the name computes in that precision; other nodes store in it.
  std::map<std::string, Precision> pins = {};
  /// Gives the values' ranges on synthetic inputs, by their origins. It covers what the samples do not.
  std::function<std::map<Origin, Range>()> probe = {};
  std::optional<WeightPrecision> weight_precision = {};
  bool skip_padding = false;
  const QuantizationChoices* choices = nullptr;
};

/// It turns off the scans for an overflow of FP16 or BF16, which are planned after all the passes.
constexpr std::string_view kGuardOverflow = "guard_overflow";

/// The passes that can be turned off, in order.
std::vector<std::string> names();

/// The passes that hold for every device. The result is the portable graph that a plan stores, with no `Fused` node.
Graph optimize(Graph graph, const Options& options);
/// Its two halves. An accuracy budget tries the second many times on one result of the first.
Graph optimize_structure(Graph graph, const Options& options);
Graph optimize_precision(const Graph& graph, const Options& options);

/// Whether the device has a tactic for a composite op with these input types.
using KeepsWhole = std::function<bool(const Op&, std::span<const Type>)>;

/// Decomposes the composites that the device does not keep, then fuses.
/// It runs again whenever a plan is loaded, so it is quick and deterministic, and it copies no weights.
Graph fuse(const Graph& portable, const Options& options, const KeepsWhole& keeps_whole);

}  // namespace camshaft::core::passes
