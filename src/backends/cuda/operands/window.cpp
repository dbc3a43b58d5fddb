#include "backends/cuda/operands/window.h"

#include <algorithm>

namespace camshaft::core::cuda {

Window window_of(const ops::Window& window, const Shape& taps, const Shape& output) {
  Window axes;
  for (size_t i = window.rank(); i-- > 0;) {
    const int64_t count = taps[i].is_static() ? taps[i].value() : 0;
    axes.push_back({count, window.strides[i], window.dilations[i], window.before[i], window.after[i], output[i + 1]});
  }
  return axes;
}

int64_t taps_of(std::span<const WindowAxis> window) {
  int64_t taps = 1;
  for (const WindowAxis& axis : window) taps *= axis.taps;
  return taps;
}

bool is_padded(std::span<const WindowAxis> window) { return std::ranges::any_of(window, &WindowAxis::is_padded); }

void add_window(KernelSpec& spec, const Window& window, const View& input, const View& output) {
  const WindowAxis &across = window[0], &down = window[1];
  spec.define("kTapRows", down.taps);
  spec.define("kTapColumns", across.taps);
  spec.define("kStrideRows", down.stride);
  spec.define("kStrideColumns", across.stride);
  spec.define("kDilationRows", down.dilation);
  spec.define("kDilationColumns", across.dilation);
  spec.size("in_rows", input.shape[1]);
  spec.size("in_columns", input.shape[2]);
  spec.size("rows", output.shape[1]);
  spec.size("columns", output.shape[2]);
  spec.size("top", down.before);
  spec.size("left", across.before);
}

std::optional<Planar> Planar::of(const Problem& problem, std::vector<Bound> operands) {
  const auto* conv = problem.op.as<ops::Conv>();
  const auto* pool = problem.op.as<ops::Pool>();
  if (conv == nullptr && pool == nullptr) return std::nullopt;
  const ops::Window& window = conv != nullptr ? conv->window : pool->window;
  if (window.rank() > 2 || (conv != nullptr && !is_packable(operands[1]))) return std::nullopt;
  const Shape taps =
      conv != nullptr ? Shape(operands[1].shape.begin() + 1, operands[1].shape.end()) : shape_of(pool->taps);
  Planar planar{std::move(operands), window_of(window, taps, problem.outputs[0].shape),
                conv != nullptr ? conv->groups : 0};
  if (window.rank() == 2) return planar;
  planar.window.emplace_back();
  for (Bound& operand : planar.operands) insert_axis(operand, 1);
  return planar;
}

}  // namespace camshaft::core::cuda
