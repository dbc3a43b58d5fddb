// The weights of a loaded plan or a large model stay in their files, which others may write to.
#pragma once

#include "ir/graph.h"

namespace camshaft::core {

/// Throws if a file that holds some of the graph's weights has been written to since it was mapped.
void require_unchanged_weights(const Graph& graph);

/// The result of `read`, which reads the graph's weights. Their files are checked before, since reading one that has
/// become too short ends the process, and again after.
template <class Read>
auto reading_weights(const Graph& graph, const Read& read) {
  require_unchanged_weights(graph);
  auto result = read();
  require_unchanged_weights(graph);
  return result;
}

}  // namespace camshaft::core
