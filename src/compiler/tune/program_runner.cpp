#include "compiler/tune/program_runner.h"

#include "compiler/plan/kernel_maker.h"

namespace camshaft::core {

ProgramRunner::ProgramRunner(const Plan& plan, const ProfilePlan& profile_plan, const std::vector<Tensor>& inputs)
    : plan_(plan),
      profile_plan_(profile_plan),
      queue_(plan.backend->queue()),
      scope_(*queue_),
      activations_(*plan.backend, *queue_),
      outputs_(*plan.backend, *queue_) {
  for (const Tensor& input : inputs) {
    const Tensor typed = convert(input, profile_plan.program.inputs[addresses_.size()].type.dtype);
    addresses_.push_back(placed_.emplace_back(place_constant(*plan.backend, *queue_, typed)).get());
  }
}

Executor ProgramRunner::executor() {
  return {plan_, profile_plan_, *queue_, activations_,
          [this](size_t output, size_t bytes) { return outputs_.reserve(output, bytes); }};
}

}  // namespace camshaft::core
