#include "backends/cpu/parts/epilogue.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/parts/operands.h"
#include "ops/conv.h"

namespace camshaft::core::cpu {
namespace {

/// The one instruction that reads `reg`, once, or -1.
Reg sole_reader(const Expr& expr, Reg reg) {
  Reg reader = -1;
  for (Reg i = reg + 1; i <= expr.result(); ++i) {
    const auto reads = std::count(expr[i].args.begin(), expr[i].args.end(), reg);
    if (reads > 1 || (reads == 1 && reader >= 0)) return -1;
    if (reads == 1) reader = i;
  }
  return reader;
}

/// `expr` with `reg` as its `acc`.
Expr from(const Expr& expr, Reg reg) {
  Expr rest;
  std::vector<Reg> moved;
  for (Instruction instruction : expr.code()) {
    for (Reg& argument : instruction.args) argument = argument >= 0 ? moved[argument] : argument;
    moved.push_back(static_cast<Reg>(moved.size()) == reg ? rest.acc(instruction.type) : rest.add(instruction));
  }
  return rest.finish(moved.back());
}

Reg find_acc(const Expr& expr) {
  for (Reg reg = 0; reg <= expr.result(); ++reg) {
    if (expr[reg].opcode == Opcode::acc) return reg;
  }
  return -1;
}

DType sum_type(const Problem& problem) {
  const Reg acc = find_acc(problem.epilogue);
  return carrier(acc >= 0 ? problem.epilogue[acc].type : problem.inputs[0].dtype);
}

}  // namespace

Problem with_real_sums(Problem problem) {
  if (is_float(problem.inputs[0].dtype)) return problem;
  Expr expr;
  const Reg sum = expr.acc(DType::f32);
  std::vector<Reg> moved;
  for (Instruction instruction : problem.epilogue.code()) {
    // An empty pooling window gives -infinity, which only the cast makes the least byte.
    const bool is_undone = instruction.opcode == Opcode::cast && instruction.type == DType::f32 &&
                           problem.epilogue[instruction.args[0]].opcode == Opcode::acc && !problem.op.is<ops::Pool>();
    for (Reg& argument : instruction.args) argument = argument >= 0 ? moved[argument] : argument;
    moved.push_back(instruction.opcode == Opcode::acc ? expr.cast(sum, instruction.type)
                    : is_undone                       ? sum
                                                      : expr.add(instruction));
  }
  problem.epilogue = expr.finish(moved.back());
  return problem;
}

Epilogue::Epilogue(const Simd& simd, const Problem& problem, bool in_registers)
    : clamp_{.low = -INFINITY, .high = INFINITY},
      offset_(problem.outputs[0].offset),
      width_(width_of(sum_type(problem))) {
  const Operand& output = problem.outputs[0];
  Expr expr = problem.epilogue;
  if (const Reg acc = find_acc(expr); in_registers && acc >= 0 && expr[acc].type == sum_type(problem)) {
    expr = from(expr, match_prefix(problem, expr, acc));
  }
  if (output.dtype == sum_type(problem)) pitch_ = even_pitch(output);
  if (!pitch_ || expr[expr.result()].opcode != Opcode::acc) {
    rest_ = Mapper::writer(simd, expr, problem.inputs, output, Axes::last_of(output.rank()));
  }
}

/// Follows `acc` through the instructions that a `TileEpilogue` can do, and returns the last.
Reg Epilogue::match_prefix(const Problem& problem, const Expr& expr, Reg acc) {
  for (Reg reg = acc;;) {
    const Reg next = sole_reader(expr, reg);
    if (next < 0) return reg;
    const Instruction& reader = expr[next];
    if (reader.type != DType::f32 && reader.opcode != Opcode::add) return reg;
    bool absorbed = reader.opcode == Opcode::relu && absorb_bound(false, 0);
    if (info(reader.opcode).arity == 2) {
      const Instruction& other = expr[reader.args[reader.args[0] == reg ? 1 : 0]];
      if (reader.opcode == Opcode::add) absorbed = absorb_addend(problem, other);
      if ((reader.opcode == Opcode::min || reader.opcode == Opcode::max) && other.opcode == Opcode::constant) {
        absorbed = absorb_bound(reader.opcode == Opcode::min, static_cast<float>(other.real));
      }
    }
    if (!absorbed) return reg;
    reg = next;
  }
}

bool Epilogue::absorb_addend(const Problem& problem, const Instruction& addend) {
  if (addend.opcode != Opcode::load || clamp_.clamps_below || clamp_.clamps_above || residual_) return false;
  const auto input = static_cast<size_t>(addend.integer);
  const std::optional<Dim> pitch = even_pitch(problem.inputs[input]);
  if (!pitch) return false;
  (*pitch == 0 && !bias_ ? bias_ : residual_) = Addend{input, problem.inputs[input].offset, *pitch};
  return true;
}

bool Epilogue::absorb_bound(bool is_upper, float bound) {
  if (std::isnan(bound)) return false;
  const auto limit = [&](float x) { return is_upper ? std::min(x, bound) : std::max(x, bound); };
  clamp_.low = limit(clamp_.low), clamp_.high = limit(clamp_.high);
  (is_upper ? clamp_.clamps_above : clamp_.clamps_below) = true;
  return true;
}

Epilogue::Bound::Bound(const Epilogue& epilogue, const Launch& launch)
    : origin_{{}, epilogue.clamp_}, width_(epilogue.width_) {
  const auto address = [&](const Addend& addend) {
    return static_cast<const float*>(launch.inputs[addend.input]) + addend.offset.eval(launch.symbols);
  };
  if (epilogue.bias_) origin_.tile_epilogue.bias = address(*epilogue.bias_);
  if (epilogue.residual_) {
    origin_.tile_epilogue.residual = address(*epilogue.residual_);
    origin_.tile_epilogue.residual_pitch = epilogue.residual_->pitch.eval(launch.symbols);
  }
  if (epilogue.pitch_) {
    origin_.data = static_cast<std::byte*>(launch.outputs[0]) + epilogue.offset_.eval(launch.symbols) * width_;
    origin_.pitch = epilogue.pitch_->eval(launch.symbols);
  }
  if (epilogue.rest_) rest_.emplace(*epilogue.rest_, launch);
}

Epilogue::Target Epilogue::Bound::target(const Region& region, void* scratch) const {
  Target target = origin_;
  if (target.data != nullptr) {
    target.data = static_cast<std::byte*>(target.data) + (region.row * target.pitch + region.column) * width_;
  } else {
    target.data = scratch;
    target.pitch = region.columns;
  }
  TileEpilogue& tile_epilogue = target.tile_epilogue;
  if (tile_epilogue.bias != nullptr) tile_epilogue.bias += region.column;
  if (tile_epilogue.residual != nullptr)
    tile_epilogue.residual += region.row * tile_epilogue.residual_pitch + region.column;
  return target;
}

}  // namespace camshaft::core::cpu
