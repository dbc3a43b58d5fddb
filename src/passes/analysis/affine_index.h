#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/view.h"

namespace camshaft::core::passes {

/// If an integer tensor is offset + sum(index[axis] * stride[axis]), as ranges and arithmetic on them are: the view
/// with that offset and those strides.
std::optional<View> as_affine_index(const Graph& graph, Value value);

/// Bounds on the values of such a tensor, if it is not empty.
std::pair<int64_t, int64_t> bounds_of(const View& affine_index);

}  // namespace camshaft::core::passes
