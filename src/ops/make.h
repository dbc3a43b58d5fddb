// The convenient way to add ops: NumPy's broadcasting, axes that may count from the end, and no node for a no-op.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace camshaft::core::ops {

/// `axis` in [0, rank). Throws if it is outside [-rank, rank).
int64_t normal_axis(int64_t axis, size_t rank);
/// Normalised and ascending. Throws on a repeat.
Ints normal_axes(Ints axes, size_t rank);

Value scalar(GraphBuilder& b, DType dtype, double value);
/// An int64 tensor of formulas: a vector, or with `as_scalar` a scalar.
Value from_dims(GraphBuilder& b, const Shape& values, bool as_scalar = false);
/// The elements of an integer tensor of static shape. Those not known as formulas become symbols, read at run time.
Shape read_dims(GraphBuilder& b, Value x, int64_t min = -kUnbounded, int64_t max = kUnbounded);
Value iota(GraphBuilder& b, const Dim& length);

Value reshape(GraphBuilder& b, Value x, const Shape& shape);
Value transpose(GraphBuilder& b, Value x, const Ints& order);
/// Adds leading axes as needed.
Value broadcast_to(GraphBuilder& b, Value x, const Shape& shape);
Value slice(GraphBuilder& b, Value x, const Shape& starts, const Shape& steps, const Shape& sizes);
Value slice_axis(GraphBuilder& b, Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1);
Value squeeze(GraphBuilder& b, Value x, const Ints& axes);
/// `axes` are positions in the result.
Value unsqueeze(GraphBuilder& b, Value x, const Ints& axes);
/// [N, C, spatial...] to [N, spatial..., C], and back.
Value to_channels_last(GraphBuilder& b, Value x);
Value to_channels_first(GraphBuilder& b, Value x);
Value concat(GraphBuilder& b, const Values& parts, int64_t axis);

/// What Python's `start:stop:step` selects from `size` elements. A missing bound is `std::nullopt`.
struct Range {
  Dim start, step, size;
};
Range python_range(const Dim& size, const std::optional<Dim>& start, const std::optional<Dim>& stop, const Dim& step);

/// The shape to which `shapes` broadcast.
Shape broadcast_shapes(GraphBuilder& b, const std::vector<Shape>& shapes);
/// Gives `x` the rank of `shape`, and each size that of `shape` or the literal 1, as Map inputs need.
Value fit(GraphBuilder& b, Value x, const Shape& shape);

/// Elementwise maths on broadcast inputs. `body` gets one register for each input; constant scalars are inlined.
Value map(GraphBuilder& b, const Values& inputs, const std::function<Reg(Expr&, std::span<const Reg>)>& body);
Value apply(GraphBuilder& b, Opcode opcode, const Values& inputs);
/// With a second argument of `x`'s type.
Value apply(GraphBuilder& b, Opcode opcode, Value x, double y);
Value cast(GraphBuilder& b, Value x, DType to);

/// NumPy's `matmul`, vectors included.
Value matmul(GraphBuilder& b, Value x, Value y);
/// NumPy's `take`. A known index, or known evenly spaced ones, become a slice.
Value take(GraphBuilder& b, Value data, Value indices, int64_t axis);
/// The coordinates of the non-zero elements, as int64 [rank, count].
Value non_zero(GraphBuilder& b, Value x);

}  // namespace camshaft::core::ops
