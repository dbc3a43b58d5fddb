// Finds where the inputs and outputs of a graph have their channels, from the convolutions and poolings that they meet.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace camshaft::core {

/// By value. Nothing where no such layer is reached through ops that keep the batch axis and the channels apart.
std::vector<std::optional<size_t>> channel_axes(const Graph& graph);

}  // namespace camshaft::core
