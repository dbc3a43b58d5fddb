// Operands together with the buffers that hold them.
#pragma once

#include <span>
#include <vector>

#include "backends/cuda/operands/axes.h"
#include "base/float_types.h"
#include "runtime/problem.h"

namespace camshaft::core::cuda {

/// For each of a layer's inputs, its whole buffer on the host if it is constant, else null.
using Constants = std::span<const Tensor* const>;

/// A place in one of the buffers that a launch has.
struct BufferRef {
  enum class Kind : uint8_t {
    input,
    output,
    workspace,
    /// The kernel's own copy of some constants, in the layout that it wants.
    packed,
    /// The result of a chain's link `index`, which has no buffer until the family gives it one.
    link
  };

  Kind kind = Kind::input;
  size_t index = 0;
  Dim byte_offset = 0;

  static BufferRef workspace(const Dim& byte_offset = 0) { return {Kind::workspace, 0, byte_offset}; }
  static BufferRef of(const Link::Source& source) { return {source.is_link ? Kind::link : Kind::input, source.index}; }
  bool is_link() const { return kind == Kind::link; }
  bool operator==(const BufferRef&) const = default;
};

/// An operand, bound to the buffer that holds it.
struct Bound : Operand {
  BufferRef buffer;

  void set_view(const View& view) { static_cast<View&>(*this) = view; }
  const View& view() const { return *this; }
};

Bound bound_input(const Problem& problem, size_t index);
Bound bound_output(const Problem& problem, size_t index = 0);
/// A problem's inputs, and then its outputs.
std::vector<Bound> bound_operands(const Problem& problem);
/// The same for one link of a chain, with the chain's buffers.
std::vector<Bound> bound_operands(const Problem& chain, size_t link);
/// Whether the chain is a straight line. Only the last link's result is stored, and each link reads the one before it
/// and no other, as its input 0 alone and with the strides that it was written with.
bool is_pipeline(const Problem& chain);

/// Elementwise maths, the operands that it loads and the tensor that it writes. All have the same axes.
struct Epilogue {
  /// The layer's own epilogue, which is a bare `acc` if it has none.
  static Epilogue of(const Problem& problem) { return of(problem, bound_operands(problem)); }
  static Epilogue of(const Problem& problem, std::vector<Bound> operands);

  /// Applies `change` to the output, and to each operand that is loaded.
  void change_views(const std::function<void(Bound&)>& change);
  const Dim& columns() const { return output.shape.back(); }
  bool is_stored() const { return !output.buffer.is_link(); }

  Expr expr;
  /// Indexed by the operand numbers in `expr`'s loads.
  std::vector<Bound> operands;
  Bound output;
};

/// Neighbouring axes that a kernel walks with `rank` indices.
struct AxisGroup {
  Ints axes;
  size_t rank = 1;
};

/// Re-expresses `operands` over `groups`, merging axes or adding leading ones of size 1. Each is first broadcast to
/// `shape`. False, with the operands left in any state, if some group needs more indices than it has.
bool regroup(const std::vector<Bound*>& operands, const Shape& shape, std::span<const AxisGroup> groups);

/// The most neighbours on the last axis, a power of two, that can be moved as one aligned piece of up to 16 bytes.
int vector_width(const Operand& operand);
/// `operand` as unsigned integers of the same width, for kernels that only move it.
Bound as_bits(Bound operand);

/// Whether it is a constant at places that depend on no symbol, so that a kernel can pack it once.
bool is_packable(const Operand& operand);
/// Whether it is a floating-point constant that differs only from column to column, such as a bias.
bool is_per_column(const Operand& operand);
/// A dense copy of a packable operand, with its axes in the given order.
Tensor gather_constant(const Bound& operand, Constants constants, const Ints& order);

}  // namespace camshaft::core::cuda
