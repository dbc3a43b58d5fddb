// Layer norm, RMS norm and softmax, spelled out as reductions and elementwise maths.
#include <cmath>

#include "ops/make.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "passes/analysis/pattern.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

using Kind = ops::Reduce::Kind;

struct Reduction {
  Term x;
  Ints axes;

  bool operator==(const Reduction&) const = default;
};

/// x, less its mean if `op.center`, over the root of its mean square.
struct Normalised {
  Term x;
  ops::Norm op;
};

class Matcher {
 public:
  explicit Matcher(Rewriter& r) : r_(r) {}

  Value operator()(const Node& node) {
    const Term root(r_.source, node.outputs[0]);
    if (root.is(Opcode::sub)) return log_softmax(node, root);
    if (root.is(Opcode::div)) return quotient(node, root[0], root[1], as_root(root[1]));
    for (size_t i = 0; i < 2; ++i) {
      Value result;
      if (root.is(Opcode::mul)) result = product(node, root[i], root[1 - i]);
      if (root.is(Opcode::add)) result = distributed(node, root[i], root[1 - i]);
      if (result) return result;
    }
    return {};
  }

 private:
  std::optional<Reduction> as_reduction(const Term& term, Kind kind) const {
    const auto* reduce = term.made_by<ops::Reduce>();
    if (reduce == nullptr || reduce->kind != kind) return std::nullopt;
    return Reduction{term.input(0), reduce->axes};
  }

  std::optional<Reduction> as_mean(const Term& term) const {
    const std::optional<Scaled> scaled = as_scaled(term);
    if (!scaled) return as_reduction(term, Kind::mean);
    std::optional<Reduction> sum = as_reduction(scaled->term, Kind::sum);
    if (!sum) return std::nullopt;
    Dim count = 1;
    for (int64_t axis : sum->axes) count = count * shape(sum->x)[axis];
    const double tolerance = term.type() == DType::f64 ? 1e-15 : 2e-7;
    if (!count.is_static() || !(std::abs(scaled->factor * count.value() - 1) <= tolerance)) return std::nullopt;
    return sum;
  }

  static std::optional<Term> as_square(const Term& term) {
    if (term.is(Opcode::mul) && term[0] == term[1]) return term[0];
    if (term.is(Opcode::pow) && term[1].is(2.0)) return term[0];
    return std::nullopt;
  }

  static std::optional<Term> as_root(const Term& term) {
    if (term.is(Opcode::sqrt) || (term.is(Opcode::pow) && term[1].is(0.5))) return term[0];
    return std::nullopt;
  }

  static std::optional<Term> as_reciprocal(const Term& term) {
    return term.is(Opcode::div) && term[0].is(1.0) ? std::optional(term[1]) : std::nullopt;
  }

  static std::optional<Term> as_inverse_root(const Term& term) {
    if (term.is(Opcode::rsqrt) || (term.is(Opcode::pow) && term[1].is(-0.5))) return term[0];
    const std::optional<Term> divisor = as_reciprocal(term);
    return divisor ? as_root(*divisor) : std::nullopt;
  }

  /// Matches x - mean(x).
  std::optional<Reduction> as_centred(const Term& term) const {
    const std::optional<Reduction> mean = term.is(Opcode::sub) ? as_mean(term[1]) : std::nullopt;
    return mean && mean->x == term[0] ? mean : std::nullopt;
  }

  std::optional<Reduction> as_mean_square(const Term& term) const {
    const std::optional<Reduction> mean = as_mean(term);
    const std::optional<Term> base = mean ? as_square(mean->x) : std::nullopt;
    if (!base || !base->value() || shape(*base) != shape(mean->x)) return std::nullopt;
    return Reduction{*base, mean->axes};
  }

  /// Matches the mean square of x - mean(x), or mean(x * x) - mean(x) * mean(x).
  std::optional<Reduction> as_variance(Term term) const {
    if (term.is(Opcode::relu)) term = term[0];
    if (const std::optional<Reduction> square = as_mean_square(term)) {
      const std::optional<Reduction> centred = as_centred(square->x);
      return centred && centred->axes == square->axes ? centred : std::nullopt;
    }
    const std::optional<Term> mean = term.is(Opcode::sub) ? as_square(term[1]) : std::nullopt;
    const std::optional<Reduction> square = mean ? as_mean_square(term[0]) : std::nullopt;
    return square && square == as_mean(*mean) ? square : std::nullopt;
  }

  /// Splits off the epsilon under the root.
  static std::pair<Term, double> without_epsilon(const Term& term) {
    for (size_t i = 0; i < 2 && term.is(Opcode::add); ++i) {
      if (const auto epsilon = term[i].constant(); epsilon && *epsilon >= 0) return {term[1 - i], *epsilon};
    }
    return {term, 0};
  }

  /// Matches `numerator / sqrt(*radicand)`.
  std::optional<Normalised> as_norm(const Term& numerator, const std::optional<Term>& radicand) const {
    if (!radicand) return std::nullopt;
    const auto [spread, epsilon] = without_epsilon(*radicand);
    if (const auto variance = as_variance(spread); variance && variance == as_centred(numerator)) {
      return Normalised{variance->x, {variance->axes, epsilon, true}};
    }
    const std::optional<Reduction> square = as_mean_square(spread);
    if (!square || square->x != numerator) return std::nullopt;
    return Normalised{numerator, {square->axes, epsilon, false}};
  }

  /// Matches x - max(x). Without that step, the model's exponentials overflow where a softmax's would not.
  bool subtracts_maximum(const Term& term, const Ints& axes) const {
    return term.is(Opcode::sub) && as_reduction(term[1], Kind::max) == Reduction{term[0], axes};
  }

  Value softmax(const Node& node, const Term& exponent, const Term& total, bool log) {
    const std::optional<Reduction> sum = as_reduction(total, Kind::sum);
    if (!sum || !sum->x.is(Opcode::exp) || sum->x[0] != exponent) return {};
    if (!subtracts_maximum(exponent, sum->axes)) return {};
    const Term x = exponent[0];
    if (!x.value() || shape(x) != shape(sum->x)) return {};
    return emit(node, ops::Softmax{sum->axes, log}, x);
  }

  Value log_softmax(const Node& node, const Term& root) {
    return root[1].is(Opcode::log) ? softmax(node, root[0], root[1][0], true) : Value{};
  }

  Value quotient(const Node& node, const Term& numerator, const std::optional<Term>& divisor,
                 const std::optional<Term>& radicand) {
    if (const auto norm = as_norm(numerator, radicand)) return emit(node, norm->op, norm->x);
    return divisor && numerator.is(Opcode::exp) ? softmax(node, numerator[0], *divisor, false) : Value{};
  }

  /// `factor` may hold the scale too.
  Value product(const Node& node, const Term& x, const Term& factor) {
    if (const Value result = quotient(node, x, as_reciprocal(factor), as_inverse_root(factor))) return result;
    for (size_t i = 0; i < 2 && factor.is(Opcode::mul); ++i) {
      const auto norm = as_norm(x, as_inverse_root(factor[i]));
      if (norm) return then(Opcode::mul, emit(node, norm->op, norm->x), factor[1 - i]);
    }
    return {};
  }

  /// TensorFlow's x * k + (shift - mean * k), where k = rsqrt(variance + epsilon) * scale.
  Value distributed(const Node& node, const Term& scaled, const Term& offset) {
    if (!scaled.is(Opcode::mul) || !offset.is(Opcode::sub) || !offset[1].is(Opcode::mul)) return {};
    for (size_t choice = 0; choice < 8; ++choice) {
      const size_t i = choice & 1, j = choice >> 1 & 1, m = choice >> 2;
      const Term k = scaled[i];
      const std::optional<Term> radicand =
          k.is(Opcode::mul) && k == offset[1][j] ? as_inverse_root(k[m]) : std::nullopt;
      if (!radicand) continue;
      const auto [spread, epsilon] = without_epsilon(*radicand);
      const std::optional<Reduction> variance = as_variance(spread);
      if (!variance || variance->x != scaled[1 - i] || variance != as_mean(offset[1][1 - j])) continue;
      const Value norm = emit(node, ops::Norm{variance->axes, epsilon, true}, variance->x);
      return then(Opcode::add, then(Opcode::mul, norm, k[1 - m]), offset[0]);
    }
    return {};
  }

  const Shape& shape(const Term& term) const { return r_.source.type(term.value()).shape; }

  Value emit(const Node& node, const Op& op, const Term& x) {
    credit_pattern(r_, node, {x.value()});
    return r_.builder.add1(op, {r_[x.value()]});
  }

  Value then(Opcode opcode, Value x, const Term& y) { return ops::apply(r_.builder, opcode, {x, y.emit(r_)}); }

  Rewriter& r_;
};

}  // namespace

Graph recognize_norms(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, const Node& node) -> Values {
    if (!node.op.is<ops::Map>() || !is_float(r.source.type(node.outputs[0]).dtype)) return {};
    const Value result = Matcher(r)(node);
    if (!result) return {};
    return {ops::broadcast_to(r.builder, result, r.source.type(node.outputs[0]).shape)};
  });
}

}  // namespace camshaft::core::passes
