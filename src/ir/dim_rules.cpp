// The functions of Dims beyond + and *: each simplifies what it can prove, and otherwise makes an atom.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/dim_terms.h"

namespace camshaft::core {
namespace {

using Kind = Atom::Kind;

/// Whether `a - b` cannot overflow. Slice bounds near the ends of int64 are left to interval tests.
bool is_moderate(const Dim& dim) {
  constexpr int64_t kLimit = int64_t{1} << 56;
  const std::vector<Term> terms = DimAlgebra::terms(dim);
  return std::all_of(terms.begin(), terms.end(),
                     [](const Term& t) { return -kLimit < t.coefficient && t.coefficient < kLimit; });
}

/// Proves `dim >= 0` by replacing one atom at a time with something that bounds it.
bool is_natural(const Dim& dim, int effort = 3) {
  if (dim.lower() >= 0) return true;
  if (dim.upper() < 0 || effort == 0) return false;
  constexpr int64_t kSmall = 1 << 16;
  for (const Term& term : DimAlgebra::terms(dim)) {
    if (term.factors.size() != 1 || term.factors[0]->args.size() != 2 || std::abs(term.coefficient) > kSmall) continue;
    const Atom& atom = *term.factors[0];
    const int64_t k = term.coefficient;
    const Dim rest = dim - DimAlgebra::sum({term});
    const Dim& x = atom.args[0];
    const Dim& y = atom.args[1];
    if (is_real(atom.kind) || !is_moderate(x) || !is_moderate(y)) continue;
    try {
      if (atom.kind == Kind::floor_div) {
        if (!y.is_static() || y.value() <= 0) continue;
        if (is_natural(rest * y + (k > 0 ? x - y + 1 : x) * k + y - 1, effort - 1)) return true;
      } else if (atom.kind == (k > 0 ? Kind::max : Kind::min)) {
        if (is_natural(rest + x * k, effort - 1) || is_natural(rest + y * k, effort - 1)) return true;
      } else if (is_natural(rest + x * k, effort - 1) && is_natural(rest + y * k, effort - 1)) {
        return true;
      }
    } catch (const Error&) {
      return false;  // An overflow proves nothing.
    }
  }
  return false;
}

bool proves_at_most(const Dim& a, const Dim& b) {
  return a.upper() <= b.lower() || (is_moderate(a) && is_moderate(b) && is_natural(b - a));
}

Dim symmetric_atom(Kind kind, const Dim& a, const Dim& b) {
  return DimAlgebra::atom(kind, DimAlgebra::compare(a, b) <= 0 ? Shape{a, b} : Shape{b, a});
}

/// Whether `a` is `b`, or a broadcast that already takes it in.
bool absorbs(const Dim& a, const Dim& b) {
  const Atom* atom = DimAlgebra::lone_atom(a);
  if (a == b || atom == nullptr || atom->kind != Kind::broadcast) return a == b;
  return absorbs(atom->args[0], b) || absorbs(atom->args[1], b);
}

Dim floor_div_by_positive(const Dim& a, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t constant = 0;
  int64_t common = divisor;
  for (Term& term : DimAlgebra::terms(a)) {
    if (term.factors.empty()) {
      whole.push_back({floor_divide(term.coefficient, divisor), {}});
      constant = term.coefficient % divisor + (term.coefficient % divisor < 0 ? divisor : 0);
    } else if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, std::move(term.factors)});
    } else {
      common = std::gcd(common, term.coefficient % divisor);
      rest.push_back(std::move(term));
    }
  }
  const Dim quotient = DimAlgebra::sum(std::move(whole));
  if (rest.empty()) return quotient;
  for (Term& term : rest) term.coefficient /= common;
  divisor /= common;
  constant /= common;
  const Dim variable = DimAlgebra::sum(std::move(rest));
  const Atom* inner = DimAlgebra::lone_atom(variable);
  if (inner != nullptr && inner->kind == Kind::floor_div && inner->args[1].is_static() && inner->args[1].value() > 0) {
    return quotient + floor_div(inner->args[0] + inner->args[1] * constant, inner->args[1] * divisor);
  }
  const Dim fraction = DimAlgebra::atom(Kind::floor_div, {variable + constant, divisor});
  return quotient + (fraction.lower() == fraction.upper() ? Dim(fraction.lower()) : fraction);
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (divisor.coefficient != -1 && term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient = floor_divide(term.coefficient, divisor.coefficient);
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::find_if(term.factors.begin(), term.factors.end(),
                                    [&](const AtomPtr& other) { return DimAlgebra::compare(*factor, *other) == 0; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

}  // namespace

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Term leading = DimAlgebra::terms(b).front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const std::optional<Term> term = divide_term(DimAlgebra::terms(rest).front(), leading);
    if (!term) return std::nullopt;
    const Dim step = DimAlgebra::sum({*term});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a == 0 || b == 0) return 0;
  if (a.is_static() && b.is_static()) return floor_divide(a.value(), b.value());
  if (b.is_static()) return b.value() > 0 ? floor_div_by_positive(a, b.value()) : floor_div(-a, -b);
  if (const std::optional<Dim> exact = exact_div(a, b)) return select(is_equal(b, 0), 0, *exact);
  return DimAlgebra::atom(Kind::floor_div, {a, b});
}

Dim ceil_div(const Dim& a, const Dim& b) { return b.lower() > 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b); }
Dim floor_mod(const Dim& a, const Dim& b) { return select(is_equal(b, 0), 0, a - floor_div(a, b) * b); }

Dim min(const Dim& a, const Dim& b) {
  return proves_at_most(a, b) ? a : proves_at_most(b, a) ? b : symmetric_atom(Kind::min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  return proves_at_most(b, a) ? a : proves_at_most(a, b) ? b : symmetric_atom(Kind::max, a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (b == 1 || absorbs(a, b)) return a;
  if (a == 1 || absorbs(b, a) || b.is_static()) return b;
  if (is_equal(a, 1) == 0) return a;
  if (is_equal(b, 1) == 0) return b;
  // The larger is the result unless it is 1 and the other 0.
  if (proves_at_most(b, a) && proves_at_most(min(a, 1), b)) return a;
  if (proves_at_most(a, b) && proves_at_most(min(b, 1), a)) return b;
  return symmetric_atom(Kind::broadcast, a, b);
}

Dim is_equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (a.upper() < b.lower() || b.upper() < a.lower()) return 0;
  const Dim difference = a - b;
  if (is_natural(difference - 1) || is_natural(-difference - 1)) return 0;
  const std::vector<Term> terms = DimAlgebra::terms(difference);
  int64_t common = 0;
  for (const Term& term : terms) common = term.factors.empty() ? common : std::gcd(common, term.coefficient);
  const std::optional<Dim> reduced = exact_div(difference, terms[0].coefficient < 0 ? -common : common);
  return reduced ? DimAlgebra::atom(Kind::is_zero, {*reduced}) : 0;
}

Dim is_at_most(const Dim& a, const Dim& b) {
  if (proves_at_most(a, b)) return 1;
  if (a.lower() > b.upper() || proves_at_most(b + 1, a)) return 0;
  return DimAlgebra::atom(Kind::is_natural, {b - a});
}

Dim either(const Dim& a, const Dim& b) { return max(a, b); }

Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_static()) return condition != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  const Atom* test = DimAlgebra::lone_atom(condition);
  const bool tests_zero =
      test != nullptr && test->kind == Kind::is_zero && is_moderate(if_true) && is_moderate(if_false);
  if (tests_zero && exact_div(if_true - if_false, test->args[0])) return if_false;  // The two agree where it holds.
  return DimAlgebra::atom(Kind::select, {condition, if_true, if_false});
}

Dim DimAlgebra::apply(Kind kind, const Shape& args) {
  if (is_real(kind)) return apply_real(kind, args[0], args[1]);
  if (kind == Kind::is_zero) return is_equal(args[0], 0);
  if (kind == Kind::is_natural) return is_at_most(0, args[0]);
  if (kind == Kind::select) return select(args[0], args[1], args[2]);
  if (kind == Kind::floor_div) return floor_div(args[0], args[1]);
  if (kind == Kind::broadcast) return broadcast(args[0], args[1]);
  return kind == Kind::min ? min(args[0], args[1]) : max(args[0], args[1]);
}

}  // namespace camshaft::core
