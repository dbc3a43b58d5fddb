#include "backends/cpu/parts/epilogue.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/parts/operands.h"
#include "ir/expr_edit.h"
#include "ops/conv.h"

namespace camshaft::core::cpu {
namespace {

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
  const Expr& original = problem.epilogue;
  problem.epilogue =
      transformed(original, [&](Expr& copy, const Instruction& step, Reg position) -> std::optional<Reg> {
        if (step.opcode == Opcode::acc) return copy.cast(copy.acc(DType::f32), step.type);
        // A cast straight back to FP32 can skip the integer, except in pooling: an empty window gives -infinity, which
        // must saturate to the least integer.
        const bool is_undone = step.opcode == Opcode::cast && step.type == DType::f32 &&
                               original[original[position].args[0]].opcode == Opcode::acc &&
                               !problem.op.is<ops::Pool>();
        return is_undone ? std::optional(copy.acc(DType::f32)) : std::nullopt;
      });
  return problem;
}

Epilogue::Epilogue(const Simd& simd, const Problem& problem, bool in_registers)
    : clamp_{.low = -INFINITY, .high = INFINITY},
      offset_(problem.outputs[0].offset),
      width_(width_of(sum_type(problem))) {
  const Operand& output = problem.outputs[0];
  Expr expr = problem.epilogue;
  if (!expr.empty()) requantizer_ = Requantizer::of(simd, problem, expr);
  if (requantizer_) {
    expr = requantizer_->rest();
  } else if (const Reg acc = find_acc(expr); in_registers && acc >= 0 && expr[acc].type == sum_type(problem)) {
    expr = take_leading_steps(problem);
  }
  if (output.dtype == sum_type(problem) && !requantizer_) pitch_ = even_pitch(output);
  if (!(requantizer_ && expr.empty()) && (!pitch_ || expr[expr.result()].opcode != Opcode::acc)) {
    rest_ = Mapper::writer(simd, expr, problem.inputs, output, Axes::last_of(output.rank()));
  }
}

/// Takes the first steps of the layer's epilogue that a `TileEpilogue` can do, and gives the rest.
Expr Epilogue::take_leading_steps(const Problem& problem) {
  const auto takes_addend = [&](int64_t input) {
    const Operand& addend = problem.inputs[input];
    const std::optional<Dim> pitch = even_pitch(addend);
    if (residual_ || !pitch || addend.dtype != sum_type(problem)) return false;
    std::optional<Addend>& place = *pitch == 0 && !bias_ ? bias_ : residual_;
    place = Addend{static_cast<size_t>(input), addend.offset, *pitch};
    return true;
  };
  const EpilogueParts parts = split_epilogue(problem.epilogue, takes_addend, sum_type(problem) == DType::f32);
  clamp_.clamps_below = parts.low.has_value();
  clamp_.clamps_above = parts.high.has_value();
  clamp_.low = static_cast<float>(parts.low.value_or(-INFINITY));
  clamp_.high = static_cast<float>(parts.high.value_or(INFINITY));
  return parts.rest;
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
  if (epilogue.requantizer_) requantizer_.emplace(*epilogue.requantizer_, launch);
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
