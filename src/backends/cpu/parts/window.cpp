#include "backends/cpu/parts/window.h"

namespace camshaft::core::cpu {

Geometry::Geometry(const ops::Window& window, std::span<const Dim> taps, const View& input, const Shape& output,
                   Symbols symbols)
    : images(input.shape[0].eval(symbols)),
      image_pitch(input.strides[0].eval(symbols)),
      channels(input.shape.back().eval(symbols)) {
  const std::array<Axis*, 3> axes = {&z, &y, &x};
  for (size_t i = 0; i < window.rank(); ++i) {
    *axes[3 - window.rank() + i] = {input.shape[i + 1].eval(symbols),
                                    output[i + 1].eval(symbols),
                                    taps[i].eval(symbols),
                                    window.strides[i],
                                    window.dilations[i],
                                    window.before[i].eval(symbols),
                                    window.after[i].eval(symbols),
                                    input.strides[i + 1].eval(symbols)};
  }
}

bool pools_bytes(const Problem& problem) {
  const auto* pool = problem.op.as<ops::Pool>();
  if (pool == nullptr || pool->kind != ops::Pool::Kind::max) return false;
  return problem.inputs[0].dtype == DType::u8 || problem.inputs[0].dtype == DType::i8;
}

int64_t pixels_per_task(const Geometry& geometry, int64_t effort, int threads) {
  constexpr int64_t kLeastEffort = 8192;
  const int64_t row = geometry.x.out;
  const int64_t pixels =
      std::max(ceil_div(kLeastEffort, std::max<int64_t>(effort, 1)), ceil_div(geometry.pixels(), 8 * threads));
  return pixels * 4 >= row ? round_up(pixels, row) : pixels;
}

}  // namespace camshaft::core::cpu
