// The transforms of Winograd's F(4x4, 3x3), at the points 0, +-a, +-b and infinity.
// With a * b = 1 and b * b = 2, they lose about half as much precision as the usual 1 and 2.
// The weights' transform runs most often, so the output's takes over its scale factors.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

constexpr int kSide = WinogradLoops::kSide, kOutputs = WinogradLoops::kOutputs;
constexpr float kA = 0.707106781F, kB = 1.41421356F, kA2 = 0.5F, kB2 = 2;
constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2)), kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

HWY_INLINE V plus(V x, float factor, V y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE V minus(V x, float factor, V y) { return hn::NegMulAdd(splat(factor), y, x); }

HWY_INLINE void transform_input(const V (&d)[kSide], float* out, int64_t pitch) {
  const V even_a = minus(d[4], kB2, d[2]), odd_a = minus(d[3], kB2, d[1]);
  const V even_b = minus(d[4], kA2, d[2]), odd_b = minus(d[3], kA2, d[1]);
  store(minus(d[0] + d[4], kA2 + kB2, d[2]), out);
  store(plus(even_a, kA, odd_a), out + pitch);
  store(minus(even_a, kA, odd_a), out + 2 * pitch);
  store(plus(even_b, kB, odd_b), out + 3 * pitch);
  store(minus(even_b, kB, odd_b), out + 4 * pitch);
  store(minus(d[1] + d[5], kA2 + kB2, d[3]), out + 5 * pitch);
}

void input(const float* const* pixels, int64_t first, int64_t channels, float* out, int64_t point_pitch) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    HWY_ALIGN float half[kSide][kSide * kLanes];
    V line[kSide];
    CAMSHAFT_UNROLL for (int x = 0; x < kSide; ++x) {
      CAMSHAFT_UNROLL for (int y = 0; y < kSide; ++y) line[y] = load(pixels[y * kSide + x] + first + c);
      transform_input(line, half[0] + x * kLanes, kSide * kLanes);
    }
    for (int y = 0; y < kSide; ++y) {
      CAMSHAFT_UNROLL for (int x = 0; x < kSide; ++x) line[x] = load(half[y] + x * kLanes);
      transform_input(line, out + y * kSide * point_pitch + c, point_pitch);
    }
  }
}

HWY_INLINE void transform_taps(const V (&g)[3], float* out, int64_t pitch) {
  const V even_a = plus(g[0], kA2, g[2]), even_b = plus(g[0], kB2, g[2]);
  store(g[0], out);
  store(plus(even_a, kA, g[1]), out + pitch);
  store(minus(even_a, kA, g[1]), out + 2 * pitch);
  store(plus(even_b, kB, g[1]), out + 3 * pitch);
  store(minus(even_b, kB, g[1]), out + 4 * pitch);
  store(g[2], out + 5 * pitch);
}

void weights(const float* taps, int64_t groups, int64_t count, int64_t row, float* out, int64_t point_pitch) {
  const float point = (row < 3 ? kA : kB) * (row % 2 == 1 ? 1.0F : -1.0F);
  V g[3];
  for (int64_t group = 0; group < groups; ++group, taps += 9 * count, out += count) {
    if (row == 0 || row == kSide - 1) {
      const float* edge = taps + (row == 0 ? 0 : 6 * count);
      for (int64_t i = 0; i < count; i += kLanes) {
        CAMSHAFT_UNROLL for (int x = 0; x < 3; ++x) g[x] = load(edge + x * count + i);
        transform_taps(g, out + i, point_pitch);
      }
      continue;
    }
    for (int64_t i = 0; i < count; i += kLanes) {
      CAMSHAFT_UNROLL for (int x = 0; x < 3; ++x) {
        const float* top = taps + x * count + i;
        g[x] = plus(load(top), point, plus(load(top + 3 * count), point, load(top + 6 * count)));
      }
      transform_taps(g, out + i, point_pitch);
    }
  }
}

HWY_INLINE void transform_products(const float* in, int64_t pitch, V (&y)[kOutputs][1]) {
  const V m1 = load(in + pitch), m2 = load(in + 2 * pitch), m3 = load(in + 3 * pitch), m4 = load(in + 4 * pitch);
  const V sum_a = m1 + m2, difference_a = m1 - m2, sum_b = m3 + m4, difference_b = m3 - m4;
  y[0][0] = plus(plus(load(in), kScaleA, sum_a), kScaleB, sum_b);
  y[1][0] = plus(splat(kScaleA * kA) * difference_a, kScaleB * kB, difference_b);
  y[2][0] = plus(splat(kScaleA * kA2) * sum_a, kScaleB * kB2, sum_b);
  y[3][0] = plus(plus(load(in + 5 * pitch), kScaleA * kA * kA2, difference_a), kScaleB * kB * kB2, difference_b);
}

void output(const float* points, int64_t point_pitch, const WinogradLoops::Outputs& original) {
  const WinogradLoops::Outputs to = original;  // A copy, which the stores cannot alias.
  for (int64_t column = 0; column < to.columns; column += kLanes) {
    HWY_ALIGN float half[kOutputs][kSide * kLanes];
    V line[kOutputs][1];
    for (int x = 0; x < kSide; ++x) {
      transform_products(points + x * point_pitch + column, kSide * point_pitch, line);
      CAMSHAFT_UNROLL for (int y = 0; y < kOutputs; ++y) store(line[y][0], half[y] + x * kLanes);
    }
    for (int64_t y = 0; y < to.rows; ++y) {
      transform_products(half[y], kLanes, line);
      finish_and_store(to.finish, y * to.image_width, column, line, to.width, to.data, to.pitch);
    }
  }
}

}  // namespace

extern const WinogradLoops winograd_loops = {input, weights, output};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
