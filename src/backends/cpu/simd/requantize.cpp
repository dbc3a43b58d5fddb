// The usual maths after an 8-bit product, with each column's operands held in registers. See `Requantization`.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/requantize.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/quantization.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// `kVectors` vectors of columns, down all the rows. Unless `kWhole`, the last has only `count` elements.
template <int kVectors, bool kWhole>
class Strip {
 public:
  HWY_INLINE Strip(const Requantization& maths, int64_t column, int64_t count)
      : column_(column), count_(count), period_(maths.columns) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const I added = as_integers(columns(maths.added, v)), also_added = as_integers(columns(maths.also_added, v));
      corrections_[v] = added + also_added - as_integers(columns(maths.subtracted, v));
      factors_[v] = columns(maths.factor, v);
      shifts_[v] = columns(maths.shift, v);
      late_factors_[v] = columns(maths.late_factor, v);
      late_shifts_[v] = columns(maths.late_shift, v);
      residual_factors_[v] = columns(maths.residual_factor, v);
    }
  }

  HWY_INLINE void run(const Requantization& maths, int64_t row) const {
    V x[kVectors];
    const float* sums = static_cast<const float*>(maths.sums) + row * maths.sums_pitch + column_;
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = read(sums, v);
    if (maths.has_integer_sums) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = hn::ConvertTo(df, as_integers(x[v]) + corrections_[v]);
    }
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x[v] *= factors_[v];
    if (maths.row_factors != nullptr) {
      const V factor = splat(maths.row_factors[row * maths.row_factor_pitch]);
      CAMSHAFT_UNROLL for (V& each : x) each *= factor;
    }
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x[v] += shifts_[v];
    if (maths.inner.widens) round_and_widen(maths.inner, x);
    if (maths.activation != Requantization::Activation::none) activate(maths, x);
    if (maths.residual != nullptr) {
      const int64_t offset = row * maths.residual_pitch + column_;
      if (maths.residual_type != DType::f32)
        __builtin_prefetch(static_cast<const uint8_t*>(maths.residual) + offset + maths.rows * maths.residual_pitch, 0,
                           2);
      if (maths.residual_type == DType::u8) add_residual(static_cast<const uint8_t*>(maths.residual) + offset, x);
      if (maths.residual_type == DType::i8) add_residual(static_cast<const int8_t*>(maths.residual) + offset, x);
      if (maths.residual_type == DType::f32) add_residual(static_cast<const float*>(maths.residual) + offset, x);
    }
    const Rounding& last = maths.last;
    if (last.widens) {
      round_and_widen(last, x);
    } else {
      CAMSHAFT_UNROLL for (V& each : x) each = clamped(each, last);
    }
    const int64_t offset = row * maths.out_pitch + column_;
    if (last.gives_bytes()) {
      auto* out = static_cast<uint8_t*>(maths.out) + offset;
      // Whoever takes the next rows will find their results' lines waiting.
      __builtin_prefetch(out + maths.rows * maths.out_pitch, 1, 2);
      if (last.type == DType::u8) return store_bytes(x, last.zero_point, out);
      return store_bytes(x, last.zero_point, reinterpret_cast<int8_t*>(out));
    }
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      float* out = static_cast<float*>(maths.out) + offset + v * kLanes;
      if (is_whole(v)) {
        store(x[v], out);
      } else {
        store_first(x[v], out, count_);
      }
    }
  }

 private:
  static constexpr bool is_whole(int v) { return kWhole || v + 1 < kVectors; }

  template <class T>
  HWY_INLINE V read(const T* first, int v) const {
    return is_whole(v) ? load_as_float(first + v * kLanes) : load_as_float(first + v * kLanes, count_);
  }

  HWY_INLINE V columns(const ByColumn& operand, int v) const {
    if (operand.values == nullptr) return splat(operand.all);
    // Several short rows may stand side by side as one.
    return kWhole ? load(operand.values + column_ + (period_ < 4 * kLanes ? v * kLanes & (period_ - 1) : v * kLanes))
                  : read(operand.values + column_, v);
  }

  static HWY_INLINE V clamped(V x, const Rounding& bounds) {
    return at_most(at_least(x, splat(bounds.low)), splat(bounds.high));
  }

  static HWY_INLINE void round_and_widen(const Rounding& rounding, V (&x)[kVectors]) {
    CAMSHAFT_UNROLL for (V& each : x) {
      const V bounded = clamped(each, rounding);
      const V steps = hn::IfThenElseZero(bounded == bounded, round_to_even(bounded) + splat(rounding.zero_point));
      each = steps * splat(rounding.size) + splat(rounding.shift);
    }
  }

  HWY_INLINE void activate(const Requantization& maths, V (&x)[kVectors]) const {
    if (maths.activation == Requantization::Activation::gate) {
      CAMSHAFT_UNROLL for (V& each : x) each *=
          clamped(each * splat(maths.gate_slope) + splat(maths.gate_offset), maths.clamp);
    } else {
      CAMSHAFT_UNROLL for (V& each : x) each = clamped(each, maths.clamp);
    }
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = x[v] * late_factors_[v] + late_shifts_[v];
  }

  template <class T>
  HWY_INLINE void add_residual(const T* first, V (&x)[kVectors]) const {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x[v] += read(first, v) * residual_factors_[v];
  }

  template <class T>
  HWY_INLINE void store_bytes(const V (&x)[kVectors], float zero_point, T* out) const {
    constexpr bool kPacks = kWhole && kVectors == 4;
    I steps[kVectors];
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      steps[v] = nearest(x[v]) + nearest(splat(zero_point));
      // AVX makes a NaN the least integer, which packing as unsigned bytes turns into zero by itself.
      if (!(HWY_ARCH_X86 && kLanes > 4 && kPacks && std::is_unsigned_v<T>))
        steps[v] = hn::IfThenElseZero(hn::RebindMask(di, hn::Not(hn::IsNaN(x[v]))), steps[v]);
    }
    if constexpr (kPacks) {
      store_narrow(steps, out);
    } else {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        store_narrow(steps[v], out + v * kLanes, is_whole(v) ? kLanes : count_);
      }
    }
  }

  int64_t column_, count_, period_;
  I corrections_[kVectors];
  V factors_[kVectors], shifts_[kVectors], late_factors_[kVectors], late_shifts_[kVectors];
  V residual_factors_[kVectors];
};

template <int kVectors, bool kWhole>
HWY_NOINLINE void run_strip(const Requantization& original, int64_t column, int64_t count) {
  const Requantization maths = original;  // A copy, which the stores cannot alias.
  const Strip<kVectors, kWhole> strip(maths, column, count);
  for (int64_t row = 0; row < maths.rows; ++row) strip.run(maths, row);
}

/// Where rows are of one or two vectors and have no gaps, does several at a time. Returns the rows that are left.
Requantization after_short_rows(Requantization maths) {
  const int64_t columns = maths.columns;
  const bool has_gaps = maths.sums_pitch != columns || maths.out_pitch != columns ||
                        (maths.residual != nullptr && maths.residual_pitch != columns);
  if ((columns != kLanes && columns != 2 * kLanes) || has_gaps || maths.row_factors != nullptr) return maths;
  Requantization wide = maths;
  wide.rows = maths.rows * columns / (4 * kLanes);
  wide.sums_pitch = wide.out_pitch = wide.residual_pitch = 4 * kLanes;
  run_strip<4, true>(wide, 0, kLanes);
  const int64_t done = wide.rows * 4 * kLanes;
  maths.rows -= done / columns;
  maths.sums = static_cast<const float*>(maths.sums) + done;
  maths.out = static_cast<uint8_t*>(maths.out) + done * (maths.last.gives_bytes() ? 1 : 4);
  if (maths.residual != nullptr)
    maths.residual = static_cast<const uint8_t*>(maths.residual) + done * (maths.residual_type == DType::f32 ? 4 : 1);
  return maths;
}

}  // namespace

void requantize(const Requantization& all) {
  const Requantization maths = after_short_rows(all);
  int64_t column = 0;
  for (; column + 4 * kLanes <= maths.columns; column += 4 * kLanes) run_strip<4, true>(maths, column, kLanes);
  for (; column < maths.columns && maths.rows > 0; column += 2 * kLanes) {
    const int64_t rest = HWY_MIN(maths.columns - column, 2 * kLanes);
    if (rest > kLanes) {
      run_strip<2, false>(maths, column, rest - kLanes);
    } else {
      run_strip<1, false>(maths, column, rest);
    }
  }
}

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
