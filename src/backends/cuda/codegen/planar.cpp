#include "backends/cuda/codegen/planar.h"

#include "ops/conv.h"

namespace camshaft::core::cuda {

std::optional<Planar> Planar::of(const Problem& problem) {
  const auto* conv = problem.op.as<ops::Conv>();
  const auto* pool = problem.op.as<ops::Pool>();
  if (conv == nullptr && pool == nullptr) return std::nullopt;
  const ops::Window& window = conv != nullptr ? conv->window : pool->window;
  if (window.rank() > 2 || (conv != nullptr && !is_packable(problem.inputs[1]))) return std::nullopt;
  const auto axis = [&](size_t i) {
    const int64_t taps = conv != nullptr ? problem.inputs[1].shape[i + 1].value() : pool->taps[i];
    return Axis{taps, window.strides[i], window.dilations[i], window.before[i], window.after[i]};
  };
  Planar planar{bound_operands(problem), window.rank() == 2 ? axis(0) : Axis{}, axis(window.rank() - 1),
                conv != nullptr ? conv->groups : 0};
  if (window.rank() == 1) {
    for (Bound& operand : planar.operands) {
      operand.shape.insert(operand.shape.begin() + 1, 1);
      operand.strides.insert(operand.strides.begin() + 1, 0);
    }
  }
  return planar;
}

void Planar::describe(KernelSpec& spec) const {
  spec.define("kTapRows", rows.taps);
  spec.define("kTapColumns", columns.taps);
  spec.define("kStrideRows", rows.stride);
  spec.define("kStrideColumns", columns.stride);
  spec.define("kDilationRows", rows.dilation);
  spec.define("kDilationColumns", columns.dilation);
  spec.size("in_rows", x().shape[1]);
  spec.size("in_columns", x().shape[2]);
  spec.size("rows", out().shape[1]);
  spec.size("columns", out().shape[2]);
  spec.size("top", rows.before);
  spec.size("left", columns.before);
}

bool is_packable(const Operand& operand) {
  return operand.constant && is_static(operand.shape) && is_static(operand.strides) && operand.offset.is_static() &&
         element_count(operand.shape) != 0;
}

Tensor gather_constant(const Bound& operand, std::span<const Tensor* const> constants, const Ints& order) {
  const View view = operand.transposed(order);
  const size_t width = size_of(operand.dtype);
  Tensor dense(operand.dtype, eval(view.shape));
  const char* const first = static_cast<const char*>(constants[operand.buffer]->data()) + view.offset.value() * width;
  copy_strided(dense.shape(), width, first, eval(view.strides), dense.data(), dense_strides(dense.shape()));
  return dense;
}

}  // namespace camshaft::core::cuda
