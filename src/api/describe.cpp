#include "api/describe.h"

#include "base/error.h"

namespace camshaft::core {
namespace {

std::vector<TensorInfo> describe_operands(const Program& program, const std::vector<Operand>& operands,
                                          const std::vector<size_t>& buffers) {
  std::vector<TensorInfo> infos;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Buffer& buffer = program.buffers[buffers[i]];
    const std::string name = buffer.kind == Buffer::Kind::input ? program.inputs[buffer.index].name
                             : buffer.kind == Buffer::Kind::output
                                 ? program.outputs[buffer.index].name
                                 : fmt::format("{}{}", operands[i].constant ? "weights" : "tensor", buffers[i]);
    Type type = operands[i].type();
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (operands[i].strides[axis] == 0 && type.shape[axis] != 0)
        type.shape[axis] = 1;  // As it was before broadcasting.
    }
    infos.push_back(describe(name, type));
  }
  return infos;
}

}  // namespace

TensorInfo describe(const std::string& name, const Type& type) {
  TensorInfo info{name, type.dtype};
  for (const Dim& size : type.shape) {
    info.shape.push_back(size.is_static() ? size.value() : -1);
    info.dim_names.push_back(size.is_static() ? "" : size.str());
  }
  return info;
}

std::vector<TensorInfo> describe(const std::vector<Port>& ports) {
  std::vector<TensorInfo> infos;
  for (const Port& port : ports) infos.push_back(describe(port.name, port.type));
  return infos;
}

std::vector<LayerInfo> describe_layers(const ProfilePlan& profile_plan) {
  const Program& program = profile_plan.program;
  std::vector<LayerInfo> infos;
  for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
    for (size_t i = 0; i < profile_plan.layers[b].size(); ++i) {
      const Layer& layer = program.blocks[b].layers[i];
      const Problem& problem = layer.problem;
      const ReadyLayer& ready = profile_plan.layers[b][i];
      infos.push_back({layer.name(), problem.kind(), layer.origin, ready.tactic.name(), ready.tactic.id(),
                       describe_operands(program, problem.inputs, layer.inputs),
                       describe_operands(program, problem.outputs, layer.outputs), ready.tuned_ms,
                       problem.flops(profile_plan.tuning), problem.bytes(profile_plan.tuning), ready.fallback});
    }
  }
  return infos;
}

}  // namespace camshaft::core
