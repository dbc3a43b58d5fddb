// FP32 loops for the interpreter, and for softmax and norms.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

void run_register_chain(const LoopArguments& arguments);

namespace {

HWY_INLINE V truth(hn::Mask<hn::ScalableTag<float>> mask) {
  return hn::IfThenElseZero(mask, hn::BitCast(df, hn::Set(di, 1)));
}

HWY_INLINE V sign(V x) { return hn::IfThenElse(x > splat(0), splat(1), hn::IfThenElse(x < splat(0), splat(-1), x)); }

HWY_INLINE V select(V condition, V a, V b) {
  return hn::IfThenElse(hn::RebindMask(df, hn::BitCast(di, condition) == hn::Zero(di)), b, a);
}

template <int kArity, class Function>
HWY_INLINE void for_each_vector(const LoopArguments& arguments, const Function& function) {
  const Block in_a = arguments.in[0], in_b = arguments.in[kArity > 1 ? 1 : 0], in_c = arguments.in[kArity - 1];
  const int64_t columns = arguments.columns;
  for (int64_t r = 0; r < arguments.rows; ++r) {
    const float *a = in_a.row<float>(r), *b = in_b.row<float>(r), *c = in_c.row<float>(r);
    float* out = arguments.out.row<float>(r);
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) {
      store(function(load(a + (i & in_a.mask)), load(b + (i & in_b.mask)), load(c + (i & in_c.mask))), out + i);
    }
    if (const int64_t rest = columns - i; rest > 0) {
      const V x = load_first(a + (i & in_a.mask), rest);
      const V y = kArity > 1 ? load_first(b + (i & in_b.mask), rest) : x;
      const V z = kArity > 2 ? load_first(c + (i & in_c.mask), rest) : x;
      store_first(function(x, y, z), out + i, rest);
    }
  }
}

template <int kArity, V (*kFunction)(V, V, V)>
void loop(const LoopArguments& arguments) {
  for_each_vector<kArity>(arguments, [](V a, V b, V c) HWY_ATTR { return kFunction(a, b, c); });
}

/// A function of x in two passes over each piece of a row: `kFirst(x)`, then `kSecond(x, that)`. Done in one, its chain
/// of dependent instructions is too long for the processor to overlap with the next vector's.
template <V (*kFirst)(V), V (*kSecond)(V, V)>
void two_passes(const LoopArguments& arguments) {
  constexpr int64_t kPiece = 256;
  const Block in = arguments.in[0];
  HWY_ALIGN float halfway[kPiece];
  for (int64_t r = 0; r < arguments.rows; ++r) {
    const float* x = in.row<float>(r);
    float* out = arguments.out.row<float>(r);
    const int64_t whole = arguments.columns / kLanes * kLanes, rest = arguments.columns - whole;
    for (int64_t first = 0; first < whole; first += kPiece) {
      const int64_t end = HWY_MIN(whole, first + kPiece);
      for (int64_t i = first; i < end; i += kLanes) store(kFirst(load(x + (i & in.mask))), halfway + (i - first));
      for (int64_t i = first; i < end; i += kLanes) {
        store(kSecond(load(x + (i & in.mask)), load(halfway + (i - first))), out + i);
      }
    }
    if (rest == 0) continue;
    const V last = load_first(x + (whole & in.mask), rest);
    store_first(kSecond(last, kFirst(last)), out + whole, rest);
  }
}

HWY_INLINE V quotient(V x, V divisor) { return x / divisor; }

// clang-format off
#define CAMSHAFT_VECTOR_OPCODES(X)           \
  X(select, 3, select(a, b, c))              \
  X(add, 2, a + b)                           \
  X(sub, 2, a - b)                           \
  X(mul, 2, a * b)                           \
  X(div, 2, a / b)                           \
  X(min, 2, minimum(a, b))                   \
  X(max, 2, maximum(a, b))                   \
  X(neg, 1, hn::Neg(a))                      \
  X(abs, 1, hn::Abs(a))                      \
  X(sign, 1, sign(a))                        \
  X(relu, 1, at_least(a, splat(0)))          \
  X(floor, 1, hn::CopySign(hn::Floor(a), a)) \
  X(ceil, 1, hn::CopySign(hn::Ceil(a), a))   \
  X(round, 1, round_to_even(a))              \
  X(sqrt, 1, hn::Sqrt(a))                    \
  X(rsqrt, 1, splat(1) / hn::Sqrt(a))        \
  X(exp, 1, exp(a))                          \
  X(log, 1, log(a))                          \
  X(sin, 1, sin(a))                          \
  X(cos, 1, cos(a))                          \
  X(tanh, 1, tanh(a))                        \
  X(erf, 1, erf(a))                          \
  X(sigmoid, 1, sigmoid(a))                  \
  X(softplus, 1, softplus(a))                \
  X(gelu_tanh, 1, gelu_tanh(a))              \
  X(equal, 2, truth(a == b))                 \
  X(less, 2, truth(a < b))                   \
  X(less_equal, 2, truth(a <= b))
// clang-format on

#define CAMSHAFT_FUNCTION(name, arity, value) \
  HWY_INLINE V name##_of(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) { return value; }
CAMSHAFT_VECTOR_OPCODES(CAMSHAFT_FUNCTION)

template <Opcode kOpcode>
HWY_INLINE V integer_of(V a, V b, V /*unused*/) {
  const auto x = hn::BitCast(di, a), y = hn::BitCast(di, b);
  return hn::BitCast(df, kOpcode == Opcode::add ? x + y : kOpcode == Opcode::sub ? x - y : x * y);
}

Loop for_opcode(Opcode opcode, DType type) {
  if (type == DType::i32 && opcode == Opcode::add) return loop<2, integer_of<Opcode::add>>;
  if (type == DType::i32 && opcode == Opcode::sub) return loop<2, integer_of<Opcode::sub>>;
  if (type == DType::i32 && opcode == Opcode::mul) return loop<2, integer_of<Opcode::mul>>;
  if (type != DType::f32) return nullptr;
#define CAMSHAFT_CASE(name, arity, value) \
  if (opcode == Opcode::name) return loop<arity, name##_of>;
  CAMSHAFT_VECTOR_OPCODES(CAMSHAFT_CASE)
  if (opcode == Opcode::gelu) return two_passes<log2_normal_tail, gelu>;
  return opcode == Opcode::silu ? two_passes<logistic_divisor, quotient> : nullptr;
}

template <class From, class To>
HWY_INLINE void convert_vector(const From* source, To* target) {
  if constexpr (std::is_same_v<To, float>) {
    store(load_as_float(source), target);
  } else if constexpr (std::is_same_v<To, Fp16>) {
    store_halves(load(source), target);
  } else if constexpr (std::is_same_v<To, int16_t>) {
    hn::StoreU(hn::PromoteTo(kNarrow<To>, hn::LoadU(kNarrow<From>, source)), kNarrow<To>, target);
  } else {
    store_narrow(narrowed<To>(load(source)), target);
  }
}

template <class From, class To>
void conversion(const LoopArguments& arguments) {
  const Block in = arguments.in[0];
  const int64_t whole = arguments.columns / kLanes * kLanes, rest = arguments.columns - whole;
  for (int64_t r = 0; r < arguments.rows; ++r) {
    const From* source = in.row<From>(r);
    To* target = arguments.out.row<To>(r);
    for (int64_t i = 0; i < whole; i += kLanes) convert_vector(source + (i & in.mask), target + i);
    if (rest == 0) continue;
    From last[kLanes] = {};
    To converted[kLanes];
    __builtin_memcpy(last, source + (whole & in.mask), rest * sizeof(From));
    convert_vector(last, converted);
    __builtin_memcpy(target + whole, converted, rest * sizeof(To));
  }
}

/// Those that images, quantised tensors and 16-bit floats need.
Loop for_conversion(DType from, DType to) {
  if (to == DType::f32 && from == DType::i32) return conversion<int32_t, float>;
  if (to == DType::f32 && from == DType::i8) return conversion<int8_t, float>;
  if (to == DType::f32 && from == DType::u8) return conversion<uint8_t, float>;
  if (to == DType::f32 && from == DType::bf16) return conversion<uint16_t, float>;
  if (from == DType::f32 && to == DType::bf16) return conversion<float, uint16_t>;
  if (to == DType::f32 && from == DType::f16) return conversion<Fp16, float>;
  if (from == DType::f32 && to == DType::f16) return conversion<float, Fp16>;
  if (to == DType::i16 && from == DType::i8) return conversion<int8_t, int16_t>;
  if (to == DType::i16 && from == DType::u8) return conversion<uint8_t, int16_t>;
  if (from == DType::f32 && to == DType::i8) return conversion<float, int8_t>;
  return from == DType::f32 && to == DType::u8 ? conversion<float, uint8_t> : nullptr;
}

/// Transposes four rows of one vector each, into `kLanes` rows of four.
HWY_INLINE void transpose_four(const float* source, int64_t source_pitch, float* target, int64_t target_pitch) {
  constexpr hn::Repartition<double, hn::ScalableTag<float>> pairs;
  const V a = load(source), b = load(source + source_pitch);
  const V c = load(source + 2 * source_pitch), d = load(source + 3 * source_pitch);
  const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(df, a, b));
  const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(df, a, b));
  const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(df, c, d));
  const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(df, c, d));
  float parts[4][kLanes];
  store(hn::BitCast(df, hn::InterleaveLower(pairs, ab_low, cd_low)), parts[0]);
  store(hn::BitCast(df, hn::InterleaveUpper(pairs, ab_low, cd_low)), parts[1]);
  store(hn::BitCast(df, hn::InterleaveLower(pairs, ab_high, cd_high)), parts[2]);
  store(hn::BitCast(df, hn::InterleaveUpper(pairs, ab_high, cd_high)), parts[3]);
  CAMSHAFT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
    __builtin_memcpy(target + i * target_pitch, parts[i % 4] + i / 4 * 4, 4 * sizeof(float));
  }
}

void transpose(const float* source, int64_t source_pitch, float* target, int64_t target_pitch, int64_t rows,
               int64_t columns) {
  if (rows == 3 && target_pitch == 3 && columns >= kLanes) {  // An image's planes.
    for (int64_t column = 0; column < columns; column += kLanes) {
      const float* first = source + HWY_MIN(column, columns - kLanes);
      hn::StoreInterleaved3(load(first), load(first + source_pitch), load(first + 2 * source_pitch), df,
                            target + 3 * (first - source));
    }
    return;
  }
  if (rows < 4 || columns < kLanes) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        __builtin_memcpy(target + c * target_pitch + r, source + r * source_pitch + c, sizeof(float));
      }
    }
    return;
  }
  // The last pieces step back to overlap the ones before.
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t c = HWY_MIN(column, columns - kLanes);
    for (int64_t row = 0; row < rows; row += 4) {
      const int64_t r = HWY_MIN(row, rows - 4);
      transpose_four(source + r * source_pitch + c, source_pitch, target + c * target_pitch + r, target_pitch);
    }
  }
}

/// The sum of `term` over `x`. Long rows are halved, which keeps the rounding error from growing with the length.
template <V (*kTerm)(V, V)>
float sum_terms(const float* x, int64_t count, float parameter) {
  if (count > 4096) {
    const int64_t half = count / 128 * 64;
    return sum_terms<kTerm>(x, half, parameter) + sum_terms<kTerm>(x + half, count - half, parameter);
  }
  const V p = splat(parameter);
  V sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    CAMSHAFT_UNROLL for (int j = 0; j < 4; ++j) sums[j] += kTerm(load(x + i + j * kLanes), p);
  }
  for (; i + kLanes <= count; i += kLanes) sums[0] += kTerm(load(x + i), p);
  if (i < count) sums[1] += hn::IfThenElseZero(hn::FirstN(df, count - i), kTerm(load_first(x + i, count - i), p));
  return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

HWY_INLINE V itself(V x, V /*unused*/) { return x; }
HWY_INLINE V squared_distance(V x, V centre) { return (x - centre) * (x - centre); }

float sum(const float* x, int64_t count) { return sum_terms<itself>(x, count, 0); }
float spread(const float* x, float centre, int64_t count) { return sum_terms<squared_distance>(x, count, centre); }

float largest(const float* x, int64_t count) {
  V best = splat(-INFINITY), other = best;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    best = at_least(best, load(x + i));
    other = at_least(other, load(x + i + kLanes));
  }
  for (; i < count; i += kLanes) {
    const int64_t rest = HWY_MIN(count - i, kLanes);
    best = hn::IfThenElse(hn::FirstN(df, rest), at_least(best, load_first(x + i, rest)), best);
  }
  return hn::GetLane(hn::MaxOfLanes(df, hn::Max(best, other)));
}

float exp_and_sum(const float* x, float shift, float* out, int64_t count) {
  const V by = splat(shift);
  V total = splat(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const V y = bounded_exp(load(x + i) - by);
    store(y, out + i);
    total += y;
  }
  if (i < count) {
    const V y = hn::IfThenElseZero(hn::FirstN(df, count - i), bounded_exp(load_first(x + i, count - i) - by));
    store_first(y, out + i, count - i);
    total += y;
  }
  return count <= 1024 ? sum_of(total) : sum(out, count);  // One running sum would lose accuracy in a long row.
}

void rescale(const float* x, float shift, float scale, float* out, int64_t count) {
  const V by = splat(shift), times = splat(scale);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store((load(x + i) - by) * times, out + i);
  if (i < count) store_first((load_first(x + i, count - i) - by) * times, out + i, count - i);
}

}  // namespace

extern const ElementwiseLoops elementwise_loops = {for_opcode, run_register_chain, for_conversion, transpose, sum,
                                                   largest,    exp_and_sum,        spread,         rescale};

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
