#include "compiler/tune/program_runner.h"

#include "compiler/plan/kernel_maker.h"

namespace camshaft::core {

Rig::Rig(const Plan& plan, const Variant& variant, const std::vector<Tensor>& inputs)
    : plan_(plan),
      variant_(variant),
      queue_(plan.backend->queue()),
      scope_(*queue_),
      activations_(*plan.backend, *queue_),
      outputs_(*plan.backend, *queue_) {
  for (const Tensor& input : inputs) {
    const Tensor typed = convert(input, variant.program.inputs[addresses_.size()].type.dtype);
    addresses_.push_back(placed_.emplace_back(place_constant(*plan.backend, *queue_, typed)).get());
  }
}

Executor Rig::executor() {
  return {plan_, variant_, *queue_, activations_,
          [this](size_t output, size_t bytes) { return outputs_.reserve(output, bytes); }};
}

}  // namespace camshaft::core
