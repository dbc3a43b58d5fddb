#include "compiler/overflow/taint.h"

#include "ops/conv.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantize_rows.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "passes/analysis/walk.h"

namespace camshaft::core {
namespace {

using namespace taint;

constexpr Taint kFinite = kRight | kHidden;
constexpr Taint kAnyInfinity = kPlus | kMinus | kNan;

// A huge value stays so when this little is added to it or taken off it, and then still lies beyond a small threshold.
constexpr double kSmallAddend = 4096, kLeastFactor = 1.0 / 16, kSmallThreshold = 256;

bool is(Taint state, Taint set) { return (state & set) != 0; }

/// The same infinity, standing for any value.
Taint unfaithful(Taint state) { return state == kHugePlus ? kPlus : state == kHugeMinus ? kMinus : state; }

Taint negated(Taint state) {
  if (is(state, kHuge)) return state ^ kHuge;
  return state == kPlus ? kMinus : is(state, kNegative) ? kPlus : state;
}

/// Where an infinity gives way to a finite value, as -infinity does in a ReLU.
Taint absorbed(Taint state) { return is(state, kHuge) ? kRight : state == kPairedMinus ? 0 : kHidden; }

/// One argument of an instruction, in one state.
struct Argument {
  Taint state;
  ValueFacts facts;

  bool is_within(double limit) const { return state == kRight && facts.bounds.magnitude() <= limit; }
  Argument operator-() const { return {negated(state), {{-facts.bounds.high, -facts.bounds.low}}}; }
};

// In these, `x` is an infinity, and `y` is no NaN.

Taint sum_of(const Argument& x, const Argument& y) {
  if (!is(y.state, kFinite)) return is(x.state, kPositive) == is(y.state, kPositive) ? x.state | y.state : kNan;
  if (y.is_within(kSmallAddend)) return x.state;
  return unfaithful(x.state);
}

Taint product_of(const Argument& x, const Argument& y) {
  const Bounds& factor = y.facts.bounds;
  if (!is(y.state, kFinite)) return is(x.state, kPositive) == is(y.state, kPositive) ? kPlus : kMinus;
  if (factor.high < 0) return product_of(-x, -y);
  if (factor.low < 0) return kAnyInfinity;
  if (y.state == kRight && factor.low >= kLeastFactor) return x.state;
  return unfaithful(x.state) | (factor.low == 0 ? kNan : 0);
}

Taint maximum_of(const Argument& x, const Argument& y) {
  if (is(x.state, kPositive)) return x.state;
  if (!is(y.state, kFinite)) return is(y.state, kPositive) ? y.state : x.state | y.state;
  const bool is_clear = y.state == kRight && y.facts.bounds.low >= -kSmallThreshold;
  return is_clear || x.state == kPairedMinus ? absorbed(x.state) : kHidden;
}

Taint binary(Opcode opcode, const Argument& a, const Argument& b) {
  if (is(a.state, kFinite) && is(b.state, kFinite)) return std::max(a.state, b.state);
  const Argument& x = is(a.state, kFinite) ? b : a;
  const Argument& y = is(a.state, kFinite) ? a : b;
  if (info(opcode).rule == OpcodeInfo::Rule::compare) {
    return is(x.state, kHuge) && y.is_within(kSmallThreshold) ? kRight : kHidden;
  }
  if (opcode == Opcode::pow) {
    const bool passes = &x == &a && y.state == kRight && y.facts.bounds.low > 0;
    return !passes ? kHidden : is(x.state, kNegative) ? kAnyInfinity : unfaithful(x.state);
  }
  if (a.state == kNan || b.state == kNan) return kNan;
  switch (opcode) {
    case Opcode::add:
      return sum_of(x, y);
    case Opcode::sub:
      return binary(Opcode::add, a, -b);
    case Opcode::mul:
      return product_of(x, y);
    case Opcode::div: {
      if (!is(b.state, kFinite)) return is(a.state, kFinite) ? kHidden : kNan;
      const Bounds& divisor = b.facts.bounds;
      return divisor.low > 0 ? product_of(a, {b.state, {{1 / divisor.high, 1 / divisor.low}}}) : kAnyInfinity;
    }
    case Opcode::max:
      return maximum_of(x, y);
    case Opcode::min:
      return over(maximum_of(-x, -y), negated);
    default:
      return kHidden;
  }
}

Taint unary(const Instruction& instruction, Taint x) {
  if (is(x, kFinite)) return x;
  if (!is_float(instruction.type) || size_of(instruction.type) == 1) {
    // A cast to 8 bits saturates.
    const bool saturates = instruction.opcode == Opcode::cast && size_of(instruction.type) == 1;
    return saturates && is(x, kHuge) ? kRight : kHidden;
  }
  if (instruction.opcode == Opcode::sign) return is(x, kHuge) ? kRight : kHidden;
  if (x == kNan) return kNan;
  switch (instruction.opcode) {
    case Opcode::cast:
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round:
      return x;
    case Opcode::neg:
      return negated(x);
    case Opcode::abs:
      return is(x, kNegative) ? negated(x) : x;
    case Opcode::relu:
    case Opcode::softplus:
    case Opcode::exp:
      return is(x, kPositive) ? x : absorbed(x);
    case Opcode::gelu:
    case Opcode::gelu_tanh:
    case Opcode::silu:
      return is(x, kPositive) ? x : absorbed(x) | kNan;
    case Opcode::sigmoid:
    case Opcode::tanh:
    case Opcode::erf:
    case Opcode::atan:
      return is(x, kHuge) ? kRight : kHidden;
    case Opcode::rsqrt:
      return kHidden;
    default:
      return kAnyInfinity;
  }
}

Taint largest_of_many(Taint state) { return is(state, kNegative) ? absorbed(state) | state : state; }

Taint softmax_of(Taint state) { return is(state, kNegative) ? absorbed(state) | kNan : kNan; }

Taint attention_of(const ops::Attention& attention, size_t input, Taint state) {
  enum Input : uint8_t { kQueries, kKeys, kValues };
  if (state == kNan) return kNan;
  if (input == kQueries && attention.softcap > 0) return kHidden;
  // A key's scores may all be -infinity, and so may all of a query's.
  if (input == kKeys || (input == kQueries && attention.zero_masked_rows)) return kHidden;
  if (input == kQueries) return kNan;
  return input == kValues ? unfaithful(state) | kNan : softmax_of(state);
}

}  // namespace

Taint overflow_of(const Bounds& bounds, DType dtype) {
  if (dtype != DType::f16 && dtype != DType::bf16) return 0;
  return (bounds.high > largest(dtype) ? kHugePlus : 0) | (bounds.low < -largest(dtype) ? kHugeMinus : 0);
}

Taint taint_of(const Instruction& instruction, std::span<const Taint> states, std::span<const ValueFacts> facts) {
  const auto [first, second, third] = instruction.args;
  const std::array<Reg, 3>& args = instruction.args;
  if (instruction.opcode == Opcode::constant) return kRight;
  if (instruction.opcode == Opcode::select) {
    const Taint chosen = states[second] | states[third];
    if (is(states[first], kHidden) && is(chosen, kRight)) return (chosen & ~kRight) | kHidden;
    return chosen;
  }
  return over(states[first], [&](Taint a) {
    if (args[1] < 0) return unary(instruction, a);
    return over(states[args[1]], [&](Taint b) {
      return binary(instruction.opcode, {a, facts[args[0]]}, {b, facts[args[1]]});
    });
  });
}

Taint taint_of(const Problem& problem, size_t input, Taint state, const Gain* gain) {
  if (is(state, kFinite)) return state;
  const Op& op = problem.op;
  if (passes::is_product(problem.op)) {
    if (state == kNan) return kNan;
    return kPlus | kNan | (gain != nullptr && gain->has_both_signs ? kPairedMinus : kMinus);
  }
  if (const auto* attention = op.as<ops::Attention>()) return attention_of(*attention, input, state);
  if (const auto* flex = op.as<ops::FlexAttention>())
    return input < 3 ? attention_of(flex->core, input, state) : kHidden;
  if (op.is<ops::Rotary>()) return state == kNan ? kNan : kAnyInfinity;
  if (op.is<ops::Norm>() || op.is<ops::QuantizeRows>()) return kNan;
  if (const auto* softmax = op.as<ops::Softmax>()) {
    return softmax->log && is(state, kNegative) ? state | kNan : softmax_of(state);
  }
  if (const auto* pool = op.as<ops::Pool>()) {
    return pool->kind == ops::Pool::Kind::max ? largest_of_many(state) : unfaithful(state) | kNan;
  }
  if (const auto* reduce = op.as<ops::Reduce>()) {
    if (reduce->kind == ops::Reduce::Kind::max) return largest_of_many(state);
    if (reduce->kind == ops::Reduce::Kind::min) return over(largest_of_many(negated(state)), negated);
    return reduce->kind == ops::Reduce::Kind::product ? kAnyInfinity : unfaithful(state) | kNan;
  }
  if (op.is<ops::Cumulative>()) return kAnyInfinity;
  // State outlasts the run, and is too large to scan whole.
  if (problem.in_place) return kHidden;
  const auto* scatter = op.as<ops::Scatter>();
  const bool moves = op.is<ops::Gather>() || (scatter != nullptr && scatter->combine == ops::Scatter::Combine::replace);
  // The element may be left out, and so may the one that it is paired with.
  if (moves) return kRight | (state == kPairedMinus ? kMinus : state);
  return kHidden;
}

}  // namespace camshaft::core
