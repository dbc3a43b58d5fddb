// Tensors and elementwise maths as kernel arguments, in the two ways that kernels address them.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"
#include "backends/cuda/codegen/print_expr.h"

namespace camshaft::core::cuda {

// By up to four indices, with static strides compiled in. See operands/four_axes.cuh.

/// The spec of a kernel that addresses its tensors so, and that starts with `await_inputs`.
KernelSpec four_axes_spec(std::string skeleton);
Record tensor(const Bound& operand);
/// `operands` is indexed by the operand numbers in `expr`'s loads.
Record expression(const Expr& expr, Maths maths, std::span<const Bound> operands);
/// The same for maths whose result is stored in its own type.
Record stored_expression(const Expr& expr, std::span<const Bound> operands);

// By a position in each of up to three groups of any axes, with no stride compiled in. See operands/grouped_axes.cuh.

struct Layout {
  std::vector<Ints> groups;
  /// A thread takes `width` neighbouring positions of group `along`, whose size it must divide.
  size_t along = 0;
  int width = 1;
};

/// How a thread's positions lie in memory.
enum class Access : uint8_t { scattered, contiguous, uniform };
Access access_of(const View& view, const Layout& layout);
/// The widest vector, up to `most`, for which `view` is contiguous along `layout.along`.
int widest_vector(const View& view, Layout layout, int most);

Record tensor(const Bound& operand, const Layout& layout);
Record expression(const Expr& expr, Maths maths, std::span<const Bound> operands, const Layout& layout);

}  // namespace camshaft::core::cuda
