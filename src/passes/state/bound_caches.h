#pragma once

#include <functional>
#include <optional>

#include "passes/state/state_layout.h"

namespace camshaft::core::passes {

/// The input and output that count the positions that growing state holds.
constexpr std::string_view kLengthInput = "state.length", kLengthOutput = "state.next_length";

struct StatefulGraph {
  Graph graph;
  StateLayout layout;
};

/// Turns those of the last `count` pairs that grow into buffers of a fixed capacity, which are written in place at a
/// length that is data. `recognize` is to find attention, while its sizes still show what its masks are.
StatefulGraph bound_caches(const Graph& written, size_t count, std::optional<int64_t> max_length,
                           const std::function<Graph(Graph)>& recognize);

}  // namespace camshaft::core::passes
