#include "compiler/accuracy/reference_plan.h"

#include <algorithm>

#include "base/float_types.h"
#include "compiler/lower/memory_plan.h"
#include "compiler/profiles.h"
#include "ir/expr_edit.h"
#include "ops/plugin.h"
#include "ops/special.h"
#include "runtime/plugins.h"

namespace camshaft::core {
namespace {

DType wide(DType dtype) { return is_16_bit_float(dtype) ? DType::f32 : dtype; }

Expr widened(const Expr& expr) {
  return transformed(expr, [](Expr& copy, Instruction step, Reg) {
    step.type = wide(step.type);
    return copy.add(step);
  });
}

bool relies_on_bits(const Program& program) {
  return std::any_of(program.blocks.begin(), program.blocks.end(), [](const Block& block) {
    return std::any_of(block.layers.begin(), block.layers.end(),
                       [](const Layer& layer) { return layer.problem.op.is<ops::BitCast>(); }) ||
           has_plugin(block);
  });
}

void widen(Program& program) {
  for (Port& port : program.inputs) port.type.dtype = wide(port.type.dtype);
  for (Port& port : program.outputs) port.type.dtype = wide(port.type.dtype);
  for (Buffer& buffer : program.buffers) {
    buffer.dtype = wide(buffer.dtype);
    if (buffer.kind == Buffer::Kind::constant) buffer.constant = convert(buffer.constant, buffer.dtype);
  }
  for (Block& block : program.blocks) {
    for (Layer& layer : block.layers) {
      Problem& problem = layer.problem;
      for (Operand& operand : problem.inputs) operand.dtype = wide(operand.dtype);
      for (Operand& operand : problem.outputs) operand.dtype = wide(operand.dtype);
      problem.prologue = widened(problem.prologue);
      problem.epilogue = widened(problem.epilogue);
    }
  }
}

}  // namespace

std::shared_ptr<const Plan> reference_plan(Program program, const Profile& profile, const Backends& backends) {
  if (!relies_on_bits(program)) widen(program);
  ProfilePlan profile_plan{profile, tuning_symbols(program, profile), std::move(program)};
  plan_memory(profile_plan.program, profile_plan.tuning);
  const Backend& backend = *backends.reference;
  const KernelMaker maker(backend, "");
  for (const Block& block : profile_plan.program.blocks) {
    std::vector<ReadyLayer>& ready = profile_plan.layers.emplace_back();
    for (const Layer& layer : block.layers) {
      const Tactic tactic = backend.tactics(layer.problem, profile_plan.tuning).at(0);
      const bool is_plugin = layer.problem.op.is<ops::Plugin>();
      ready.push_back({.tactic = tactic,
                       .kernel = is_plugin ? make_plugin_kernel(layer.problem, backend)
                                           : maker.make(layer, tactic, profile_plan.program, profile_plan.tuning)});
    }
  }
  for (const Buffer& buffer : profile_plan.program.buffers) profile_plan.constants.push_back(buffer.constant.storage());
  return std::make_shared<const Plan>(Plan{backends.reference, {std::move(profile_plan)}});
}

}  // namespace camshaft::core
