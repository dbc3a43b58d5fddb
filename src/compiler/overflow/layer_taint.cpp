#include "compiler/overflow/layer_taint.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/flex_attention.h"

namespace camshaft::core {
namespace {

/// Whether the result is finite only where the arguments that it uses are.
bool keeps_infinities(const Instruction& instruction) {
  constexpr std::array kOpcodes = {Opcode::add, Opcode::sub,  Opcode::mul,   Opcode::neg,
                                   Opcode::abs, Opcode::cast, Opcode::select};
  return is_float(instruction.type) && std::ranges::count(kOpcodes, instruction.opcode) > 0;
}

/// Of an instruction that is no `load` or `acc`, given the two kinds of bounds of those before it.
ValueFacts facts_of(const Instruction& instruction, std::span<const Bounds> bounds, std::span<const Bounds> finite) {
  ValueFacts facts{bounds_of(instruction, bounds)};
  if (keeps_infinities(instruction)) facts.finite = bounds_of(instruction, finite);
  if (instruction.opcode == Opcode::constant && std::isinf(instruction.real)) facts.finite = {};
  return facts;
}

}  // namespace

LayerTaint::LayerTaint(const Problem& problem, std::vector<ValueFacts> inputs, const Gain* gain,
                       const LayerTraits& traits)
    : problem_(problem),
      inputs_(std::move(inputs)),
      gain_(gain),
      traits_(traits),
      prologue_{problem.prologue},
      epilogue_{problem.epilogue} {
  is_singular_ = gain != nullptr && !std::isfinite(gain->most);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    // Softmax takes in a mask's infinities.
    const bool is_mask = ops::attention_of(problem.op) != nullptr && i < problem.anchor_inputs;
    if (problem.inputs[i].constant && !is_mask && std::isinf(inputs_[i].bounds.magnitude())) is_singular_ = true;
  }
  if (problem.op) {
    std::vector<Bounds> operands;
    for (size_t i = 0; i < problem.anchor_inputs; ++i) operands.push_back(inputs_[i].bounds);
    analyse(prologue_, {}, false);
    if (!problem.prologue.empty()) operands[0] = prologue_.facts.back().bounds;
    result_ = {bounds_of(problem, operands, gain)};
  }
  analyse(epilogue_, result_, traits.rounds_sums);
  if (!problem.epilogue.empty()) result_ = epilogue_.facts.back();
  if (traits.rounds_result) store_overflow_ = round(result_, problem.outputs[0].dtype);
}

Taint LayerTaint::round(ValueFacts& facts, DType dtype) {
  const Taint overflow = overflow_of(facts.finite, dtype);
  if (overflow != 0) overflows_ = dtype;
  if (is_narrow_float(dtype)) facts = {facts.bounds.clamped(largest(dtype)), facts.finite.clamped(largest(dtype))};
  return overflow;
}

void LayerTaint::analyse(Maths& maths, const ValueFacts& accumulator, bool rounds_accumulator) {
  std::vector<Bounds> bounds;
  std::vector<Bounds> finite;
  for (const Instruction& instruction : maths.expr.code()) {
    ValueFacts facts = accumulator;
    if (instruction.opcode == Opcode::load) {
      facts = inputs_[instruction.integer];
    } else if (instruction.opcode != Opcode::acc) {
      facts = facts_of(instruction, bounds, finite);
      is_singular_ = is_singular_ || core::is_singular(instruction, bounds);
    }
    // A cast that ends the epilogue is the store.
    const bool is_store = &maths == &epilogue_ && &instruction == &maths.expr.code().back();
    const bool rounds = instruction.opcode == Opcode::cast || (instruction.opcode == Opcode::acc && rounds_accumulator);
    maths.overflows.push_back(rounds && !is_store ? round(facts, instruction.type) : 0);
    maths.facts.push_back(facts);
    bounds.push_back(facts.bounds);
    finite.push_back(facts.finite);
  }
}

Taint LayerTaint::follow(const Maths& maths, const Seed& seed, Taint state) {
  std::vector<Taint> states;
  for (const Instruction& instruction : maths.expr.code()) {
    const bool is_leaf = instruction.opcode == Opcode::load || instruction.opcode == Opcode::acc;
    if (seed(static_cast<Reg>(states.size()), instruction)) {
      states.push_back(state);
    } else {
      states.push_back(is_leaf ? taint::kRight : taint_of(instruction, states, maths.facts));
    }
  }
  return states.empty() ? state : states.back();
}

Taint LayerTaint::from_anchor_input(size_t input, Taint states) const {
  const Taint sums = taint::over(states, [&](Taint state) { return taint_of(problem_, input, state, gain_); });
  const Seed accumulator = [](Reg, const Instruction& instruction) { return instruction.opcode == Opcode::acc; };
  return taint::over(sums, [&](Taint state) { return follow(epilogue_, accumulator, state); });
}

Taint LayerTaint::settled(Taint states) const {
  if (!is_singular_ || (states & taint::kVisible) == 0) return states;
  if (traits_.hides_among_own_infinities) return taint::kHidden;
  return states | taint::kPlus | taint::kMinus | taint::kNan;
}

Taint LayerTaint::from_within() const {
  Taint states = 0;
  for (const Maths* maths : {&prologue_, &epilogue_}) {
    for (Reg cast = 0; cast < std::ssize(maths->overflows); ++cast) {
      const Seed seed = [&](Reg reg, const Instruction&) { return reg == cast; };
      const Taint left = taint::over(maths->overflows[cast], [&](Taint state) { return follow(*maths, seed, state); });
      states |= maths == &prologue_ ? from_anchor_input(0, left) : left;
    }
  }
  return settled(states);
}

Taint LayerTaint::from_input(size_t input, Taint state) const {
  const auto operand = static_cast<int64_t>(input);
  const Seed load = [&](Reg, const Instruction& instruction) {
    return instruction.opcode == Opcode::load && instruction.integer == operand;
  };
  Taint states = 0;
  if (problem_.prologue.loads(operand)) states |= from_anchor_input(0, follow(prologue_, load, state));
  const bool is_read_by_op = input < problem_.anchor_inputs && (input > 0 || problem_.prologue.empty());
  if (is_read_by_op) states |= from_anchor_input(input, state);
  if (problem_.epilogue.loads(operand)) states |= follow(epilogue_, load, state);
  return settled(states);
}

}  // namespace camshaft::core
