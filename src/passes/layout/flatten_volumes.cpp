// The fast convolution kernels slide over two axes. A third becomes more images, with its taps as more channels.
#include <algorithm>

#include "ir/rewrite.h"
#include "ops/conv.h"
#include "ops/make.h"
#include "passes/analysis/strides.h"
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

Values flatten(Rewriter& r, const Node& node) {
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
  Value stacked = x;
  if (!is_idle(0)) {
    if (!is_static(Shape{in[1], window.before[0], window.after[0]}) || (conv->groups > 1 && taps > 1) ||
        taps > std::min(kMostTaps, kMostCopies * window.strides[0])) {
      return {};
    }
    Values parts;
    for (int64_t tap = 0; tap < taps; ++tap) parts.push_back(frames_under(b, x, window, tap, out[1].value()));
    stacked = ops::concat(b, parts, 4);
  }
  return convolve(0, stacked, {in[0] * out[1], in[2], in[3], in[4] * taps}, transposed(b, weights, {0, 2, 3, 1, 4}),
                  {filter[0], filter[2], filter[3], filter[4] * taps});
}

}  // namespace

Graph flatten_volumes(const Graph& graph) { return rewrite(graph, flatten); }

}  // namespace camshaft::core::passes
