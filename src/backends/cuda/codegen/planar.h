// Convolution and pooling over one or two spatial axes, seen as over two.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"

namespace camshaft::core::cuda {

struct Planar {
  struct Axis {
    int64_t taps = 1, stride = 1, dilation = 1;
    Dim before, after;
  };

  /// Nothing for another op, for three spatial axes, or unless a convolution's weights are constant.
  static std::optional<Planar> of(const Problem& problem);

  const Bound& x() const { return operands[0]; }
  const Bound& weights() const { return operands[1]; }
  const Bound& out() const { return operands.back(); }
  int64_t taps() const { return rows.taps * columns.taps; }
  bool is_padded() const { return rows.before != 0 || rows.after != 0 || columns.before != 0 || columns.after != 0; }
  bool is_depthwise() const { return groups > 0 && x().shape[3] == groups && out().shape[3] == groups; }

  /// Adds the window's constants, such as `kTapRows`, and the sizes `in_rows`, `in_columns`, `rows`, `columns`, `top`
  /// and `left`.
  void describe(KernelSpec& spec) const;

  std::vector<Bound> operands;  ///< Each has four axes. The output is last.
  Axis rows, columns;
  int64_t groups = 0;  ///< Zero for pooling.
};

/// Whether it is a constant with some elements, at places that depend on no symbol.
bool is_packable(const Operand& operand);
/// A dense copy of a packable operand, with its axes in the given order.
Tensor gather_constant(const Bound& operand, std::span<const Tensor* const> constants, const Ints& order);

}  // namespace camshaft::core::cuda
