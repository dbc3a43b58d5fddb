#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/view.h"

namespace camshaft::core::passes {

/// For integers that step evenly along every axis, as ranges do: the view whose address of each element is its value.
std::optional<View> as_affine_index(const Graph& graph, Value value);

/// Bounds on the values of a progression that is not empty.
std::pair<int64_t, int64_t> bounds_of(const View& affine_index);

}  // namespace camshaft::core::passes
