// A spelling of GELU or SiLU is expanded into a polynomial in its argument x and one function of x, so the order and
// grouping of its products and sums do not matter.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

#include "ops/make.h"
#include "ops/pointwise.h"
#include "passes/analysis/pattern.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// Coefficients, by the powers of x and of the function.
using Polynomial = std::map<std::pair<int, int>, double>;
constexpr std::pair kOne{0, 0}, kX{1, 0}, kXCubed{3, 0}, kFunction{0, 1}, kXFunction{1, 1};

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [p, c] : a) {
    for (const auto& [q, d] : b) result[{p.first + q.first, p.second + q.second}] += c * d;
  }
  return result;
}

Polynomial scaled(const Polynomial& a, double factor) { return a * Polynomial{{kOne, factor}}; }

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  return a;
}

class Expansion {
 public:
  explicit Expansion(const Term& x) : x_(x) {}

  Opcode function = Opcode::load;
  Polynomial argument;

  std::optional<Polynomial> operator()(const Term& term) {
    if (term == x_) return Polynomial{{kX, 1}};
    if (const auto constant = term.constant()) return Polynomial{{kOne, *constant}};
    if (--budget_ < 0) return std::nullopt;
    switch (term.opcode()) {
      case Opcode::add:
      case Opcode::sub:
      case Opcode::mul:
        return binary(term);
      case Opcode::neg:
        return times(term[0], {{kOne, -1}});
      case Opcode::div:
        return quotient(term);
      case Opcode::erf:
      case Opcode::tanh:
      case Opcode::sigmoid:
        return call(term.opcode(), term[0], 1);
      default:
        return std::nullopt;
    }
  }

 private:
  std::optional<Polynomial> times(const Term& term, const Polynomial& factor) {
    const auto polynomial = (*this)(term);
    return polynomial ? std::optional(*polynomial * factor) : std::nullopt;
  }

  std::optional<Polynomial> binary(const Term& term) {
    const auto left = (*this)(term[0]);
    if (!left) return std::nullopt;
    if (term.is(Opcode::mul)) return times(term[1], *left);
    const auto right = times(term[1], {{kOne, term.is(Opcode::add) ? 1 : -1}});
    return right ? std::optional(*left + *right) : std::nullopt;
  }

  std::optional<Polynomial> quotient(const Term& term) {
    const Term divisor = term[1];
    if (const auto constant = divisor.constant()) return times(term[0], {{kOne, 1 / *constant}});
    for (size_t one = 0; one < 2 && divisor.is(Opcode::add); ++one) {
      if (!divisor[one].is(1.0) || !divisor[1 - one].is(Opcode::exp)) continue;
      const auto sigmoid = call(Opcode::sigmoid, divisor[1 - one][0], -1);
      return sigmoid ? times(term[0], *sigmoid) : std::nullopt;
    }
    return std::nullopt;
  }

  std::optional<Polynomial> call(Opcode opcode, const Term& term, double sign) {
    if (function != Opcode::load) return std::nullopt;
    function = opcode;
    const auto inner = (*this)(term);
    if (!inner) return std::nullopt;
    argument = scaled(*inner, sign);
    return Polynomial{{kFunction, 1}};
  }

  Term x_;
  int budget_ = 16;
};

struct Activation {
  Opcode opcode, function;
  Polynomial argument, form;
};

const std::array<Activation, 3>& activations() {
  static const double slope = std::sqrt(2 / std::numbers::pi);
  static const std::array<Activation, 3> table = {{
      {Opcode::gelu, Opcode::erf, {{kX, 1 / std::numbers::sqrt2}}, {{kX, 0.5}, {kXFunction, 0.5}}},
      {Opcode::gelu_tanh, Opcode::tanh, {{kX, slope}, {kXCubed, slope * 0.044715}}, {{kX, 0.5}, {kXFunction, 0.5}}},
      {Opcode::silu, Opcode::sigmoid, {{kX, 1}}, {{kXFunction, 1}}},
  }};
  return table;
}

/// Models write their constants to as few as five digits, and round them to their own type.
bool matches(const Polynomial& actual, const Polynomial& expected, DType type) {
  const double tolerance = type == DType::f32 ? 2e-5 : type == DType::f16 ? 1e-3 : type == DType::bf16 ? 8e-3 : 1e-12;
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), [&](auto& a, auto& e) {
    return a.first == e.first && std::abs(a.second - e.second) <= tolerance * e.second;
  });
}

std::optional<Opcode> activation_of(const Term& root, const Term& x) {
  Expansion expand(x);
  const std::optional<Polynomial> form = expand(root);
  for (const Activation& known : activations()) {
    if (form && expand.function == known.function && matches(*form, known.form, root.type()) &&
        matches(expand.argument, known.argument, root.type())) {
      return known.opcode;
    }
  }
  return std::nullopt;
}

/// The terms at most `depth` products, quotients and sums away from `term`.
void collect_factors(const Term& term, int depth, std::vector<Term>& factors) {
  if (depth == 0 || !(term.is(Opcode::mul) || term.is(Opcode::div) || term.is(Opcode::add))) return;
  for (const Term& factor : {term[0], term[1]}) {
    if (factor.constant() || std::find(factors.begin(), factors.end(), factor) != factors.end()) continue;
    factors.push_back(factor);
    collect_factors(factor, depth - 1, factors);
  }
}

Values recognize(Rewriter& r, const Node& node) {
  if (!node.op.is<ops::Map>()) return {};
  const Term root(r.source, node.outputs[0]);
  if (!is_float(root.type())) return {};
  std::vector<Term> factors;
  collect_factors(root, 2, factors);
  for (const Term& x : factors) {
    const std::optional<Opcode> opcode = activation_of(root, x);
    if (!opcode) continue;
    if (x.value()) credit_pattern(r, node, {x.value()});
    const Value result = ops::apply(r.builder, *opcode, {x.emit(r)});
    return {ops::broadcast_to(r.builder, result, r.source.type(node.outputs[0]).shape)};
  }
  return {};
}

}  // namespace

Graph recognize_activations(const Graph& graph) { return rewrite(graph, recognize); }

}  // namespace camshaft::core::passes
