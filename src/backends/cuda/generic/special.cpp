// BitCast, NonMaxSuppression and RandomSeed.
#include "ops/special.h"

#include "backends/cuda/generic/pointwise.h"

namespace camshaft::core::cuda {
namespace {

StepList suppress_program(const Problem& problem) {
  constexpr int64_t kBoxBytes = 16;
  const Layout by_box{{{0}, {1}}}, by_coordinate{{{0}, {1}, {2}}, 2, 4};
  const Operand& kept = problem.outputs[0];
  Step step(problem);
  const auto input = [&](size_t i, const Layout& layout) {
    return step.strided(BufferRef::input(i), problem.inputs[i], layout);
  };
  const std::string type =
      instance("NonMaxSuppression", {input(0, by_coordinate), input(1, by_box), input(2, {}), input(3, {}),
                                     step.strided(BufferRef::output(0), kept, by_box), text(Step::kThreads)});
  step.pointer(BufferRef::workspace());
  step.numbers({kept.shape[1]});
  return {{step.finish("generic/special.cuh", type, {kept.shape[0]})}, element_count(kept.shape) * kBoxBytes};
}

StepList special_program(const Problem& problem, const Tactic& /*tactic*/) {
  if (problem.op.is<ops::NonMaxSuppression>()) return suppress_program(problem);
  if (problem.op.is<ops::BitCast>()) return {{copy_step(problem, 0)}};
  Step step(problem);
  const std::string type = instance("RandomSeed", {step.strided(BufferRef::output(0), problem.outputs[0], {})});
  return {{step.finish("generic/special.cuh", type, {1, 1})}};
}

std::vector<Tactic> special_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::NonMaxSuppression>() && !problem.op.is<ops::BitCast>() && !problem.op.is<ops::RandomSeed>())
    return {};
  return only_tactic(problem, symbols, target);
}

}  // namespace

extern const Family special_family = step_family<special_program>("special", special_tactics);

}  // namespace camshaft::core::cuda
