#include "backends/cpu/expr/program.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/cpu/expr/register_chain.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kRegisterFileBytes = 16384, kLargestBlock = 1024;

/// Whether the result may lie outside the range of a narrow integer type.
bool may_overflow(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kOverflowing = {add, sub, mul, div, pow, neg, abs, bit_not, shift_left};
  return std::find(kOverflowing.begin(), kOverflowing.end(), opcode) != kOverflowing.end();
}

}  // namespace

/// Compiles in two passes: it emits steps that refer to each other by number, and then allocates their registers.
class ProgramCompiler {
 public:
  ProgramCompiler(Program& program, const Expr& expr) : program_(program), expr_(expr), values_(expr.code().size()) {}

  void compile(DType result) {
    const std::vector<std::optional<RegisterChain>> found = find_register_chains(expr_);
    // Leaves are emitted at their first use, which keeps few registers alive.
    for (Reg reg = 0; reg <= expr_.result(); ++reg) {
      if (const std::optional<RegisterChain>& chain = found[reg]) {
        const DType type = reg == expr_.result() && is_float(result) && is_register_chain_storage(result)
                               ? result
                               : carrier(expr_[reg].type);
        if (!chain->members.empty()) values_[reg] = emit(*chain, type);
      } else if (info(expr_[reg].opcode).arity > 0) {
        values_[reg] = emit(expr_[reg]);
      }
    }
    const Held last = converted(value(expr_.result()), result);
    program_.steps_.resize(last.step + 1);
    program_.streams_ = std::none_of(program_.steps_.begin(), program_.steps_.end() - 1,
                                     [](const Step& step) { return step.kind == Step::Kind::compute; });
    allocate_registers();
  }

 private:
  using Step = Program::Step;
  /// The step that makes a value, and the type that it has there: its own or its carrier.
  struct Held {
    int32_t step = -1;
    DType type = DType::f32;
  };

  /// The result has `type`, unless the register chain ends in a cast.
  Held emit(const RegisterChain& chain, DType type) {
    using Kind = Action::Kind;
    std::vector<Action> actions = {{.kind = Kind::load, .operand = 0}};
    actions.insert(actions.end(), chain.actions.begin(), chain.actions.end());
    std::vector<Held> inputs(chain.operands.size());
    for (Action& action : actions) {
      if (action.operand < 0) continue;
      const Reg reg = chain.operands[action.operand];
      const bool converts = action.kind == Kind::load || action.kind == Kind::add_scaled;
      Held& input = inputs[action.operand];
      input = converts && is_register_chain_storage(value(reg).type) ? value(reg) : carried(reg);
      if (input.type != expr_[reg].type && is_integer(input.type)) input = converted(input, DType::f32);
      action.type = input.type;
    }
    Action store{.kind = Kind::store, .type = type};
    if (expr_[chain.members[0]].type != DType::f32 && expr_[chain.members[0]].opcode == Opcode::cast) {
      store.type = actions.back().type;
      actions.pop_back();
      store.rounds = is_integer(store.type) && actions.back().kind == Kind::round;
      if (store.rounds) actions.pop_back();
    }
    actions.push_back(store);
    return add({.loop = program_.simd_->elementwise.register_chain, .actions = actions}, store.type, inputs);
  }

  Held add(Step step, DType type, const std::vector<Held>& inputs = {}) {
    const auto slot = [](Held held) { return Program::Slot{held.step, static_cast<int32_t>(size_of(held.type))}; };
    const Held held{static_cast<int32_t>(program_.steps_.size()), type};
    step.out = slot(held);
    for (const Held input : inputs) step.in[step.arity++] = slot(input);
    program_.steps_.push_back(std::move(step));
    return held;
  }

  Held converted(Held held, DType to) {
    if (held.type == to) return held;
    return add({.from = held.type, .to = to, .loop = conversion_loop(*program_.simd_, held.type, to)}, to, {held});
  }

  Held value(Reg reg) {
    if (values_[reg].step < 0) values_[reg] = emit(expr_[reg]);
    return values_[reg];
  }
  Held carried(Reg reg) {
    values_[reg] = converted(value(reg), carrier(expr_[reg].type));
    return values_[reg];
  }

  Held fetch(int64_t operand, DType type) {
    program_.sources_.push_back(operand);
    return add({.kind = Step::Kind::fetch, .item = static_cast<int32_t>(program_.sources_.size() - 1)}, type);
  }

  Held constant(const Instruction& instruction) {
    Program::Splat& splat = program_.constants_.emplace_back();
    with_carrier(instruction.type, [&]<class T>(T) {
      std::array<T, sizeof(splat) / sizeof(T)> lanes;
      lanes.fill(is_float(instruction.type) ? static_cast<T>(instruction.real) : static_cast<T>(instruction.integer));
      std::memcpy(&splat, &lanes, sizeof(splat));
    });
    const auto item = static_cast<int32_t>(program_.constants_.size() - 1);
    return add({.kind = Step::Kind::constant, .item = item}, carrier(instruction.type));
  }

  Held apply(Opcode opcode, DType argument_type, DType type, const std::vector<Held>& inputs) {
    const Held held = add({.loop = arithmetic_loop(*program_.simd_, opcode, argument_type)}, carrier(type), inputs);
    return is_integer(type) && may_overflow(opcode) ? converted(held, type) : held;
  }

  Held power(const Instruction& instruction) {
    const DType type = instruction.type;
    const Instruction& exponent = expr_[instruction.args[1]];
    const Held base = carried(instruction.args[0]);
    if (is_float(type) && exponent.opcode == Opcode::constant && (exponent.real == 2 || exponent.real == 3)) {
      const Held square = apply(Opcode::mul, type, type, {base, base});
      return exponent.real == 2 ? square : apply(Opcode::mul, type, type, {square, base});
    }
    return apply(Opcode::pow, type, type, {base, carried(instruction.args[1])});
  }

  Held emit(const Instruction& instruction) {
    const DType type = instruction.type;
    const auto [a, b, c] = instruction.args;
    switch (instruction.opcode) {
      case Opcode::load:
        return fetch(instruction.integer, type);
      case Opcode::acc: {
        const Held held = fetch(Program::kAcc, carrier(type));
        return is_integer(type) ? converted(held, type) : held;
      }
      case Opcode::constant:
        return constant(instruction);
      case Opcode::cast: {
        if (expr_[a].type == type && !is_float(type)) return value(a);
        const bool is_direct = program_.simd_->elementwise.for_conversion(value(a).type, type) != nullptr;
        return converted(is_direct ? value(a) : carried(a), type);
      }
      case Opcode::select:
        return apply(Opcode::select, type, type, {carried(a), carried(b), carried(c)});
      case Opcode::pow:
        return power(instruction);
      default:
        if (info(instruction.opcode).arity == 1) return apply(instruction.opcode, expr_[a].type, type, {carried(a)});
        return apply(instruction.opcode, expr_[a].type, type, {carried(a), carried(b)});
    }
  }

  void allocate_registers() {
    std::vector<Step>& steps = program_.steps_;
    std::vector<size_t> last_use(steps.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      for (int32_t k = 0; k < steps[i].arity; ++k) last_use[steps[i].in[k].index] = i;
    }
    std::vector<int32_t> free;
    int64_t widest = 4;
    for (size_t i = 0; i < steps.size(); ++i) {
      Step& step = steps[i];
      if (free.empty()) free.push_back(static_cast<int32_t>(program_.registers_++));
      step.out.index = free.back();
      free.pop_back();
      widest = std::max<int64_t>(widest, step.out.width);
      for (int32_t k = 0; k < step.arity; ++k) {
        const int32_t producer = step.in[k].index;
        step.in[k].index = steps[producer].out.index;
        if (last_use[producer] != i) continue;
        free.push_back(step.in[k].index);
        last_use[producer] = 0;
      }
    }
    const int64_t room = kRegisterFileBytes / (widest * static_cast<int64_t>(program_.registers_));
    program_.block_size_ = std::min(kLargestBlock, room / kMaxLanes * kMaxLanes);
    program_.register_bytes_ = program_.block_size_ * widest;
  }

  Program& program_;
  const Expr& expr_;
  std::vector<Held> values_;
};

Program::Program(const Simd& simd, const Expr& expr, DType result) : simd_(&simd) {
  ProgramCompiler(*this, expr).compile(result);
}

bool Program::fits(const Simd& simd, const Expr& expr) {
  if (expr.code().size() < kMaxRegisters / 4) return true;
  const Program program(simd, expr, expr.type());
  return program.sources_.size() <= kMaxSources && program.registers_ < kMaxRegisters;
}

Block Program::fetch(Strided source, Block spare, int64_t width, int64_t rows, int64_t columns) const {
  if (source.column_stride == 1 || columns == 1) return {source.data, source.row_stride * width};
  if (source.column_stride == 0 && columns >= kMaxLanes) {
    const bool one_value = source.row_stride == 0;
    copy_block(*simd_, width, one_value ? 1 : rows, kMaxLanes, source, {spare.data, kMaxLanes, 1});
    return {spare.data, one_value ? 0 : kMaxLanes * width, 0};
  }
  copy_block(*simd_, width, rows, columns, source, {spare.data, columns, 1});
  return spare;
}

void Program::compute(const Step& step, const Block* blocks, int64_t rows, int64_t columns) {
  const Block& out = blocks[step.out.index];
  std::array<Block, kMaxLoopInputs> inputs;
  bool gapless = out.pitch == columns * step.out.width;
  for (int32_t k = 0; k < step.arity; ++k) {
    const Block& in = blocks[step.in[k].index];
    inputs[k] = in;
    gapless &= in.mask != 0 ? in.pitch == columns * step.in[k].width : in.pitch == 0;
  }
  if (gapless) {
    columns *= rows;
    rows = 1;
  }
  step.loop({out, inputs.data(), rows, columns, step.from, step.to, step.actions.data()});
}

void Program::run(const Strided* sources, Strided result, int64_t rows, int64_t columns) const {
  const int64_t width = result_width();
  if (is_copy()) return copy_block(*simd_, width, rows, columns, sources[0], result);

  alignas(64) std::byte registers[kRegisterFileBytes];
  alignas(Block) std::byte uninitialised[sizeof(Block) * kMaxRegisters];
  auto* blocks = reinterpret_cast<Block*>(uninitialised);
  for (const Step& step : steps_) {
    Block& out = blocks[step.out.index];
    out = {registers + step.out.index * register_bytes_, columns * step.out.width};
    if (step.kind == Step::Kind::fetch) {
      out = fetch(sources[step.item], out, step.out.width, rows, columns);
    } else if (step.kind == Step::Kind::constant) {
      out = {reinterpret_cast<std::byte*>(const_cast<Splat*>(&constants_[step.item])), 0, 0};
    } else if (&step == &steps_.back() && result.column_stride == 1) {
      out = {result.data, result.row_stride * width};
      return compute(step, blocks, rows, columns);
    } else {
      compute(step, blocks, rows, columns);
    }
  }
  const Block& last = blocks[steps_.back().out.index];
  copy_block(*simd_, width, rows, columns, {last.data, last.pitch / width, last.mask != 0 ? 1 : 0}, result);
}

}  // namespace camshaft::core::cpu
