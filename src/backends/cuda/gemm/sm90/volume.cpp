#include "backends/cuda/gemm/sm90/volume.h"

#include <algorithm>

namespace camshaft::core::cuda::wgmma {
namespace {

/// With five axes, the hardware keeps a map's corners, and a load's offsets, in five bits each.
bool can_slide(const Window& window, const Shape& input) {
  const auto fits = [](const Dim& corner) { return corner.lower() >= -16 && corner.upper() <= 15; };
  for (size_t i = 0; i < 3; ++i) {
    const WindowAxis& axis = window[i];
    // Padding alone could give outputs from an empty volume, which no tensor map describes.
    const bool may_be_empty = (axis.before + axis.after).upper() >= axis.span() && input[3 - i].lower() < 1;
    if (axis.taps < 1 || axis.stride > 8 || axis.span() > 32 || may_be_empty) return false;
    if (!fits(axis.before) || !fits(-axis.before) || !fits(axis.after + 1 - axis.span())) return false;
  }
  return true;
}

std::optional<View> with_axes_merged(const View& view, size_t first) {
  Shape shape = view.shape;
  shape[first] = shape[first] * shape[first + 1];
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(first) + 1);
  return view.reshaped(shape);
}

}  // namespace

bool keeps_volume(const Op& op, std::span<const Type> inputs, const Target& target) {
  constexpr int64_t kFewestChannels = 16;
  const auto* conv = op.as<ops::Conv>();
  if (conv == nullptr || conv->window.rank() != 3 || conv->groups > 1 || !target.has_wgmma()) return false;
  const Shape &input = inputs[0].shape, &filter = inputs[1].shape;
  if (!is_static(filter) || filter[4].value() < kFewestChannels) return false;
  GemmDesc gemm{.element = inputs[0].dtype, .sources = {{}}};
  gemm.sources[0].weights.dtype = inputs[1].dtype;
  return gemm.suits_tensor_cores() &&
         can_slide(window_of(conv->window, {filter[1], filter[2], filter[3]}, input), input);
}

std::optional<GemmDesc> adapted_volume(GemmDesc gemm) {
  Source& source = gemm.sources[0];
  if (source.is_transposed || source.groups > 1 || !is_static(source.weights.shape) ||
      element_count(source.weights.shape) == 0 || !can_slide(source.window, source.input.shape)) {
    return std::nullopt;
  }
  const std::optional<View> weights = with_axes_merged(source.weights, 1);
  if (!weights) return std::nullopt;
  source.weights.set_view(*weights);
  bool merges = true;
  gemm.epilogue.change_views([&](Bound& operand) { merges = merges && with_axes_merged(operand, 0); });
  if (merges)
    gemm.epilogue.change_views([](Bound& operand) { operand.set_view(with_axes_merged(operand, 0).value()); });
  return gemm;
}

}  // namespace camshaft::core::cuda::wgmma
