#include "backends/cuda/operands/bound.h"

#include <bit>

#include "backends/cuda/driver/launch.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {

Bound bound_input(const Problem& problem, size_t index) {
  return {problem.inputs[index], {BufferRef::Kind::input, index}};
}

Bound bound_output(const Problem& problem, size_t index) {
  return {problem.outputs[index], {BufferRef::Kind::output, index}};
}

std::vector<Bound> bound_operands(const Problem& problem) {
  std::vector<Bound> operands;
  for (size_t i = 0; i < problem.inputs.size(); ++i) operands.push_back(bound_input(problem, i));
  for (size_t i = 0; i < problem.outputs.size(); ++i) operands.push_back(bound_output(problem, i));
  return operands;
}

std::vector<Bound> bound_operands(const Problem& chain, size_t link) {
  const Link& layer = chain.links[link];
  std::vector<Bound> operands = bound_operands(layer.problem);
  for (size_t i = 0; i < layer.sources.size(); ++i) operands[i].buffer = BufferRef::of(layer.sources[i]);
  operands.back().buffer = layer.output >= 0 ? BufferRef{BufferRef::Kind::output, static_cast<size_t>(layer.output)}
                                             : BufferRef{BufferRef::Kind::link, link};
  return operands;
}

bool is_pipeline(const Problem& chain) {
  for (size_t index = 0; index < chain.links.size(); ++index) {
    const Link& link = chain.links[index];
    if ((link.output >= 0) != (index + 1 == chain.links.size())) return false;
    for (size_t i = 0; i < link.sources.size(); ++i) {
      if (link.sources[i].is_link != (i == 0 && index > 0)) return false;
    }
    if (index == 0) continue;
    if (link.sources.empty() || !link.reads(0, index - 1) || link.problem.epilogue.loads(0)) return false;
    const View& written = chain.links[index - 1].problem.outputs[0];
    const View& read = link.problem.inputs[0];
    if (written != read) return false;
  }
  return true;
}

Epilogue Epilogue::of(const Problem& problem, std::vector<Bound> operands) {
  const Bound output = operands[problem.inputs.size()];
  operands.resize(problem.inputs.size());
  return {problem.epilogue.empty() ? bare_acc(output.dtype) : problem.epilogue, std::move(operands), output};
}

void Epilogue::change_views(const std::function<void(Bound&)>& change) {
  change(output);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (expr.loads(static_cast<int64_t>(i))) change(operands[i]);
  }
}

bool regroup(const std::vector<Bound*>& operands, const Shape& shape, std::span<const AxisGroup> groups) {
  std::vector<View> results(operands.size());
  for (const AxisGroup& group : groups) {
    std::vector<View> parts(operands.size(), View{{1}, {0}, 0});
    for (size_t i = 0; i < operands.size(); ++i) {
      for (const int64_t axis : group.axes) {
        parts[i].shape.push_back(shape[axis]);
        parts[i].strides.push_back(operands[i]->strides[axis]);
      }
    }
    coalesce(parts);
    if (parts[0].rank() > group.rank) return false;
    for (size_t i = 0; i < operands.size(); ++i) {
      while (parts[i].rank() < group.rank) insert_axis(parts[i], 0);
      results[i].shape.insert(results[i].shape.end(), parts[i].shape.begin(), parts[i].shape.end());
      results[i].strides.insert(results[i].strides.end(), parts[i].strides.begin(), parts[i].strides.end());
    }
  }
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i]->set_view({results[i].shape, results[i].strides, operands[i]->offset});
  return true;
}

int vector_width(const Operand& operand) {
  auto width = static_cast<int>(kBufferAlignment / size_of(operand.dtype));
  while (width > 1 && !moves_in_vectors(operand, width)) width /= 2;
  return width;
}

Bound as_bits(Bound operand) {
  constexpr DType kByWidth[] = {DType::u8, DType::u16, DType::u32, DType::u64};
  operand.dtype = kByWidth[std::countr_zero(size_of(operand.dtype))];
  return operand;
}

bool is_packable(const Operand& operand) {
  return operand.constant && is_static(operand.shape) && is_static(operand.strides) && operand.offset.is_static() &&
         element_count(operand.shape) != 0;
}

bool is_per_column(const Operand& operand) {
  return operand.constant && is_float(operand.dtype) && operand.dtype != DType::f64 && operand.offset.is_static() &&
         operand.shape.back().is_static() && operand.strides.back().is_static() && varies_by_column_alone(operand);
}

Tensor gather_constant(const Bound& operand, Constants constants, const Ints& order) {
  const View view = operand.transposed(order);
  Tensor dense(operand.dtype, eval(view.shape));
  const void* const first = address(constants[operand.buffer.index]->data(), operand, {});
  copy_strided(dense.shape(), size_of(operand.dtype), first, eval(view.strides), dense.data(),
               dense_strides(dense.shape()));
  return dense;
}

}  // namespace camshaft::core::cuda
