// Scalar loops for the opcodes and types that have no vector one.
#include <cmath>
#include <numbers>

#include "backends/cpu/expr/loops.h"
#include "base/error.h"

namespace camshaft::core::cpu {
namespace {

/// A loop that applies the stateless function `F` to one or two arguments of type `T`.
template <class T, class F>
Loop each(F /*function*/) {
  return [](const LoopArguments& arguments) {
    constexpr bool binary = std::is_invocable_v<F, T, T>;
    const Block first = arguments.in[0], second = arguments.in[binary ? 1 : 0];
    const auto function = [](T a, [[maybe_unused]] T b) {
      if constexpr (binary) {
        return F{}(a, b);
      } else {
        return F{}(a);
      }
    };
    using Result = std::conditional_t<std::is_same_v<decltype(function(T{}, T{})), bool>, int32_t, T>;
    for (int64_t r = 0, columns = arguments.columns; r < arguments.rows; ++r) {
      const T *a = first.row<T>(r), *b = second.row<T>(r);
      auto* out = arguments.out.row<Result>(r);
      for (int64_t i = 0; i < columns; ++i)
        out[i] = static_cast<Result>(function(a[i & first.mask], b[i & second.mask]));
    }
  };
}

template <class T>
void select_loop(const LoopArguments& arguments) {
  const Block condition = arguments.in[0], a = arguments.in[1], b = arguments.in[2];
  for (int64_t r = 0; r < arguments.rows; ++r) {
    for (int64_t i = 0; i < arguments.columns; ++i) {
      const T then = a.row<T>(r)[i & a.mask], otherwise = b.row<T>(r)[i & b.mask];
      arguments.out.row<T>(r)[i] = condition.row<int32_t>(r)[i & condition.mask] != 0 ? then : otherwise;
    }
  }
}

template <class T>
constexpr bool is_negative(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return x < 0;
  }
}

template <class T>
T remainder_of(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (is_negative(b) && b == T(-1)) ? 0 : a % b;
  }
}

template <class T>
T quotient_of(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (is_negative(b) && b == T(-1)) return static_cast<T>(-Wrapping<T>(a));
  }
  return a / b;
}

template <class T>
T power_of(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (is_negative(exponent)) return base == 1 ? 1 : base == T(-1) ? (exponent % 2 == 0 ? 1 : T(-1)) : 0;
    Wrapping<T> result = 1;
    for (auto factor = Wrapping<T>(base); exponent != 0; exponent /= 2, factor *= factor) {
      if (exponent % 2 != 0) result *= factor;
    }
    return static_cast<T>(result);
  }
}

#define CAMSHAFT_UNARY(name, value) \
  case Opcode::name:                \
    return each<T>([](T a) { return value; })
#define CAMSHAFT_BINARY(name, value) \
  case Opcode::name:                 \
    return each<T>([](T a, T b) { return value; })

/// The opcodes for which FP32 has no vector loop either.
template <class T>
Loop rare_loop(Opcode opcode) {
  switch (opcode) {
    CAMSHAFT_BINARY(rem, remainder_of(a, b));
    CAMSHAFT_BINARY(pow, power_of(a, b));
    case Opcode::mod:
      return each<T>([](T a, T b) {
        const T rest = remainder_of(a, b);
        return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
      });
    default:
      break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    switch (opcode) {
      CAMSHAFT_UNARY(tan, std::tan(a));
      CAMSHAFT_UNARY(asin, std::asin(a));
      CAMSHAFT_UNARY(acos, std::acos(a));
      CAMSHAFT_UNARY(atan, std::atan(a));
      CAMSHAFT_UNARY(sinh, std::sinh(a));
      CAMSHAFT_UNARY(cosh, std::cosh(a));
      CAMSHAFT_UNARY(asinh, std::asinh(a));
      CAMSHAFT_UNARY(acosh, std::acosh(a));
      CAMSHAFT_UNARY(atanh, std::atanh(a));
      CAMSHAFT_UNARY(is_nan, std::isnan(a));
      CAMSHAFT_UNARY(is_inf, std::isinf(a));
      default:
        break;
    }
  }
  return nullptr;
}

Loop fp64_loop(Opcode opcode) {
  using T = double;
  constexpr T kGeluScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (opcode) {
    CAMSHAFT_UNARY(neg, -a);
    CAMSHAFT_UNARY(abs, std::fabs(a));
    CAMSHAFT_UNARY(floor, std::floor(a));
    CAMSHAFT_UNARY(ceil, std::ceil(a));
    CAMSHAFT_UNARY(round, std::nearbyint(a));
    CAMSHAFT_UNARY(sqrt, std::sqrt(a));
    CAMSHAFT_UNARY(rsqrt, 1 / std::sqrt(a));
    CAMSHAFT_UNARY(exp, std::exp(a));
    CAMSHAFT_UNARY(log, std::log(a));
    CAMSHAFT_UNARY(sin, std::sin(a));
    CAMSHAFT_UNARY(cos, std::cos(a));
    CAMSHAFT_UNARY(tanh, std::tanh(a));
    CAMSHAFT_UNARY(erf, std::erf(a));
    CAMSHAFT_UNARY(sigmoid, 1 / (1 + std::exp(-a)));
    CAMSHAFT_UNARY(softplus, std::fmax(a, 0) + std::log1p(std::exp(-std::fabs(a))));
    CAMSHAFT_UNARY(gelu, a / 2 * std::erfc(-a / std::numbers::sqrt2));
    CAMSHAFT_UNARY(gelu_tanh, a / (1 + std::exp(-kGeluScale * (a + 0.044715 * a * a * a))));
    CAMSHAFT_UNARY(silu, a / (1 + std::exp(-a)));
    default:
      return rare_loop<T>(opcode);
  }
}

template <class T>
Loop integer_loop(Opcode opcode) {
  using U = Wrapping<T>;
  constexpr U kBits = 8 * sizeof(T);
  switch (opcode) {
    CAMSHAFT_UNARY(neg, -U(a));
    CAMSHAFT_UNARY(abs, is_negative(a) ? -U(a) : U(a));
    CAMSHAFT_UNARY(bit_not, ~a);
    CAMSHAFT_BINARY(bit_and, a & b);
    CAMSHAFT_BINARY(bit_or, a | b);
    CAMSHAFT_BINARY(bit_xor, a ^ b);
    CAMSHAFT_BINARY(shift_left, U(b) < kBits ? U(a) << b : 0);
    CAMSHAFT_BINARY(shift_right, U(b) < kBits ? a >> b : is_negative(a) ? T(-1) : 0);
    default:
      return rare_loop<T>(opcode);
  }
}

template <class T>
Loop scalar_loop(Opcode opcode) {
  using U = Wrapping<T>;
  switch (opcode) {
    CAMSHAFT_BINARY(add, U(a) + U(b));
    CAMSHAFT_BINARY(sub, U(a) - U(b));
    CAMSHAFT_BINARY(mul, U(a) * U(b));
    CAMSHAFT_BINARY(div, quotient_of(a, b));
    CAMSHAFT_BINARY(min, b < a || std::isnan(b) ? b : a);
    CAMSHAFT_BINARY(max, b > a || std::isnan(b) ? b : a);
    CAMSHAFT_UNARY(sign, a > 0 ? 1 : is_negative(a) ? T(-1) : a);
    CAMSHAFT_UNARY(relu, is_negative(a) ? 0 : a);
    CAMSHAFT_BINARY(equal, a == b);
    CAMSHAFT_BINARY(less, a < b);
    CAMSHAFT_BINARY(less_equal, a <= b);
    case Opcode::select:
      return select_loop<T>;
    default:
      if constexpr (std::is_integral_v<T>) return integer_loop<T>(opcode);
      return fp64_loop(opcode);
  }
}

}  // namespace

Loop arithmetic_loop(const Simd& simd, Opcode opcode, DType t) {
  if (t == DType::boolean && opcode == Opcode::bit_not) return each<int32_t>([](int32_t a) { return a == 0; });
  if (const Loop vector = simd.elementwise.for_opcode(opcode, carrier(t))) return vector;
  const Loop loop = with_carrier(t, [&]<class T>(T) {
    if constexpr (std::is_same_v<T, float>) {
      return rare_loop<T>(opcode);
    } else {
      return scalar_loop<T>(opcode);
    }
  });
  if (loop == nullptr) fail("the CPU has no loop for {} on {}", info(opcode).name, short_name(t));
  return loop;
}

}  // namespace camshaft::core::cpu
