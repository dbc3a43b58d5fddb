#include "passes/quantization/requantization.h"

#include <algorithm>
#include <cmath>
#include <valarray>

#include "ops/make.h"
#include "ops/pointwise.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/fusion/splice.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core::passes {
namespace {

using Channels = std::valarray<double>;

bool all_equal(const Channels& values, double number) { return values.min() == number && values.max() == number; }

/// Rewrites an expression with each of its FP32 sums as terms, each with a factor by channel, and then a shift.
class Folder {
 public:
  /// The last of `sources` is the `acc` of `maths`.
  Folder(Rewriter& r, const Expr& maths, const Values& sources, const Shape& shape)
      : r_(r), from_(maths), sources_(sources), operands_(r[sources]), shape_(shape) {
    for (const Instruction& step : from_.code()) {
      bool is_from_sums = step.opcode == Opcode::acc;
      for (int k = 0; k < info(step.opcode).arity; ++k) {
        ++reads_[step.args[k]];
        is_from_sums = is_from_sums || holds_sums_[step.args[k]];
      }
      holds_sums_.push_back(is_from_sums);
    }
  }

  /// Nothing if a constant would leave FP32's range.
  Value fold() {
    to_.finish(copy(from_.result()));
    return is_in_range_ ? emit_map(r_.builder, to_, operands_, shape_.size()) : Value{};
  }

 private:
  struct Sum {
    std::vector<std::pair<Reg, Channels>> terms;
    Channels shift;
  };

  Channels all(double value) const { return Channels(value, static_cast<size_t>(shape_.back().value())); }

  std::optional<Channels> constant(Reg reg) const {
    const Instruction& step = from_[reg];
    if (step.type != DType::f32) return std::nullopt;
    if (step.opcode == Opcode::constant) return all(step.real);
    if (step.opcode != Opcode::load) return std::nullopt;
    const Value source = sources_[step.integer];
    const Shape& shape = r_.source.type(source).shape;
    if (element_count(shape) != shape.back() || !is_weight(r_.source, source)) return std::nullopt;
    const std::vector<double> values = to_doubles(weight_of(r_.source, source));
    return values.size() == 1 ? all(values[0]) : Channels(values.data(), values.size());
  }

  Reg emit(const Channels& values) {
    const auto fits = [](double x) { return x == 0 || (std::abs(x) > 1e-36 && std::abs(x) < 1e36); };
    is_in_range_ = is_in_range_ && std::all_of(std::begin(values), std::end(values), fits);
    if (all_equal(values, values[0])) return to_.constant(DType::f32, values[0]);
    Ints shape(shape_.size(), 1);
    shape.back() = std::ssize(values);
    operands_.push_back(r_.builder.constant(tensor_of_doubles(DType::f32, shape, {&values[0], values.size()})));
    return to_.load(std::ssize(operands_) - 1, DType::f32);
  }

  /// Adds `factor` times `reg` to `sum`.
  void expand(Reg reg, const Channels& factor, Sum& sum, bool is_whole = false) {
    const Instruction& step = from_[reg];
    const Reg left = step.args[0], right = step.args[1];
    if (const std::optional<Channels> known = constant(reg)) {
      sum.shift += factor * *known;
      // Adding so much rounds away fractions, which some models rely on when they subtract it again.
      is_in_range_ = is_in_range_ && std::abs(*known).max() < 0x1p20;
    } else if (!is_whole && reads_[reg] > 1) {
      sum.terms.emplace_back(reg, factor);
    } else if (step.opcode == Opcode::add || step.opcode == Opcode::sub) {
      expand(left, factor, sum);
      expand(right, step.opcode == Opcode::add ? factor : Channels(-factor), sum);
    } else if (step.opcode == Opcode::mul && constant(right)) {
      expand(left, factor * constant(right).value(), sum);
    } else if (step.opcode == Opcode::mul && constant(left)) {
      expand(right, factor * constant(left).value(), sum);
    } else if (step.opcode == Opcode::div && constant(right)) {
      expand(left, factor / constant(right).value(), sum);
    } else {
      sum.terms.emplace_back(reg, factor);
    }
  }

  /// `factor` times a term. A clamp, or a product of two tensors, hands a positive factor on to its argument.
  Reg term(Reg reg, const Channels& factor, bool is_whole) {
    const Instruction& step = from_[reg];
    if (all_equal(factor, 1)) return is_whole ? copy_instruction(reg) : copy(reg);
    const bool is_own = is_whole || reads_[reg] == 1;
    if (is_own && step.opcode == Opcode::relu && factor.min() > 0)
      return to_.apply(Opcode::relu, sum(step.args[0], factor));
    const bool clamps = step.opcode == Opcode::min || step.opcode == Opcode::max;
    if (const auto bound = is_own && clamps && factor.min() > 0 ? constant(step.args[1]) : std::nullopt) {
      const Channels scaled = *bound * factor;
      if (all_equal(scaled, scaled[0])) return to_.apply(step.opcode, sum(step.args[0], factor), emit(scaled));
    }
    if (is_own && step.opcode == Opcode::mul && takes_factor(step.args[0]))
      return to_.apply(Opcode::mul, sum(step.args[0], factor), copy(step.args[1]));
    return to_.apply(Opcode::mul, is_whole ? copy_instruction(reg) : copy(reg), emit(factor));
  }

  bool takes_factor(Reg reg) const {
    return reads_.at(reg) == 1 && from_[reg].opcode == Opcode::mul && constant(from_[reg].args[1]);
  }

  /// `factor` times `reg`. Where it `is_whole`, this is the one place that computes `reg`.
  Reg sum(Reg reg, const Channels& factor, bool is_whole = false) {
    Sum parts{{}, all(0)};
    expand(reg, factor, parts, is_whole);
    if (parts.terms.empty()) return emit(parts.shift);
    // The product comes first and then the shift, which is the order that kernels do in registers.
    std::stable_partition(parts.terms.begin(), parts.terms.end(),
                          [&](const auto& each) { return holds_sums(each.first); });
    Reg total = -1;
    for (const auto& [each, own_factor] : parts.terms) {
      const Reg value = term(each, own_factor, is_whole && each == reg);
      if (total >= 0) {
        total = to_.apply(Opcode::add, total, value);
      } else {
        total = all_equal(parts.shift, 0) ? value : to_.apply(Opcode::add, value, emit(parts.shift));
      }
    }
    return total;
  }

  bool holds_sums(Reg reg) const { return holds_sums_[reg]; }

  Reg copy_instruction(Reg reg) {
    Instruction step = from_[reg];
    if (step.opcode == Opcode::acc) return to_.load(std::ssize(sources_) - 1, step.type);
    for (int k = 0; k < info(step.opcode).arity; ++k) step.args[k] = copy(step.args[k]);
    return to_.add(step);
  }

  Reg copy(Reg reg) {
    if (const auto known = copies_.find(reg); known != copies_.end()) return known->second;
    const bool is_real = from_[reg].type == DType::f32 && info(from_[reg].opcode).arity > 0;
    const Reg result = is_real && holds_sums(reg) ? sum(reg, all(1), true) : copy_instruction(reg);
    return copies_[reg] = result;
  }

  Rewriter& r_;
  const Expr& from_;
  const Values& sources_;
  Values operands_;
  const Shape& shape_;
  Expr to_;
  std::map<Reg, int> reads_;
  std::vector<bool> holds_sums_;
  std::map<Reg, Reg> copies_;
  bool is_in_range_ = true;
};

/// As a model's own QuantizeLinear does.
bool rounds_a_quotient(const Expr& expr) {
  return std::ranges::any_of(expr.code(), [&](const Instruction& step) {
    return step.opcode == Opcode::round && expr[step.args[0]].opcode == Opcode::div;
  });
}

class FoldRequantization {
 public:
  explicit FoldRequantization(Rewriter& r) : r_(r), groups_(r.source, r.uses) {}

  Values operator()(const Node& node) {
    if (!node.op.is<ops::Map>() || !groups_.is_stored(node.outputs[0])) return {};
    const Value anchor = groups_.anchor(node.outputs[0]);
    const Shape& shape = r_.source.type(node.outputs[0]).shape;
    if (!anchor || !is_gemm(r_.source.producer(anchor)->op) || !shape.back().is_static() || shape.back() == 0)
      return {};
    const Splice group(r_.source, groups_, node.outputs[0]);
    Values sources = group.operands();
    const Expr maths = group.loading(sources, 0);
    if (!is_quantized(r_.source, anchor) && !rounds_a_quotient(maths)) return {};
    sources.push_back(anchor);
    Origin origin;
    group.credit(origin);
    r_.builder.set_origin(origin);
    const Value result = Folder(r_, maths, sources, shape).fold();
    return result && r_.builder.shape(result) == shape ? Values{result} : Values{};
  }

 private:
  Rewriter& r_;
  Groups groups_;
};

}  // namespace

bool has_eight_bit_product(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes(), [&](const Node& node) { return is_gemm(node.op) && is_quantized(graph, node.outputs[0]); });
}

Graph fold_requantization(const Graph& graph) { return rewrite_with<FoldRequantization>(graph); }

}  // namespace camshaft::core::passes
