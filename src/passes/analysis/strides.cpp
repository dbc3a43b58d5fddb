#include "passes/analysis/strides.h"

#include <algorithm>
#include <numeric>

#include "ops/make.h"
#include "ops/movement.h"

namespace camshaft::core::passes {
namespace {

/// Keeps every look-up short, however long a chain of views is.
constexpr int kLongestChain = 12;

Strided trace_through(const Graph& graph, Value value, bool (*follows)(const Op&), int steps) {
  const Node* node = graph.producer(value);
  if (steps > 0 && node != nullptr && follows(node->op)) {
    const Strided input = trace_through(graph, node->inputs[0], follows, steps - 1);
    if (auto view = ops::apply_view(node->op, input.view)) return {input.root, std::move(*view)};
  }
  return {value, View::dense(graph.type(value).shape)};
}

Value before_reshapes(const Graph& graph, Value x) {
  for (int step = 0; step < kLongestChain && graph.made_by<ops::Reshape>(x) != nullptr; ++step) {
    x = graph.producer(x)->inputs[0];
  }
  return x;
}

std::optional<Value> rearranged(GraphBuilder& b, const Op& op, Value x) {
  if (is_empty(b.shape(x))) return std::nullopt;
  const Strided source = trace_through(b.graph(), x, is_rearrangement, kLongestChain);
  const std::optional<View> view = ops::apply_view(op, source.view);
  const std::optional<Ints> order = view ? memory_order(*view) : std::nullopt;
  if (!order) return std::nullopt;
  const Value dense = ops::reshape(b, before_reshapes(b.graph(), source.root), permuted(view->shape, *order));
  return ops::transpose(b, dense, ops::inverse_order(*order));
}

Value merged_reshape(GraphBuilder& b, Value x, const Shape& shape) {
  if (b.shape(x) == shape) return x;
  x = before_reshapes(b.graph(), x);
  const std::optional<Value> merged = rearranged(b, ops::Reshape{shape}, x);
  return merged ? *merged : ops::reshape(b, x, shape);
}

/// A shape's axes, split until each axis of another shape is a run of them.
struct Refinement {
  Shape sizes;
  std::vector<Ints> runs;
};

std::optional<Refinement> refine(const Shape& from, const Shape& to) {
  Refinement result;
  size_t next = 0;
  Dim left = 1;
  for (Dim wanted : to) {
    result.runs.emplace_back();
    do {
      while (left == 1 && next < from.size()) left = from[next++];
      const Dim piece = left != 1 && exact_div(wanted, left) ? left : wanted;
      if (piece == 0 || !exact_div(left, piece) || result.sizes.size() == kMaxRank) return std::nullopt;
      result.runs.back().push_back(std::ssize(result.sizes));
      result.sizes.push_back(piece);
      wanted = *exact_div(wanted, piece);
      left = *exact_div(left, piece);
    } while (wanted != 1);
  }
  return element_count(result.sizes) == element_count(from) ? std::optional(result) : std::nullopt;
}

/// One of the queries, keys and values that a copying reshape keeps stacked on its first axis. Taken before the copy,
/// it is often reshaped back, and then is never copied.
std::optional<Value> unstacked_before_copy(GraphBuilder& b, const ops::Slice& slice, Value copy) {
  constexpr int64_t kMostStacked = 3;
  if (!is_copying_reshape(b.graph(), copy)) return std::nullopt;
  const Value x = b.graph().producer(copy)->inputs[0];
  const Shape to = b.shape(copy);
  Shape part = b.shape(x);
  if (to.empty() || to[0].upper() > kMostStacked || part[0] != to[0] || slice.sizes[0] != 1) return std::nullopt;
  for (size_t axis = 1; axis < to.size(); ++axis) {
    if (!takes_whole_axis(slice, to, axis)) return std::nullopt;
  }
  if (to[0] == 1) return copy;
  part[0] = 1;
  Shape starts(part.size(), 0);
  starts[0] = slice.starts[0];
  return reshaped(b, ops::slice(b, x, starts, Shape(part.size(), 1), part), slice.sizes);
}

Value sliced(GraphBuilder& b, ops::Slice slice, Value x) {
  if (const std::optional<Value> part = unstacked_before_copy(b, slice, x)) return *part;
  constexpr size_t kMostParts = 64;
  const auto* concat = b.graph().made_by<ops::Concat>(x);
  if (concat != nullptr && slice.steps[concat->axis].lower() >= 1 && slice.sizes[concat->axis].lower() >= 1) {
    const int64_t axis = concat->axis;
    const Values& parts = b.graph().producer(x)->inputs;
    const Dim span = (slice.sizes[axis] - 1) * slice.steps[axis] + 1;
    Dim start = slice.starts[axis];
    for (size_t i = 0; i < std::min(parts.size(), kMostParts) && start.lower() >= 0; ++i) {
      const Dim& size = b.graph().type(parts[i]).shape[axis];
      if (is_at_most(start + span, size) == 1) {
        slice.starts[axis] = start;
        x = parts[i];
        break;
      }
      start = start - size;
    }
  }
  return ops::slice(b, x, slice.starts, slice.steps, slice.sizes);
}

Value unbroadcast(GraphBuilder& b, Value x, int steps) {
  const Node* producer = b.graph().producer(x);
  if (steps == 0 || producer == nullptr || !ops::is_view(producer->op)) return x;
  const Op op = producer->op;
  const Value input = producer->inputs[0];
  const Value small = unbroadcast(b, input, steps - 1);
  if (op.is<ops::Broadcast>()) return fits(b.shape(small), b.shape(x)) ? small : x;
  if (small == input) return x;
  if (op.is<ops::Transpose>()) return viewed(b, op, small);
  if (op.is<ops::Reshape>()) return reshaped_operand(b, small, b.shape(input), b.shape(x)).value_or(x);
  ops::Slice slice = *op.as<ops::Slice>();
  const Shape shape = b.shape(small);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      slice.starts[axis] = 0;
      slice.steps[axis] = 1;
      slice.sizes[axis] = 1;
    }
  }
  return viewed(b, slice, small);
}

}  // namespace

Strided trace(const Graph& graph, Value value) { return trace_through(graph, value, ops::is_view, kLongestChain); }

bool is_rearrangement(const Op& op) { return op.is<ops::Reshape>() || op.is<ops::Transpose>(); }

bool is_copying_reshape(const Graph& graph, Value value) {
  return graph.made_by<ops::Reshape>(value) != nullptr && trace(graph, value).root == value;
}

std::optional<Ints> memory_order(const View& view) {
  Ints order = identity_order(view.rank());
  std::vector<size_t> left;
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1) left.push_back(axis);
  }
  Dim stride = 1;
  for (size_t place = view.rank(); place-- > 0;) {
    if (view.shape[place] == 1) continue;
    const auto next = std::find_if(left.begin(), left.end(), [&](size_t axis) { return view.strides[axis] == stride; });
    if (next == left.end()) return std::nullopt;
    order[place] = static_cast<int64_t>(*next);
    stride = stride * view.shape[*next];
    left.erase(next);
  }
  return order;
}

std::optional<Value> viewed_in_copy(GraphBuilder& b, const Op& view, Value copy) {
  const Value x = b.graph().producer(copy)->inputs[0];
  const Shape to = b.shape(copy);
  const std::optional<Refinement> split = refine(b.shape(x), to);
  if (!split) return std::nullopt;
  const Value fine = merged_reshape(b, x, split->sizes);
  if (const auto* broadcast = view.as<ops::Broadcast>()) {
    if (!fits(to, broadcast->shape)) return std::nullopt;
    Shape sizes = split->sizes;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      if (to[axis] == 1) sizes[split->runs[axis][0]] = broadcast->shape[axis];
    }
    return merged_reshape(b, ops::broadcast_to(b, fine, sizes), broadcast->shape);
  }
  const Ints& order = view.as<ops::Transpose>()->order;
  Ints fine_order;
  for (int64_t axis : order) fine_order.insert(fine_order.end(), split->runs[axis].begin(), split->runs[axis].end());
  return merged_reshape(b, transposed(b, fine, fine_order), permuted(to, order));
}

Value reshaped(GraphBuilder& b, Value x, const Shape& shape) {
  if (b.shape(x) == shape) return x;
  const Value result = merged_reshape(b, x, shape);
  if (!is_copying_reshape(b.graph(), result)) return result;
  // Two copies with a transpose or a broadcast between them are one.
  const Node* between = b.graph().producer(b.graph().producer(result)->inputs[0]);
  if (between == nullptr || (!between->op.is<ops::Transpose>() && !between->op.is<ops::Broadcast>()) ||
      !is_copying_reshape(b.graph(), between->inputs[0])) {
    return result;
  }
  const std::optional<Value> once = viewed_in_copy(b, Op(between->op), between->inputs[0]);
  return once ? merged_reshape(b, *once, shape) : result;
}

Value transposed(GraphBuilder& b, Value x, const Ints& order) {
  if (std::is_sorted(order.begin(), order.end())) return x;
  const std::optional<Value> merged = rearranged(b, ops::Transpose{order}, x);
  return merged ? *merged : ops::transpose(b, x, order);
}

Value viewed(GraphBuilder& b, const Op& view, Value x) {
  if (const auto* reshape = view.as<ops::Reshape>()) return reshaped(b, x, reshape->shape);
  if (const auto* transpose = view.as<ops::Transpose>()) return transposed(b, x, transpose->order);
  if (const auto* slice = view.as<ops::Slice>()) return sliced(b, *slice, x);
  return ops::broadcast_to(b, x, view.as<ops::Broadcast>()->shape);
}

std::optional<Value> reshaped_operand(GraphBuilder& b, Value x, const Shape& from, const Shape& to) {
  const Shape shape = b.shape(x);
  if (shape == from) return reshaped(b, x, to);
  if (!fits(shape, from) || is_empty(from)) return std::nullopt;
  const std::optional<View> view = View::dense(shape).broadcast(from).reshaped(to);
  if (!view) return std::nullopt;
  Shape small = to;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (view->strides[axis] == 0) small[axis] = 1;
  }
  if (element_count(small) != element_count(shape)) return std::nullopt;
  return reshaped(b, x, small);
}

Value unbroadcast(GraphBuilder& b, Value x) { return unbroadcast(b, x, kLongestChain); }

bool fits(const Shape& shape, const Shape& to) {
  return std::equal(shape.begin(), shape.end(), to.begin(), to.end(),
                    [](const Dim& size, const Dim& full) { return size == full || size == 1; });
}

bool is_empty(const Shape& shape) { return std::find(shape.begin(), shape.end(), Dim(0)) != shape.end(); }

bool takes_whole_axis(const ops::Slice& slice, const Shape& shape, size_t axis) {
  return slice.starts[axis] == 0 && slice.steps[axis] == 1 && slice.sizes[axis] == shape[axis];
}

Ints identity_order(size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ints matrix_transpose_order(size_t rank) {
  Ints order = identity_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

}  // namespace camshaft::core::passes
