#include "ir/dim_real.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ir/dim_terms.h"

namespace camshaft::core {
namespace {

using Kind = Atom::Kind;

/// A formula is a tree, in which shared steps repeat. A larger one is left to kernels.
constexpr int kMostAtoms = 64;

double real_of(int64_t bits) { return std::bit_cast<double>(bits); }
int64_t bits_of(double value) { return std::bit_cast<int64_t>(std::isnan(value) ? NAN : value); }

std::optional<Dim> unrounded(Opcode opcode, DType type, const Dim& a, const Dim& b) {
  const auto negated = [](const Dim& x) { return apply_real(Kind::real_mul, x, real_constant(-1)); };
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case cast:
      if (type == DType::boolean) return 1 - apply_real(Kind::real_equal, a, real_constant(0));
      return is_float(type) ? a : apply_real(Kind::to_integer, a);
    case add: return apply_real(Kind::real_add, a, b);
    case sub: return apply_real(Kind::real_add, a, negated(b));
    case mul: return apply_real(Kind::real_mul, a, b);
    case div: return apply_real(Kind::real_div, a, b);
    case pow: return apply_real(Kind::real_pow, a, b);
    case min: return apply_real(Kind::real_min, a, b);
    case max: return apply_real(Kind::real_max, a, b);
    case relu: return apply_real(Kind::real_max, real_constant(0), a);
    case neg: return negated(a);
    case sqrt: return apply_real(Kind::real_sqrt, a);
    case floor: return apply_real(Kind::real_floor, a);
    case ceil: return apply_real(Kind::real_ceil, a);
    case round: return apply_real(Kind::real_round, a);
    case equal: return apply_real(Kind::real_equal, a, b);
    case less: return apply_real(Kind::real_less, a, b);
    case less_equal: return either(apply_real(Kind::real_less, a, b), apply_real(Kind::real_equal, a, b));
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

Dim real_constant(double value) { return bits_of(value); }

int64_t eval_real(Kind kind, int64_t first, int64_t second) {
  const double a = real_of(first), b = real_of(second);
  // clang-format off
  switch (kind) {
    case Kind::to_real: return bits_of(static_cast<double>(first));
    case Kind::to_integer: return truncate_to(DType::i64, a);
    case Kind::to_single: return bits_of(round_to(DType::f32, a));
    case Kind::real_add: return bits_of(a + b);
    case Kind::real_mul: return bits_of(a * b);
    case Kind::real_div: return bits_of(a / b);
    case Kind::real_pow: return bits_of(std::pow(a, b));
    case Kind::real_min: return std::isnan(a) || a < b ? first : second;
    case Kind::real_max: return std::isnan(a) || a > b ? first : second;
    case Kind::real_sqrt: return bits_of(std::sqrt(a));
    case Kind::real_floor: return bits_of(std::floor(a));
    case Kind::real_ceil: return bits_of(std::ceil(a));
    case Kind::real_round: return bits_of(std::nearbyint(a));
    case Kind::real_less: return a < b ? 1 : 0;
    default: return a == b ? 1 : 0;
  }
  // clang-format on
}

Dim apply_real(Kind kind, const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return eval_real(kind, a.value(), b.value());
  return DimAlgebra::atom(kind, {a, b});
}

// From zero to infinity, a double's bits rise with its value, and each function is monotonic in each argument.
std::pair<int64_t, int64_t> real_bounds(Kind kind, const Dim& a, const Dim& b) {
  if (kind == Kind::real_less || kind == Kind::real_equal) return {0, 1};
  constexpr std::pair kAny = {std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
  const int64_t infinity = bits_of(INFINITY);
  if (std::min(a.lower(), b.lower()) < 0 || (kind != Kind::to_real && std::max(a.upper(), b.upper()) > infinity))
    return kAny;
  const std::pair<int64_t, int64_t> bounds =
      std::minmax({eval_real(kind, a.lower(), b.lower()), eval_real(kind, a.lower(), b.upper()),
                   eval_real(kind, a.upper(), b.lower()), eval_real(kind, a.upper(), b.upper())});
  return kind == Kind::to_integer || bounds.second <= infinity ? bounds : kAny;
}

std::string real_text(const Atom& atom) {
  const auto text = [](const Dim& x) { return x.is_static() ? fmt::format("{:g}", real_of(x.value())) : x.str(); };
  constexpr std::array kForms = {"({})",      "int({})",    "{}",         "({}+{})",    "({}*{})",
                                 "({}/{})",   "pow({},{})", "min({},{})", "max({},{})", "sqrt({})",
                                 "floor({})", "ceil({})",   "round({})",  "({}<{})",    "({}=={})"};
  const char* form = kForms[static_cast<size_t>(atom.kind) - static_cast<size_t>(Kind::to_real)];
  return fmt::format(fmt::runtime(form), text(atom.args[0]), text(atom.args[1]));
}

std::optional<Dim> real_formula(const Instruction& instruction, DType from, const Dim& a, const Dim& b) {
  if (is_narrow_float(from) || is_narrow_float(instruction.type) || from == DType::u64) return std::nullopt;
  std::optional<Dim> result =
      is_float(from) ? unrounded(instruction.opcode, instruction.type, a, b) : apply_real(Kind::to_real, a);
  if (result && instruction.type == DType::f32) result = apply_real(Kind::to_single, *result);
  return result && DimAlgebra::atoms(*result) <= kMostAtoms ? result : std::nullopt;
}

}  // namespace camshaft::core
