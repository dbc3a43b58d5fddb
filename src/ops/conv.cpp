#include "ops/conv.h"

#include <algorithm>

#include "base/error.h"
#include "ops/loops.h"
#include "ops/matmul.h"

namespace camshaft::core::ops {
namespace {

/// So that a position times a step cannot overflow.
constexpr int64_t kMostStep = INT32_MAX;
/// Unlike a convolution's, a pool's window is backed by no weights.
constexpr int64_t kMostTaps = 1 << 24;

void check_window(const Window& window, const Type& x) {
  const size_t rank = window.rank();
  if (rank < 1 || rank > 3) fail("windows have 1 to 3 spatial axes, not {}", rank);
  if (x.rank() != rank + 2 || window.dilations.size() != rank || window.before.size() != rank ||
      window.after.size() != rank) {
    fail("the strides, dilations and padding must each cover the spatial axes of {}", x.str());
  }
  for (size_t i = 0; i < rank; ++i) {
    const auto [least, most] = std::minmax(window.strides[i], window.dilations[i]);
    if (least >= 1 && most <= kMostStep) continue;
    fail("the strides {} and dilations {} must be positive, and at most {}", to_string(window.strides),
         to_string(window.dilations), kMostStep);
  }
}

Dim extent(const Window& window, size_t axis, const Dim& taps) { return (taps - 1) * window.dilations[axis] + 1; }

Dim window_count(TypeContext& c, const Window& window, size_t axis, const Dim& taps, bool ceil_mode) {
  const Dim& size = c.input(0).shape[axis + 1];
  const Dim padded = size + window.before[axis] + window.after[axis];
  const Dim span = extent(window, axis, taps);
  const int64_t stride = window.strides[axis];
  c.require(is_at_most(0, min(window.before[axis], window.after[axis])), "padding cannot be negative");
  c.require(is_at_most(1, taps), "the window is empty");
  Dim count = floor_div(padded - span + (ceil_mode ? stride - 1 : 0), stride) + 1;
  if (ceil_mode) count = count - is_at_most(size + window.before[axis], (count - 1) * stride);
  c.require(is_at_most(1, count),
            fmt::format("the window spans {{}} on spatial axis {}, but the padded input only {{}}", axis),
            {span, padded});
  return count;
}

/// Checks what convolutions share, and returns the result's type with the input's spatial sizes.
Type check_convolution(TypeContext& c, const Window& window, int64_t groups) {
  c.require_inputs(2);
  const Type& x = c.input(0);
  const Type& w = c.input(1);
  check_window(window, x);
  if (w.rank() != x.rank()) fail("the input has {} axes, but the weights have {}", x.rank(), w.rank());
  if (groups < 1) fail("the number of groups is {}, but must be positive", groups);
  c.require(is_equal(x.shape.back(), w.shape.back() * groups), "the input has {} channels, but the weights expect {}",
            {x.shape.back(), w.shape.back() * groups});
  c.require(is_equal(floor_mod(w.shape[0], groups), 0), "{} filters cannot be split into {} groups",
            {w.shape[0], groups});
  Type result{product_type(x.dtype, w.dtype), x.shape};
  result.shape.back() = w.shape[0];
  return result;
}

Ints spatial(const Ints& shape) { return {shape.begin() + 1, shape.end() - 1}; }

/// Calls `visit(pixel, tap, target)` for each pixel of `from`, counted over its batch, and each tap of its window.
/// `target` is the pixel of `to` that the tap meets, or -1 in the padding, or -2 beyond it.
template <class Visit>
void for_each_tap(const Window& window, Symbols symbols, const Ints& from, const Ints& taps, const Ints& to,
                  const Visit& visit) {
  const Ints before = eval(window.before, symbols);
  const Ints after = eval(window.after, symbols);
  int64_t pixel = 0;
  Ints tap(taps.size());
  for_each_index({from.begin(), from.end() - 1}, [&](const Ints& index) {
    int64_t number = 0;
    do {
      int64_t target = index[0];
      int64_t outside = 0;
      for (size_t i = 0; i < taps.size(); ++i) {
        const int64_t at = index[i + 1] * window.strides[i] + tap[i] * window.dilations[i] - before[i];
        if (at < 0 || at >= to[i + 1]) outside = std::min<int64_t>(outside, at < to[i + 1] + after[i] ? -1 : -2);
        target = target * to[i + 1] + at;
      }
      visit(pixel, number++, outside < 0 ? outside : target);
    } while (core::advance(tap, taps));
    ++pixel;
  });
}

void convolve(const Window& window, int64_t groups, bool transposed, const Evaluation& e) {
  const Ints& x_shape = e.in[0].shape();
  const Ints& y_shape = e.out[0].shape();
  const Ints taps = spatial(e.in[1].shape());
  const int64_t tap_count = product(taps);
  const int64_t filters = y_shape.back();
  const int64_t depth = e.in[1].shape().back();
  with_carrier(e.in[0].dtype(), [&]<class T>(T) {
    const std::vector<T> x = read<T>(e.in[0]);
    const std::vector<T> w = read<T>(e.in[1]);
    std::vector<T> y(e.out[0].size());
    const auto accumulate = [&](int64_t pixel, int64_t tap, int64_t target) {
      if (target < 0) return;
      for (int64_t k = 0; k < filters; ++k) {
        const T* input = x.data() + ((transposed ? pixel : target) * groups + k / (filters / groups)) * depth;
        const T* weights = w.data() + (k * tap_count + tap) * depth;
        T sum = 0;
        for (int64_t i = 0; i < depth; ++i) sum += input[i] * weights[i];
        y[(transposed ? target : pixel) * filters + k] += sum;
      }
    };
    for_each_tap(window, e.symbols, transposed ? x_shape : y_shape, taps, transposed ? y_shape : x_shape, accumulate);
    write(e.out[0], y);
  });
}

}  // namespace

Types Conv::infer(TypeContext& c) const {
  Type result = check_convolution(c, window, groups);
  for (size_t i = 0; i < window.rank(); ++i)
    result.shape[i + 1] = window_count(c, window, i, c.input(1).shape[i + 1], false);
  return {result};
}

void Conv::reference(const Evaluation& e) const { convolve(window, groups, false, e); }

Types ConvTranspose::infer(TypeContext& c) const {
  Type result = check_convolution(c, window, groups);
  for (size_t i = 0; i < window.rank(); ++i) {
    const Dim& taps = c.input(1).shape[i + 1];
    c.require(is_at_most(1, taps), "the window is empty");
    Dim& size = result.shape[i + 1];
    size = (size - 1) * window.strides[i] + extent(window, i, taps) - window.before[i] - window.after[i];
  }
  return {result};
}

void ConvTranspose::reference(const Evaluation& e) const { convolve(window, groups, true, e); }

Types Pool::infer(TypeContext& c) const {
  c.require_inputs(1);
  Type result = c.input(0);
  check_window(window, result);
  if (taps.size() != window.rank())
    fail("the window {} must cover the spatial axes of {}", to_string(taps), result.str());
  if (product(taps) > kMostTaps) fail("the window {} has more than {} elements", to_string(taps), kMostTaps);
  if (kind != Kind::max && !is_float(result.dtype)) fail("only floats can be averaged, not {}", result.str());
  for (size_t i = 0; i < taps.size(); ++i) result.shape[i + 1] = window_count(c, window, i, taps[i], ceil_mode);
  return {result};
}

void Pool::reference(const Evaluation& e) const {
  const Order order{e.in[0].dtype()};
  const int64_t channels = e.in[0].shape().back();
  if (channels == 0) return;
  with_carrier(order.dtype, [&]<class T>(T) {
    const std::vector<T> x = read<T>(e.in[0]);
    std::vector<T> y(e.out[0].size(), kind == Kind::max ? order.worst<T>(true) : 0);
    std::vector<T> counts(y.size() / channels);
    for_each_tap(window, e.symbols, e.out[0].shape(), taps, e.in[0].shape(),
                 [&](int64_t pixel, int64_t, int64_t target) {
                   if (target >= (kind == Kind::mean_with_padding ? -1 : 0)) ++counts[pixel];
                   for (int64_t i = 0; target >= 0 && i < channels; ++i) {
                     T& total = y[pixel * channels + i];
                     total = kind == Kind::max ? order.extreme(total, x[target * channels + i], true)
                                               : total + x[target * channels + i];
                   }
                 });
    for (size_t i = 0; kind != Kind::max && i < y.size(); ++i) y[i] /= counts[i / channels];
    write(e.out[0], y);
  });
}

CAMSHAFT_DEFINE_OP(Conv);
CAMSHAFT_DEFINE_OP(ConvTranspose);
CAMSHAFT_DEFINE_OP(Pool);

}  // namespace camshaft::core::ops
