#pragma once

#include <optional>
#include <vector>

#include "compiler/lower/emitter.h"

namespace camshaft::core {

/// Where to write each value and how long it is needed, found by a backward walk. Both are indexed by value.
struct Placement {
  /// The position of the last node that reads it, or a view of it. For an output that is past the end.
  std::vector<size_t> last_read;
  /// Its destination hint: where writing it would save a later copy: in a graph output, in a concatenation, or
  /// transposed.
  std::vector<std::optional<Place>> hints;
};

/// `outputs` says where the graph's outputs must end up, and is empty for the body of an If or Loop.
Placement plan_placement(const Graph& graph, const std::vector<Place>& outputs, Emitter& emitter);

/// The part of a concatenation along `axis` that begins at `start`.
Place concat_part(const Place& whole, int64_t axis, const Dim& start, const Dim& size);

}  // namespace camshaft::core
