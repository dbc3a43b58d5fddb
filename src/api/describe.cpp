#include "api/describe.h"

#include "base/error.h"

namespace camshaft::core {
namespace {

std::vector<TensorInfo> describe_operands(const Program& program, const std::vector<Operand>& operands,
                                          const std::vector<size_t>& buffers) {
  std::vector<TensorInfo> infos;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Buffer& buffer = program.buffers[buffers[i]];
    std::string name = fmt::format("{}{}", operands[i].constant ? "weights" : "tensor", buffers[i]);
    if (buffer.kind == Buffer::Kind::input) name = program.inputs[buffer.index].name;
    if (buffer.kind == Buffer::Kind::output) name = program.outputs[buffer.index].name;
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

Type type_of(const TensorInfo& info) {
  Type type{info.dtype};
  for (size_t axis = 0; axis < info.shape.size(); ++axis)
    type.shape.push_back(info.shape[axis] >= 0 ? Dim(info.shape[axis]) : Dim(Symbol{0, info.dim_names[axis]}));
  return type;
}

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
  for_each_layer(profile_plan, [&](const Layer& layer, const ReadyLayer& ready) {
    const Problem& problem = layer.problem;
    infos.push_back({layer.name(), problem.kind(), layer.origin, ready.tactic.name(), ready.tactic.id(),
                     describe_operands(program, problem.inputs, layer.inputs),
                     describe_operands(program, problem.outputs, layer.outputs), ready.tuned_ms,
                     problem.flops(profile_plan.tuning), problem.bytes(profile_plan.tuning), ready.fallback});
  });
  return infos;
}

}  // namespace camshaft::core
