#include "ops/make.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/dynamic.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"

namespace camshaft::core::ops {
namespace {

Ints all_axes(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Value with_rank(GraphBuilder& b, Value x, size_t rank) {
  Shape shape = b.shape(x);
  if (shape.size() > rank) fail("cannot broadcast {} to {} axes", to_string(shape), rank);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return reshape(b, x, shape);
}

/// The input of `x`'s producer, when that is a `T`.
template <class T>
Value look_through(const GraphBuilder& b, Value x) {
  return b.graph().made_by<T>(x) != nullptr ? b.graph().producer(x)->inputs[0] : x;
}

/// The known indices as a slice of an axis of `size`, when they are evenly spaced and on one side of zero.
std::optional<Range> as_range(GraphBuilder& b, Value indices, const Dim& size) {
  std::optional<Shape> known = b.dims(indices);
  if (!known || known->empty() || (known->size() > 1 && !is_static(*known))) return std::nullopt;
  const Dim first = known->front();
  const Dim step = known->size() > 1 ? (*known)[1] - first : 1;
  for (size_t i = 1; i < known->size(); ++i) {
    if ((*known)[i] - (*known)[i - 1] != step || ((*known)[i].value() < 0) != (first.value() < 0)) return std::nullopt;
  }
  for (const Dim& index : {first, known->back()}) {
    b.require(min(is_at_most(-size, index), is_at_most(index, size - 1)),
              "index {} is out of range for an axis of size {}", {index, size});
  }
  return Range{select(is_at_most(0, first), first, first + size), step, std::ssize(*known)};
}

}  // namespace

int64_t normal_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Ints normal_axes(Ints axes, size_t rank) {
  for (int64_t& axis : axes) axis = normal_axis(axis, rank);
  std::sort(axes.begin(), axes.end());
  if (std::adjacent_find(axes.begin(), axes.end()) != axes.end()) fail("an axis is repeated in {}", to_string(axes));
  return axes;
}

Value scalar(GraphBuilder& b, DType dtype, double value) {
  return b.constant(tensor_of_doubles(dtype, {}, {&value, 1}));
}

Value from_dims(GraphBuilder& b, const Shape& values, bool as_scalar) {
  return b.add1(FromDims{DType::i64, as_scalar ? Ints{} : Ints{std::ssize(values)}, values}, {});
}

Shape read_dims(GraphBuilder& b, Value x, int64_t min, int64_t max) {
  if (std::optional<Shape> known = b.dims(x)) return *known;
  if (is_float(b.dtype(x))) fail("sizes and positions must be integers, not {}", b.type(x).str());
  if (const std::optional<Tensor> known = b.evaluate(x)) return shape_of(to_ints(*known));
  const int64_t count = element_count(b.shape(x)).value();
  constexpr int64_t kMostReads = 1024;
  if (count > kMostReads) fail("{} is too long for a list of sizes", b.type(x).str());
  // Where the range is left open, values such as INT64_MAX mean "to the end", and so may be clamped.
  const Value flat = map(b, {reshape(b, x, {count})}, [&](Expr& e, std::span<const Reg> in) {
    Reg value = e.cast(in[0], DType::i64);
    if (min == -kUnbounded) value = e.apply(Opcode::max, value, e.integer(DType::i64, min));
    return min == -kUnbounded && max == kUnbounded ? e.apply(Opcode::min, value, e.integer(DType::i64, max)) : value;
  });
  Shape symbols;
  for (int64_t i = 0; i < count; ++i) {
    symbols.push_back(b.symbol("", min, max));
    b.add(ReadDim{symbols.back()}, {reshape(b, slice_axis(b, flat, 0, i, 1), {})});
  }
  return symbols;
}

Value iota(GraphBuilder& b, const Dim& length) { return b.add1(Iota{length}, {}); }

Value reshape(GraphBuilder& b, Value x, const Shape& shape) {
  x = b.shape(x) == shape ? x : look_through<Reshape>(b, x);
  if (b.shape(x) == shape) return x;
  const Tensor* known = b.graph().constant(x);
  if (known != nullptr && is_static(shape)) return b.constant(known->reshaped(eval(shape)));
  return b.add1(Reshape{shape}, {x});
}

Value transpose(GraphBuilder& b, Value x, const Ints& order) {
  const Ints identity = all_axes(b.rank(x));
  if (order == identity) return x;
  const auto* inner = b.graph().made_by<Transpose>(x);
  if (inner == nullptr || !std::is_permutation(order.begin(), order.end(), identity.begin(), identity.end())) {
    return b.add1(Transpose{order}, {x});
  }
  Ints combined;
  for (const int64_t axis : order) combined.push_back(inner->order[axis]);
  return transpose(b, look_through<Transpose>(b, x), combined);
}

Value broadcast_to(GraphBuilder& b, Value x, const Shape& shape) {
  x = with_rank(b, x, shape.size());
  return b.shape(x) == shape ? x : b.add1(Broadcast{shape}, {x});
}

Value slice(GraphBuilder& b, Value x, const Shape& starts, const Shape& steps, const Shape& sizes) {
  const size_t rank = b.rank(x);
  if (starts == Shape(rank, 0) && steps == Shape(rank, 1) && sizes == b.shape(x)) return x;
  return b.add1(Slice{starts, steps, sizes}, {x});
}

Value slice_axis(GraphBuilder& b, Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step) {
  Shape sizes = b.shape(x);
  Shape starts(sizes.size(), 0);
  Shape steps(sizes.size(), 1);
  axis = normal_axis(axis, sizes.size());
  starts[axis] = start;
  steps[axis] = size == 1 ? 1 : step;
  sizes[axis] = size;
  return slice(b, x, starts, steps, sizes);
}

Value squeeze(GraphBuilder& b, Value x, const Ints& axes) {
  Shape shape = b.shape(x);
  const Ints sorted = normal_axes(axes, shape.size());
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) {
    b.require(is_equal(shape[*axis], 1), fmt::format("cannot squeeze axis {}, whose size is {{}}", *axis),
              {shape[*axis]});
    shape.erase(shape.begin() + *axis);
  }
  return reshape(b, x, shape);
}

Value unsqueeze(GraphBuilder& b, Value x, const Ints& axes) {
  Shape shape = b.shape(x);
  for (const int64_t axis : normal_axes(axes, shape.size() + axes.size())) shape.insert(shape.begin() + axis, 1);
  return reshape(b, x, shape);
}

Value to_channels_last(GraphBuilder& b, Value x) {
  Ints order = all_axes(b.rank(x));
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transpose(b, x, order);
}

Value to_channels_first(GraphBuilder& b, Value x) {
  Ints order = all_axes(b.rank(x));
  if (order.size() > 2) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(b, x, order);
}

Value concat(GraphBuilder& b, const Values& parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to join");
  axis = normal_axis(axis, b.rank(parts[0]));
  return parts.size() == 1 ? parts[0] : b.add1(Concat{axis}, parts);
}

Range python_range(const Dim& size, const std::optional<Dim>& start, const std::optional<Dim>& stop, const Dim& step) {
  if (step == 0) fail("a slice's step cannot be zero");
  const auto moderate = [](const Dim& x) { return max(min(x, kUnbounded + 1), -kUnbounded - 2); };
  const auto position = [&](const std::optional<Dim>& given, const Dim& missing, const Dim& least, const Dim& most) {
    if (!given) return missing;
    if (given->lower() >= kUnbounded) return most;
    if (given->upper() < -kUnbounded) return least;
    return select(is_at_most(0, *given), min(*given, most), max(*given + size, least));
  };
  const Dim stride = step.is_static() ? moderate(step) : step;
  const auto range = [&](bool forward) {
    const Dim least = forward ? 0 : -1;
    const Dim most = size + least;
    const Dim first = position(start, forward ? least : most, least, most);
    const Dim end = position(stop, forward ? most : least, least, most);
    return Range{first, stride, max(forward ? ceil_div(end - first, stride) : ceil_div(first - end, -stride), 0)};
  };
  const Dim forward = is_at_most(1, stride);
  if (forward.is_static()) return range(forward == 1);
  const Range up = range(true);
  const Range down = range(false);
  return {select(forward, up.start, down.start), stride, select(forward, up.size, down.size)};
}

Shape broadcast_shapes(GraphBuilder& /*b*/, const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
    auto merged = result.end() - std::ssize(shape);
    for (const Dim& size : shape) {
      if (either(is_equal(*merged, size), either(is_equal(*merged, 1), is_equal(size, 1))) == 0) {
        std::vector<std::string> texts;
        for (const Shape& each : shapes) texts.push_back(to_string(each));
        fail("the shapes {} do not broadcast: {} meets {}", join(texts, " and "), merged->str(), size.str());
      }
      *merged = broadcast(*merged, size);
      ++merged;
    }
  }
  return result;
}

Value fit(GraphBuilder& b, Value x, const Shape& shape) {
  x = with_rank(b, x, shape.size());
  Shape fitted = b.shape(x);
  for (size_t i = 0; i < shape.size(); ++i) fitted[i] = fitted[i] == 1 ? 1 : shape[i];
  return broadcast_to(b, x, fitted);
}

Value map(GraphBuilder& b, const Values& inputs, const std::function<Reg(Expr&, std::span<const Reg>)>& body) {
  std::vector<Shape> shapes;
  for (const Value input : inputs) shapes.push_back(b.shape(input));
  const Shape shape = broadcast_shapes(b, shapes);
  Expr expr;
  Values operands;
  std::vector<Reg> registers;
  for (const Value input : inputs) {
    const DType dtype = b.dtype(input);
    const Tensor* known = b.graph().constant(input);
    if (known != nullptr && known->size() == 1) {
      registers.push_back(is_float(dtype) ? expr.constant(dtype, to_doubles(*known)[0])
                                          : expr.integer(dtype, to_ints(*known)[0]));
      continue;
    }
    const Value operand = fit(b, input, shape);
    const auto position = std::find(operands.begin(), operands.end(), operand) - operands.begin();
    if (position == std::ssize(operands)) operands.push_back(operand);
    registers.push_back(expr.load(position, dtype));
  }
  expr.finish(body(expr, registers));
  const bool is_copy = expr.code().size() == 1 && expr[0].opcode == Opcode::load;
  return broadcast_to(b, is_copy ? operands[expr[0].integer] : b.add1(Map{expr}, operands), shape);
}

Value apply(GraphBuilder& b, Opcode opcode, const Values& inputs) {
  return map(b, inputs, [&](Expr& e, std::span<const Reg> in) {
    return e.apply(opcode, in[0], in.size() > 1 ? in[1] : -1, in.size() > 2 ? in[2] : -1);
  });
}

Value apply(GraphBuilder& b, Opcode opcode, Value x, double y) {
  return map(b, {x},
             [&](Expr& e, std::span<const Reg> in) { return e.apply(opcode, in[0], e.constant(b.dtype(x), y)); });
}

Value cast(GraphBuilder& b, Value x, DType to) {
  return b.dtype(x) == to ? x : map(b, {x}, [&](Expr& e, std::span<const Reg> in) { return e.cast(in[0], to); });
}

Value matmul(GraphBuilder& b, Value x, Value y) {
  if (b.rank(x) == 0 || b.rank(y) == 0) fail("cannot multiply {} by {} as matrices", b.type(x).str(), b.type(y).str());
  if (b.rank(y) == 1) return squeeze(b, matmul(b, x, unsqueeze(b, y, {1})), {-1});
  if (b.rank(x) == 1) return squeeze(b, matmul(b, unsqueeze(b, x, {0}), y), {-2});
  const Shape left = b.shape(x);
  const Shape right = b.shape(y);
  const Shape batch = broadcast_shapes(b, {{left.begin(), left.end() - 2}, {right.begin(), right.end() - 2}});
  const auto fitted = [&](Value operand, const Shape& own) {
    Shape shape = batch;
    shape.insert(shape.end(), own.end() - 2, own.end());
    return fit(b, operand, shape);
  };
  return b.add1(MatMul{}, {fitted(x, left), fitted(y, right)});
}

Value take(GraphBuilder& b, Value data, Value indices, int64_t axis) {
  const Shape from_shape = b.shape(data);
  const Shape index_shape = b.shape(indices);
  axis = normal_axis(axis, from_shape.size());
  Gather gather{all_axes(from_shape.size()), from_shape};
  gather.shape.insert(gather.shape.erase(gather.shape.begin() + axis), index_shape.begin(), index_shape.end());
  if (const std::optional<Range> range = as_range(b, indices, from_shape[axis])) {
    return reshape(b, slice_axis(b, data, axis, range->start, range->size, range->step), gather.shape);
  }
  gather.from[axis] = kIndexed;
  for (size_t a = axis + 1; a < from_shape.size(); ++a) gather.from[a] += std::ssize(index_shape) - 1;
  Shape placed(gather.shape.size(), 1);
  std::copy(index_shape.begin(), index_shape.end(), placed.begin() + axis);
  return b.add1(gather, {data, reshape(b, indices, placed)});
}

Value non_zero(GraphBuilder& b, Value x) {
  const Shape shape = b.shape(x);
  const Dim total = element_count(shape);
  const Values found = b.add(NonZero{}, {reshape(b, cast(b, x, DType::boolean), {total})});
  const Dim count = read_dims(b, found[1], 0, std::min(total.upper(), kUnbounded))[0];
  const Value positions = reshape(b, slice_axis(b, found[0], 0, 0, count), {1, count});
  if (shape.size() <= 1) return slice_axis(b, positions, 0, 0, std::ssize(shape));
  Shape strides;
  for (size_t i = 0; i < shape.size(); ++i) strides.push_back(element_count(std::span(shape).subspan(i + 1)));
  const auto column = [&](const Shape& values) { return unsqueeze(b, from_dims(b, values), {1}); };
  return map(b, {positions, column(strides), column(shape)}, [](Expr& e, std::span<const Reg> in) {
    return e.apply(Opcode::rem, e.apply(Opcode::div, in[0], in[1]), in[2]);
  });
}

}  // namespace camshaft::core::ops
