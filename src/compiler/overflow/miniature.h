// Runs a node on tensors that have been cut down from their declared sizes, so that the cost follows the weights and
// not the batch, the image or the sequence. Channels are kept whole, and results have the sizes of numbers that the
// model gives, though not the same numbers.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft::core {

/// An op and its operands, which fit each other.
struct Miniature {
  Op op;
  std::vector<Tensor> operands;
  /// How many elements are copied or read, beyond those of the operands as given and of the result.
  int64_t extra_work = 0;
};

/// `shape`, with no empty axis and few elements. The first axis is cut first, and the last axis last.
Ints cut_down(Ints shape);
/// `tensor`, with each axis cropped or repeated to the size in `shape`.
Tensor fitted(const Tensor& tensor, const Ints& shape);

/// What stands for `node` on these operands, which are not empty. `symbols` give the declared sizes.
/// The op is empty for those whose cost or course depends on data. It throws for a node that stays too large.
Miniature miniature_of(const Graph& graph, const Node& node, Symbols symbols, std::vector<Tensor> operands);

}  // namespace camshaft::core
