// The transforms of Winograd's F(4x4, 3x3), at the points 0, +-a, +-b and infinity.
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

/// With a * b = 1 and b * b = 2, FP32 loses about half as much precision as with the usual 1 and 2.
struct RealTransforms {
  static constexpr float kA = 0.707106781F, kB = 1.41421356F, kA2 = 0.5F, kB2 = 2;
  static constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2)), kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

  static HWY_INLINE V plus(V x, float factor, V y) { return hn::MulAdd(splat(factor), y, x); }
  static HWY_INLINE V minus(V x, float factor, V y) { return hn::NegMulAdd(splat(factor), y, x); }

  static HWY_INLINE void input(const V (&d)[kSide], float* out, int64_t pitch) {
    const V even_a = minus(d[4], kB2, d[2]), odd_a = minus(d[3], kB2, d[1]);
    const V even_b = minus(d[4], kA2, d[2]), odd_b = minus(d[3], kA2, d[1]);
    store(minus(d[0] + d[4], kA2 + kB2, d[2]), out);
    store(plus(even_a, kA, odd_a), out + pitch);
    store(minus(even_a, kA, odd_a), out + 2 * pitch);
    store(plus(even_b, kB, odd_b), out + 3 * pitch);
    store(minus(even_b, kB, odd_b), out + 4 * pitch);
    store(minus(d[1] + d[5], kA2 + kB2, d[3]), out + 5 * pitch);
  }

  /// The value of three taps at the point `kIndex`.
  template <int kIndex>
  static HWY_INLINE V taps(V g0, V g1, V g2) {
    const V even = plus(g0, kIndex < 3 ? kA2 : kB2, g2);
    return kIndex % 2 == 1 ? plus(even, kIndex < 3 ? kA : kB, g1) : minus(even, kIndex < 3 ? kA : kB, g1);
  }

  static HWY_INLINE void products(const V (&m)[kSide], V (&y)[kOutputs][1]) {
    const V sum_a = m[1] + m[2], difference_a = m[1] - m[2], sum_b = m[3] + m[4], difference_b = m[3] - m[4];
    y[0][0] = plus(plus(m[0], kScaleA, sum_a), kScaleB, sum_b);
    y[1][0] = plus(splat(kScaleA * kA) * difference_a, kScaleB * kB, difference_b);
    y[2][0] = plus(splat(kScaleA * kA2) * sum_a, kScaleB * kB2, sum_b);
    y[3][0] = plus(plus(m[5], kScaleA * kA * kA2, difference_a), kScaleB * kB * kB2, difference_b);
  }

  static HWY_INLINE V rescale(V y) { return y; }
};

/// For bytes held as pairs of int16, with a = 1 and b = 2. Inputs grow at most 100 times and weights 49 times, so both
/// still fit. The products give 576 times the result, modulo 2^32, which leaves its low 26 bits.
struct IntegerTransforms {
  using H = hn::Vec<hn::ScalableTag<int16_t>>;

  static HWY_INLINE H pairs(V x) { return hn::BitCast(hn::ScalableTag<int16_t>(), x); }
  static HWY_INLINE V words(H x) { return hn::BitCast(df, x); }
  template <class T>
  static HWY_INLINE T times4(T x) {
    return hn::ShiftLeft<2>(x);
  }

  static HWY_INLINE void input(const V (&d)[kSide], float* out, int64_t pitch) {
    const H d1 = pairs(d[1]), d2 = pairs(d[2]), d3 = pairs(d[3]), d4 = pairs(d[4]);
    const H even_a = d4 - times4(d2), odd_a = d3 - times4(d1), even_b = d4 - d2, odd_b = d3 - d1;
    store(words(times4(pairs(d[0]) - d2) + even_b), out);
    store(words(even_a + odd_a), out + pitch);
    store(words(even_a - odd_a), out + 2 * pitch);
    store(words(even_b + (odd_b + odd_b)), out + 3 * pitch);
    store(words(even_b - (odd_b + odd_b)), out + 4 * pitch);
    store(words(pairs(d[5]) - d3 - times4(odd_b)), out + 5 * pitch);
  }

  template <int kIndex>
  static HWY_INLINE V taps(V g0, V g1, V g2) {
    const H even = pairs(g0) + (kIndex < 3 ? pairs(g2) : times4(pairs(g2)));
    const H odd = kIndex < 3 ? pairs(g1) : pairs(g1) + pairs(g1);
    return words(kIndex % 2 == 1 ? even + odd : even - odd);
  }

  static HWY_INLINE void products(const V (&m)[kSide], V (&y)[kOutputs][1]) {
    const I m0 = as_integers(m[0]), m1 = as_integers(m[1]), m2 = as_integers(m[2]);
    const I m3 = as_integers(m[3]), m4 = as_integers(m[4]), m5 = as_integers(m[5]);
    const I sum_a = times4(m1 + m2), difference_a = times4(m1 - m2), sum_b = m3 + m4, difference_b = m3 - m4;
    y[0][0] = as_reals(times4(m0) + m0 + m0 + sum_b - sum_a);
    y[1][0] = as_reals(difference_b + difference_b - difference_a);
    y[2][0] = as_reals(times4(sum_b) - sum_a);
    y[3][0] = as_reals(hn::ShiftLeft<3>(m5 + m5 + m5 + difference_b) - difference_a);
  }

  static HWY_INLINE V rescale(V y) {
    constexpr int32_t kInverseOfNine = 0x38E38E39;
    return as_reals(hn::ShiftRight<6>(as_integers(y) * hn::Set(di, kInverseOfNine)));
  }
};

/// Adds up `WinogradLoops::Energies` while the pixels are in registers anyway.
struct Squares {
  V border, middle[2][2];

  HWY_INLINE void add_column(int x, const V (&line)[kSide]) {
    V sum = line[0] * line[0];
    CAMSHAFT_UNROLL for (int y = 1; y < kSide; ++y) {
      V& target = x / 2 == 1 && y / 2 == 1 ? middle[y - 2][x - 2] : sum;
      target = hn::MulAdd(line[y], line[y], target);
    }
    border += sum;
  }

  HWY_INLINE WinogradLoops::Energies totals() const {
    const V all = border + (middle[0][0] + middle[0][1]) + (middle[1][0] + middle[1][1]);
    const V upper = hn::Min(hn::SumOfLanes(df, middle[0][0]), hn::SumOfLanes(df, middle[0][1]));
    const V lower = hn::Min(hn::SumOfLanes(df, middle[1][0]), hn::SumOfLanes(df, middle[1][1]));
    return {sum_of(all), hn::GetLane(hn::Min(upper, lower))};
  }
};

template <class Transforms>
WinogradLoops::Energies input(const float* const* pixels, int64_t first, int64_t channels, float* out,
                              int64_t point_pitch) {
  constexpr bool kRounds = std::is_same_v<Transforms, RealTransforms>;
  const V zero = hn::Zero(df);
  Squares squares{zero, {{zero, zero}, {zero, zero}}};
  for (int64_t c = 0; c < channels; c += kLanes) {
    HWY_ALIGN float half[kSide][kSide * kLanes];
    V line[kSide];
    CAMSHAFT_UNROLL for (int x = 0; x < kSide; ++x) {
      CAMSHAFT_UNROLL for (int y = 0; y < kSide; ++y) line[y] = load(pixels[y * kSide + x] + first + c);
      if constexpr (kRounds) squares.add_column(x, line);
      Transforms::input(line, half[0] + x * kLanes, kSide * kLanes);
    }
    for (int y = 0; y < kSide; ++y) {
      CAMSHAFT_UNROLL for (int x = 0; x < kSide; ++x) line[x] = load(half[y] + x * kLanes);
      Transforms::input(line, out + y * kSide * point_pitch + c, point_pitch);
    }
  }
  return kRounds ? squares.totals() : WinogradLoops::Energies{};
}

template <class Transforms, int kIndex>
HWY_INLINE V at_point(V g0, V g1, V g2) {
  return kIndex == 0 ? g0 : kIndex == kSide - 1 ? g2 : Transforms::template taps<kIndex>(g0, g1, g2);
}

template <class Transforms, int kRow, int... kColumns>
void weight_row(const float* taps, int64_t groups, int64_t count, float* out, int64_t point_pitch) {
  for (int64_t group = 0; group < groups; ++group, taps += 9 * count, out += count) {
    for (int64_t i = 0; i < count; i += kLanes) {
      V g[3];
      CAMSHAFT_UNROLL for (int x = 0; x < 3; ++x) {
        const float* top = taps + x * count + i;
        g[x] = at_point<Transforms, kRow>(load(top), load(top + 3 * count), load(top + 6 * count));
      }
      (store(at_point<Transforms, kColumns>(g[0], g[1], g[2]), out + kColumns * point_pitch + i), ...);
    }
  }
}

template <class Transforms, int... kIndices>
void weights(const float* taps, int64_t groups, int64_t count, int64_t row, float* out, int64_t point_pitch) {
  constexpr std::array kRows = {weight_row<Transforms, kIndices, 0, 1, 2, 3, 4, 5>...};
  kRows[row](taps, groups, count, out, point_pitch);
}

template <class Transforms>
HWY_INLINE void transform_products(const float* in, int64_t pitch, V (&y)[kOutputs][1]) {
  V m[kSide];
  CAMSHAFT_UNROLL for (int i = 0; i < kSide; ++i) m[i] = load(in + i * pitch);
  Transforms::products(m, y);
}

template <class Transforms>
void output(const float* points, int64_t point_pitch, const WinogradLoops::Outputs& original) {
  const WinogradLoops::Outputs to = original;  // A copy, which the stores cannot alias.
  for (int64_t column = 0; column < to.columns; column += kLanes) {
    HWY_ALIGN float half[kOutputs][kSide * kLanes];
    V line[kOutputs][1];
    for (int x = 0; x < kSide; ++x) {
      transform_products<Transforms>(points + x * point_pitch + column, kSide * point_pitch, line);
      CAMSHAFT_UNROLL for (int y = 0; y < kOutputs; ++y) store(line[y][0], half[y] + x * kLanes);
    }
    for (int64_t y = 0; y < to.rows; ++y) {
      transform_products<Transforms>(half[y], kLanes, line);
      CAMSHAFT_UNROLL for (auto& pixel : line) pixel[0] = Transforms::rescale(pixel[0]);
      finish_and_store(to.tile_epilogue, y * to.image_width, column, line, to.width, to.data, to.pitch);
    }
  }
}

template <class Transforms>
constexpr WinogradLoops kLoops = {input<Transforms>, weights<Transforms, 0, 1, 2, 3, 4, 5>, output<Transforms>};

}  // namespace

extern const WinogradLoops winograd_loops = kLoops<RealTransforms>;
extern const WinogradLoops integer_winograd_loops = kLoops<IntegerTransforms>;

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
