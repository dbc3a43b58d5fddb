// Most fast convolution kernels slide over two axes. A third becomes more images, with its taps as more channels.
#include <algorithm>

#include "ir/rewrite.h"
#include "ops/conv.h"
#include "ops/make.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/layout/stack_frames.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// How many copies of its input a convolution may cost, and how many layers may make them.
constexpr int64_t kMostCopies = 3, kMostTaps = 8;

ops::Window without_axis(ops::Window window, size_t axis) {
  const auto drop = [&](auto& list) { list.erase(list.begin() + static_cast<ptrdiff_t>(axis)); };
  drop(window.strides);
  drop(window.dilations);
  drop(window.before);
  drop(window.after);
  return window;
}

/// The frame that one tap reads for each of `count` results, with zeros where that is padding.
Value frames_under(GraphBuilder& b, Value x, const ops::Window& window, int64_t tap, int64_t count) {
  const int64_t start = tap * window.dilations[0] - window.before[0].value(), step = window.strides[0];
  const auto results_before = [&](int64_t frame) {
    return std::min(ceil_div(std::max<int64_t>(frame - start, 0), step), count);
  };
  const int64_t first = results_before(0), end = results_before(b.shape(x)[1].value());
  Values parts;
  const auto add_zeros = [&](int64_t frames) {
    Shape shape = b.shape(x);
    shape[1] = frames;
    if (frames > 0) parts.push_back(ops::broadcast_to(b, ops::scalar(b, b.dtype(x), 0), shape));
  };
  add_zeros(first);
  if (end > first) parts.push_back(ops::slice_axis(b, x, 1, start + first * step, end - first, step));
  add_zeros(count - end);
  return ops::concat(b, parts, 1);
}

/// The frames under all the taps, as the channels of one image for each result.
Value stacked_frames(GraphBuilder& b, Value x, const ops::Window& window, int64_t taps, int64_t count) {
  // A few channels that lie in planes, as a video's do, are copied plane by plane.
  constexpr int64_t kMostPlanes = 4;
  const Shape in = b.shape(x);
  const bool has_planes = taps > 1 && in[4].upper() <= kMostPlanes && trace(b.graph(), x).view.strides[3] == 1;
  if (has_planes) x = transposed(b, x, {0, 1, 4, 2, 3});
  Values parts;
  for (int64_t tap = 0; tap < taps; ++tap) parts.push_back(frames_under(b, x, window, tap, count));
  if (!has_planes) return ops::concat(b, parts, 4);
  return ops::to_channels_last(b, reshaped(b, ops::concat(b, parts, 2), {in[0] * count, in[4] * taps, in[2], in[3]}));
}

/// It stacks frames only for a convolution that `may_stack` accepts.
Values flatten(Rewriter& r, const Node& node, const std::function<bool(const Op&, const Types&)>& may_stack) {
  GraphBuilder& b = r.builder;
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || conv->window.rank() != 3) return {};
  const ops::Window& window = conv->window;
  const Value x = r[node.inputs[0]], weights = r[node.inputs[1]];
  const Shape in = b.shape(x), filter = b.shape(weights), out = r.source.type(node.outputs[0]).shape;
  if (!is_static(filter) || is_empty(filter) || is_empty(in) || is_empty(out)) return {};
  const auto is_idle = [&](size_t axis) {
    return filter[axis + 1] == 1 && window.strides[axis] == 1 && window.before[axis] == 0 && window.after[axis] == 0;
  };
  const auto convolve = [&](size_t dropped, Value images, const Shape& shape, Value taps, const Shape& taps_shape) {
    const ops::Conv flat{without_axis(window, dropped), conv->groups};
    return Values{reshaped(b, b.add1(flat, {reshaped(b, images, shape), reshaped(b, taps, taps_shape)}), out)};
  };
  if (is_idle(1) && is_idle(2))
    return convolve(2, x, {in[0], in[1], in[2] * in[3], in[4]}, weights, {filter[0], filter[1], 1, filter[4]});

  const int64_t taps = filter[1].value();
  if (taps > 1 && !may_stack(node.op, {b.type(x), b.type(weights)})) return {};
  Value stacked = x;
  if (!is_idle(0)) {
    if (!is_static(Shape{in[1], window.before[0], window.after[0]}) || (conv->groups > 1 && taps > 1) ||
        taps > std::min(kMostTaps, kMostCopies * window.strides[0])) {
      return {};
    }
    stacked = stacked_frames(b, x, window, taps, out[1].value());
  }
  const Shape planar = {filter[0], filter[2], filter[3], filter[4] * taps};
  Value ordered = reshaped(b, transposed(b, weights, {0, 2, 3, 1, 4}), planar);
  // No later pass folds constants.
  if (taps > 1 && is_weight(b.graph(), ordered)) ordered = b.constant(weight_of(b.graph(), ordered));
  return convolve(0, stacked, {in[0] * out[1], in[2], in[3], in[4] * taps}, ordered, planar);
}

}  // namespace

Graph flatten_volumes(const Graph& graph) {
  const auto never = [](const Op& /*op*/, const Types& /*inputs*/) { return false; };
  return rewrite(graph, [&](Rewriter& r, const Node& node) { return flatten(r, node, never); });
}

Graph stack_frames(const Graph& graph, const KeepsWhole& keeps_whole) {
  const auto may_stack = [&](const Op& op, const Types& inputs) { return !keeps_whole || !keeps_whole(op, inputs); };
  return rewrite(graph, [&](Rewriter& r, const Node& node) { return flatten(r, node, may_stack); });
}

}  // namespace camshaft::core::passes
