// The sliding windows of convolution and pooling.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"
#include "ops/conv.h"

namespace camshaft::core::cuda {

/// How a window moves along one axis of an image.
struct WindowAxis {
  /// `taps` is zero where the weights' size is dynamic.
  int64_t taps = 1, stride = 1, dilation = 1;
  Dim before, after, outputs = 1;

  bool is_padded() const { return before != 0 || after != 0; }
  /// How many inputs lie under that many neighbouring outputs.
  int64_t span(int64_t count = 1) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
};

/// The innermost axis comes first: {across, down}.
using Window = std::vector<WindowAxis>;

/// `taps` has an entry for each spatial axis, and `output` is channels-last.
Window window_of(const ops::Window& window, const Shape& taps, const Shape& output);
/// The product of its axes' taps.
int64_t taps_of(std::span<const WindowAxis> window);
bool is_padded(std::span<const WindowAxis> window);

/// Adds the constants of a window over two axes, such as `kTapRows`, and the sizes `in_rows`, `in_columns`, `rows`,
/// `columns`, `top` and `left`.
void add_window(KernelSpec& spec, const Window& window, const View& input, const View& output);

/// A convolution with constant weights, or a pooling, over one or two spatial axes, seen as over two.
struct Planar {
  /// Nothing for any other layer. `operands` are the layer's.
  static std::optional<Planar> of(const Problem& problem, std::vector<Bound> operands);

  const Bound& x() const { return operands[0]; }
  const Bound& weights() const { return operands[1]; }
  const Bound& out() const { return operands.back(); }
  const WindowAxis& across() const { return window[0]; }
  const WindowAxis& down() const { return window[1]; }
  int64_t taps() const { return taps_of(window); }
  bool is_depthwise() const { return groups > 0 && x().shape[3] == groups && out().shape[3] == groups; }

  std::vector<Bound> operands;  ///< Each has four axes. The output is last.
  Window window;
  int64_t groups = 0;  ///< Zero for pooling.
};

}  // namespace camshaft::core::cuda
