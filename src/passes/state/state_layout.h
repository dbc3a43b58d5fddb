#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace camshaft::core {

/// Which of a graph's inputs are fed by its outputs in the next run. They are the last of each, in the same order, and
/// each pair has one type.
struct StateLayout {
  /// For each pair: the axis whose size is `capacity` and of which only the front is filled, or -1.
  Ints growing_axes;
  /// If it is not zero, the last pair is int32 [1], and counts the positions that are filled.
  int64_t capacity = 0;
  /// The positions that a run adds.
  Dim growth = 0;
  /// Other inputs that have an element for each position, such as a mask, with the axis that holds `capacity`.
  std::map<std::string, int64_t> padded_inputs = {};

  size_t count() const { return growing_axes.size(); }
  bool grows() const { return capacity > 0; }

  std::string encode() const;
  /// Throws unless it fits `graph`. No bytes stand for no state.
  static StateLayout decode(std::string_view bytes, const Graph& graph);
};

}  // namespace camshaft::core
