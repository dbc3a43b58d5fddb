#pragma once

#include <functional>
#include <string>
#include <vector>

#include "camshaft/options.h"
#include "ir/graph.h"

namespace camshaft::core::passes {

struct Options {
  Precision precision = Precision::fp32;
  std::optional<Precision> io_precision;
  std::vector<std::string> disabled;
  LogCallback log;
  /// Called before each pass. It throws to cancel.
  std::function<void(size_t done, size_t total)> tick;
};

/// The passes that can be turned off, in order.
std::vector<std::string> names();

/// The passes that hold for every device. The result is the portable graph that a plan stores, with no `Fused` node.
Graph optimize(Graph graph, const Options& options);

/// Whether the device has a tactic for a composite op with these input types.
using KeepsWhole = std::function<bool(const Op&, std::span<const Type>)>;

/// Decomposes the composites that the device does not keep, then fuses.
/// It runs again whenever a plan is loaded, so it is quick and deterministic, and it copies no weights.
Graph fuse(const Graph& portable, const Options& options, const KeepsWhole& keeps_whole);

}  // namespace camshaft::core::passes
