// The usual maths after an 8-bit product, on a few rows and vectors at a time. See `Requantization`.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/requantize.cpp"
#include <hwy/foreach_target.h>

#include <bit>

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/quantization.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// Adding this rounds a small float to a whole number.
constexpr float kWholeShift = 0x1.8p23F;

/// `low` where `x` is NaN, as x86 gives by returning its second operand.
HWY_INLINE V at_least_or_low(V x, V low) { return HWY_ARCH_X86 ? hn::Max(x, low) : hn::IfThenElse(x > low, x, low); }

bool differs(const ByColumn& operand, float neutral) {
  return operand.values != nullptr || std::bit_cast<uint32_t>(operand.all) != std::bit_cast<uint32_t>(neutral);
}

/// A `Rounding`, and what follows from it.
struct Bounds : Rounding {
  float zero = -zero_point;  ///< What becomes the byte 0, as a NaN must.
  bool starts_at_zero = low == zero && low <= high;
  bool clamps = low != -INFINITY || high != INFINITY;
  float excess = kWholeShift - zero_point;
  int32_t whole_zero_point = static_cast<int32_t>(zero_point);
};

/// A `Requantization`, and which of its steps change anything.
struct Steps : Requantization {
  Bounds inner_bounds{inner}, last_bounds{last};
  bool corrects = added.values != nullptr || also_added.values != nullptr || subtracted.values != nullptr;
  bool scales = differs(factor, 1), shifts = differs(shift, -0.0F);
  bool scales_late = differs(late_factor, 1), shifts_late = differs(late_shift, -0.0F);
};

/// `kRows` rows of `kVectors` vectors, or unless `kWhole`, of one with `count` elements. Each step depends on the one
/// before, so it takes many vectors to keep the processor busy.
template <int kRows, int kVectors, bool kWhole>
class Batch {
 public:
  HWY_INLINE Batch(const Steps& steps, int64_t row, int64_t column, int64_t count)
      : steps_(steps), row_(row), column_(column), count_(count) {}

  HWY_INLINE void run() {
    combine_rows(static_cast<const float*>(steps_.sums), steps_.sums_pitch, [](V, V sum) HWY_ATTR { return sum; });
    if (steps_.corrects) correct();
    if (steps_.has_integer_sums) map([](V x) HWY_ATTR { return hn::ConvertTo(df, as_integers(x)); });
    if (steps_.scales) multiply(steps_.factor);
    if (steps_.row_factors != nullptr) multiply_rows();
    if (steps_.shifts) add(steps_.shift);
    if (steps_.inner.widens) round_and_widen(steps_.inner_bounds);
    if (steps_.activation != Requantization::Activation::none) activate();
    if (steps_.residual != nullptr) {
      if (steps_.residual_type == DType::u8) add_residual<uint8_t>();
      if (steps_.residual_type == DType::i8) add_residual<int8_t>();
      if (steps_.residual_type == DType::f32) add_residual<float>();
    }
    if (steps_.last.gives_bytes()) return store_bytes();
    if (steps_.last.widens) {
      round_and_widen(steps_.last_bounds);
    } else if (steps_.last_bounds.clamps) {
      clamp(steps_.last);
    }
    store_reals();
  }

 private:
  template <class Function>
  HWY_INLINE void map(const Function& function) {
    CAMSHAFT_UNROLL for (auto& line : x_) { CAMSHAFT_UNROLL for (V& x : line) x = function(x); }
  }

  template <class T>
  HWY_INLINE V read(const T* first) const {
    return kWhole ? load_as_float(first) : load_as_float(first, count_);
  }

  HWY_INLINE V columns(const ByColumn& operand, int v) const {
    return operand.values != nullptr ? read(operand.values + column_ + v * kLanes) : splat(operand.all);
  }

  template <class Function>
  HWY_INLINE void combine(const ByColumn& operand, const Function& function) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V y = columns(operand, v);
      CAMSHAFT_UNROLL for (auto& line : x_) line[v] = function(line[v], y);
    }
  }

  template <class T, class Function>
  HWY_INLINE void combine_rows(const T* origin, int64_t pitch, const Function& function) {
    const T* first = origin + row_ * pitch + column_;
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, first = opaque(first + pitch)) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x_[r][v] = function(x_[r][v], read(first + v * kLanes));
    }
  }

  HWY_INLINE void multiply(const ByColumn& operand) {
    combine(operand, [](V x, V y) HWY_ATTR { return x * y; });
  }
  HWY_INLINE void add(const ByColumn& operand) {
    combine(operand, [](V x, V y) HWY_ATTR { return x + y; });
  }

  HWY_INLINE void correct() {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const I added = as_integers(columns(steps_.added, v)) + as_integers(columns(steps_.also_added, v));
      const I correction = added - as_integers(columns(steps_.subtracted, v));
      CAMSHAFT_UNROLL for (auto& line : x_) line[v] = as_reals(as_integers(line[v]) + correction);
    }
  }

  HWY_INLINE void multiply_rows() {
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r) {
      const V factor = splat(steps_.row_factors[(row_ + r) * steps_.row_factor_pitch]);
      CAMSHAFT_UNROLL for (V& x : x_[r]) x *= factor;
    }
  }

  HWY_INLINE void clamp(const Rounding& bounds) {
    map([low = splat(bounds.low)](V x) HWY_ATTR { return at_least(x, low); });
    map([high = splat(bounds.high)](V x) HWY_ATTR { return at_most(x, high); });
  }

  /// Clamps, and gives a NaN the value that becomes the byte 0. That is usually the lower bound, which comes free.
  HWY_INLINE void bound(const Bounds& rounding) {
    const V zero = splat(rounding.zero);
    if (rounding.starts_at_zero) {
      map([&](V x) HWY_ATTR { return at_least_or_low(x, zero); });
      map([high = splat(rounding.high)](V x) HWY_ATTR { return at_most(x, high); });
    } else {
      clamp(rounding);
      map([&](V x) HWY_ATTR { return hn::IfThenElse(x == x, x, zero); });
    }
  }

  HWY_INLINE void round_and_widen(const Bounds& rounding) {
    bound(rounding);
    map([](V x) HWY_ATTR { return x + splat(kWholeShift); });
    map([excess = splat(rounding.excess)](V x) HWY_ATTR { return x - excess; });
    map([size = splat(rounding.size)](V x) HWY_ATTR { return x * size; });
    map([shift = splat(rounding.shift)](V x) HWY_ATTR { return x + shift; });
  }

  HWY_INLINE void activate() {
    if (steps_.activation == Requantization::Activation::gate) {
      const V slope = splat(steps_.gate_slope), offset = splat(steps_.gate_offset);
      const V low = splat(steps_.clamp.low), high = splat(steps_.clamp.high);
      map([&](V x) HWY_ATTR { return x * at_most(at_least(x * slope + offset, low), high); });
    } else {
      clamp(steps_.clamp);
    }
    if (steps_.scales_late) multiply(steps_.late_factor);
    if (steps_.shifts_late) add(steps_.late_shift);
  }

  template <class T>
  HWY_INLINE void add_residual() {
    V factors[kVectors];
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) factors[v] = columns(steps_.residual_factor, v);
    const int64_t pitch = steps_.residual_pitch;
    const T* first = static_cast<const T*>(steps_.residual) + row_ * pitch + column_;
    if constexpr (sizeof(T) == 1) fetch_next_rows(first, pitch);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, first = opaque(first + pitch)) {
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x_[r][v] += read(first + v * kLanes) * factors[v];
    }
  }

  /// Whoever takes the next rows will find their lines of bytes waiting.
  HWY_INLINE void fetch_next_rows(const void* first, int64_t pitch) const {
    if (column_ % 64 != 0) return;
    const auto* next = static_cast<const uint8_t*>(first) + steps_.rows * pitch;
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, next = opaque(next + pitch)) __builtin_prefetch(next, 0, 2);
  }

  HWY_INLINE void store_reals() const {
    const int64_t pitch = steps_.out_pitch;
    float* out = static_cast<float*>(steps_.out) + row_ * pitch + column_;
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, out = opaque(out + pitch)) {
      if (!kWhole) store_first(x_[r][0], out, count_);
      CAMSHAFT_UNROLL for (int v = 0; kWhole && v < kVectors; ++v) store(x_[r][v], out + v * kLanes);
    }
  }

  HWY_INLINE void store_bytes() {
    bound(steps_.last_bounds);
    map([](V x) HWY_ATTR { return as_reals(nearest(x)); });
    if (const int32_t zero_point = steps_.last_bounds.whole_zero_point; zero_point != 0) {
      map([&](V x) HWY_ATTR { return as_reals(as_integers(x) + hn::Set(di, zero_point)); });
    }
    if (steps_.last.type == DType::u8) return store_as<uint8_t>();
    store_as<int8_t>();
  }

  template <class T>
  HWY_INLINE void store_as() const {
    constexpr int64_t kWidth = kVectors * kLanes;
    constexpr bool kPacks = kWhole && kRows * kVectors % 4 == 0;
    T packed[kRows * kWidth];
    CAMSHAFT_UNROLL for (int i = 0; kPacks && i < kRows * kVectors; i += 4) {
      I four[4];
      CAMSHAFT_UNROLL for (int j = 0; j < 4; ++j) four[j] = as_integers(x_[(i + j) / kVectors][(i + j) % kVectors]);
      store_narrow(four, packed + i * kLanes);
    }
    const int64_t pitch = steps_.out_pitch;
    T* out = static_cast<T*>(steps_.out) + row_ * pitch + column_;
    fetch_next_rows(out, pitch);
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, out = opaque(out + pitch)) {
      if (kPacks) __builtin_memcpy(out, packed + r * kWidth, kWidth);
      CAMSHAFT_UNROLL for (int v = 0; !kPacks && v < kVectors; ++v) {
        store_narrow(as_integers(x_[r][v]), out + v * kLanes, kWhole ? kLanes : count_);
      }
    }
  }

  const Steps& steps_;
  int64_t row_, column_, count_;
  V x_[kRows][kVectors] = {};
};

/// Does the columns from `column` on, in batches that get narrower towards the end.
template <int kRows, int kVectors>
HWY_INLINE void run_columns(const Steps& steps, int64_t row, int64_t column) {
  for (; column + kVectors * kLanes <= steps.columns; column += kVectors * kLanes) {
    Batch<kRows, kVectors, true>(steps, row, column, kLanes).run();
  }
  if constexpr (kVectors > 1) {
    run_columns<kRows, kVectors / 2>(steps, row, column);
  } else if (column < steps.columns) {
    Batch<kRows, 1, false>(steps, row, column, steps.columns - column).run();
  }
}

/// Does the rows from `row` on while `kRows` are left, and returns the next.
template <int kRows, int kVectors>
HWY_NOINLINE int64_t run_rows(const Steps& steps, int64_t row) {
  for (; row + kRows <= steps.rows; row += kRows) run_columns<kRows, kVectors>(steps, row, 0);
  return row;
}

}  // namespace

void requantize(const Requantization& maths) {
  const Steps steps{maths};
  run_rows<1, 4>(steps, run_rows<4, kRegisters / 8>(steps, 0));
}

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
