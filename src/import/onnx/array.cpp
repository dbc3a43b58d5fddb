#include "import/onnx/array.h"

#include <algorithm>

#include "base/error.h"
#include "ops/make.h"

namespace camshaft::core::onnx {

struct Array::State {
  GraphBuilder* builder;
  Type type;
  /// `expr` loads these. When it is empty, there is one: the array's value.
  Values operands;
  Expr expr;
};

/// Joins the maths that several arrays have gathered.
class Formula {
 public:
  Formula(GraphBuilder& builder, Shape shape) : state_{&builder, {DType::f32, std::move(shape)}} {}

  Reg read(const Array& array) {
    const Array::State& other = *array.state_;
    // Maths on a smaller array is done once, not for each element that it is broadcast to.
    const bool large = other.operands.size() > kMaxOperands || other.expr.code().size() > kMaxInstructions;
    if (other.expr.empty() || large || array.shape() != state_.type.shape) return load(array.value());
    return expr().splice(other.expr, [&](const Instruction& leaf) { return load(other.operands[leaf.integer]); });
  }
  Reg read(const Operand& operand, DType dtype) {
    if (operand.array != nullptr) return read(*operand.array);
    if (operand.size == nullptr) return expr().constant(dtype, operand.number);
    return read(size_array(*state_.builder, *operand.size).cast(dtype));
  }
  Expr& expr() { return state_.expr; }

  Array finish(Reg result) {
    state_.type.dtype = expr().finish(result).type();
    Array array;
    array.state_ = std::make_shared<Array::State>(std::move(state_));
    return array;
  }

 private:
  static constexpr size_t kMaxOperands = 4, kMaxInstructions = 32;

  Reg load(Value value) {
    Values& operands = state_.operands;
    const auto position = std::find(operands.begin(), operands.end(), value) - operands.begin();
    if (position == std::ssize(operands)) operands.push_back(value);
    return expr().load(position, state_.builder->dtype(value));
  }

  Array::State state_;
};

Array compute(Opcode opcode, std::initializer_list<Operand> operands) {
  std::vector<Shape> shapes;
  const Array* last = nullptr;
  for (const Operand& operand : operands) {
    if (operand.array == nullptr) continue;
    last = operand.array;
    shapes.push_back(last->shape());
  }
  if (last == nullptr) fail("elementwise maths needs an array");
  Formula formula(last->builder(), shapes.size() == 1 ? shapes[0] : ops::broadcast_shapes(last->builder(), shapes));
  std::array<Reg, 3> args = {-1, -1, -1};
  size_t count = 0;
  for (const Operand& operand : operands) args.at(count++) = formula.read(operand, last->dtype());
  return formula.finish(formula.expr().apply(opcode, args[0], args[1], args[2]));
}

Array::Array(GraphBuilder& builder, Value value)
    : state_(std::make_shared<State>(State{&builder, builder.type(value), {value}})) {}
Array::Array(const Array&) = default;
Array& Array::operator=(const Array&) = default;
Array::~Array() = default;

GraphBuilder& Array::builder() const {
  if (!state_) fail("a required input is missing");
  return *state_->builder;
}

const Type& Array::type() const {
  builder();
  return state_->type;
}

Value Array::value() const {
  GraphBuilder& b = builder();
  if (state_->expr.empty()) return state_->operands[0];
  return ops::map(b, state_->operands, [&](Expr& expr, std::span<const Reg> inputs) {
    return expr.splice(state_->expr, [&](const Instruction& leaf) { return inputs[leaf.integer]; });
  });
}

int64_t Array::axis(int64_t axis) const { return ops::normal_axis(axis, shape().size()); }
const Dim& Array::size(int64_t axis) const { return shape()[this->axis(axis)]; }

Shape Array::sizes(int64_t first, int64_t last) const {
  if (first < 0 || first > last || last > rank()) fail("{} has too few axes", type().str());
  return {shape().begin() + first, shape().begin() + last};
}

const Array& Array::require_rank(std::string_view what, int64_t least, int64_t most) const {
  if (rank() >= least && rank() <= most) return *this;
  if (least == most) fail("{} must have rank {}, but is {}", what, least, type().str());
  fail("{} must have a rank from {} to {}, but is {}", what, least, most, type().str());
}

Array Array::through(const Op& op, const Arrays& others) const {
  Values inputs = values_of(others);
  inputs.insert(inputs.begin(), value());
  return {builder(), builder().add1(op, inputs)};
}

Array Array::cast(DType to) const {
  if (to == dtype()) return *this;
  Formula formula(builder(), shape());
  return formula.finish(formula.expr().cast(formula.read(*this), to));
}

Array Array::reshape(const Shape& shape) const { return {builder(), ops::reshape(builder(), value(), shape)}; }

Array Array::along(int64_t axis, int64_t rank) const {
  Shape shape(rank, 1);
  shape[ops::normal_axis(axis, rank)] = count();
  return reshape(shape);
}

Array Array::regroup(int64_t first, int64_t last, const Shape& sizes) const {
  return reshape(joined(joined(this->sizes(0, first), sizes), this->sizes(last)));
}

Array Array::transpose(const Ints& order) const { return {builder(), ops::transpose(builder(), value(), order)}; }

Array Array::move_axis(int64_t from, int64_t to) const {
  Ints order = axis_range(0, rank());
  order.erase(order.begin() + axis(from));
  order.insert(order.begin() + axis(to), axis(from));
  return transpose(order);
}

Array Array::squeeze(const Ints& axes) const { return {builder(), ops::squeeze(builder(), value(), axes)}; }
Array Array::unsqueeze(const Ints& axes) const { return {builder(), ops::unsqueeze(builder(), value(), axes)}; }
Array Array::broadcast_to(const Shape& shape) const {
  return {builder(), ops::broadcast_to(builder(), value(), shape)};
}
Array Array::fit(const Shape& shape) const { return {builder(), ops::fit(builder(), value(), shape)}; }

Array Array::slice(int64_t axis, const Dim& start, const Dim& size, const Dim& step) const {
  return {builder(), ops::slice_axis(builder(), value(), this->axis(axis), start, size, step)};
}

Array Array::flip(int64_t axis) const { return slice(axis, size(axis) - 1, size(axis), -1); }

Array Array::take(const Array& indices, int64_t axis) const {
  return {builder(), ops::take(builder(), value(), indices.value(), this->axis(axis))};
}

Array Array::pad(int64_t axis, const Dim& before, const Dim& after, double fill) const {
  if (before == 0 && after == 0) return *this;
  ops::Pad op{Shape(rank(), 0), Shape(rank(), 0)};
  op.before[this->axis(axis)] = before;
  op.after[this->axis(axis)] = after;
  return through(op, {full(builder(), dtype(), {}, fill)});
}

Array Array::reduce(ops::Reduce::Kind kind, const Ints& axes) const {
  return axes.empty() ? *this : through(ops::Reduce{kind, ops::normal_axes(axes, shape().size())});
}

Array scaled(const Array& x, double factor) { return factor == 1 ? x : x * factor; }
Array biased(const Array& x, const Array& bias) { return bias ? x.stored() + bias.fit(x.shape()) : x; }

Array constant(GraphBuilder& b, const Tensor& tensor) { return {b, b.constant(tensor)}; }

Array full(GraphBuilder& b, DType dtype, const Shape& shape, double value) {
  return Array(b, ops::scalar(b, dtype, value)).broadcast_to(shape);
}

Array size_array(GraphBuilder& b, const Dim& size) { return {b, ops::from_dims(b, {size}, true)}; }
Array iota(GraphBuilder& b, const Dim& length) { return {b, ops::iota(b, length)}; }

Arrays add(GraphBuilder& b, const Op& op, const Arrays& inputs) {
  Arrays results;
  for (const Value result : b.add(op, values_of(inputs))) results.emplace_back(b, result);
  return results;
}

Values values_of(const Arrays& arrays) {
  Values values;
  for (const Array& array : arrays) values.push_back(array.value());
  return values;
}

Array concat(const Arrays& parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  GraphBuilder& b = parts[0].builder();
  return {b, ops::concat(b, values_of(parts), parts[0].axis(axis))};
}

Array stack(Arrays parts, int64_t axis) {
  for (Array& part : parts) part = part.unsqueeze({axis});
  return concat(parts, axis);
}

Arrays split_into(const Array& x, int64_t axis, const Shape& sizes) {
  Arrays parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(x.slice(axis, start, size));
    start = start + size;
  }
  require_equal(x.builder(), start, x.size(axis), "the sum of the parts");
  return parts;
}

Array repeat_each(const Array& x, int64_t axis, const Dim& times) {
  if (times == 1) return x;
  const int64_t next = x.axis(axis) + 1;
  const Shape copies = joined(joined(x.sizes(0, next), {times}), x.sizes(next));
  return x.unsqueeze({next}).broadcast_to(copies).regroup(next - 1, next + 1, {x.size(axis) * times});
}

Array matmul(const Array& x, const Array& y) { return {x.builder(), ops::matmul(x.builder(), x.value(), y.value())}; }

Coordinates same_axes(int64_t rank) {
  const Ints axes = axis_range(0, rank);
  return {axes.begin(), axes.end()};
}

namespace {

/// Appends the index inputs to `inputs`, and returns the op's `from`.
Ints address(const Coordinates& coordinates, const Shape& shape, Arrays& inputs) {
  Ints from;
  for (const Coordinate& coordinate : coordinates) {
    from.push_back(coordinate.from);
    if (coordinate.from == ops::kIndexed) inputs.push_back(coordinate.indices.fit(shape));
  }
  return from;
}

}  // namespace

Array gather(const Array& data, const Coordinates& coordinates, const Shape& shape) {
  Arrays inputs;
  const Ints from = address(coordinates, shape, inputs);
  return data.through(ops::Gather{from, shape}, inputs);
}

Array scatter(const Array& data, const Coordinates& coordinates, const Array& updates, ops::Scatter::Combine combine) {
  Arrays inputs = {updates};
  const Ints from = address(coordinates, updates.shape(), inputs);
  return data.through(ops::Scatter{from, combine}, inputs);
}

Array scatter_unique(const Array& data, const Coordinates& coordinates, const Array& updates) {
  Arrays inputs = {updates};
  const Ints from = address(coordinates, updates.shape(), inputs);
  return data.through(ops::Scatter{.from = from, .unique_indices = true}, inputs);
}

Ints axis_range(int64_t first, int64_t last) {
  Ints axes;
  for (int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void require_equal(GraphBuilder& b, const Dim& actual, const Dim& expected, std::string_view what) {
  b.require(is_equal(actual, expected), std::string(what) + " must be {}, but is {}", {expected, actual});
}

Dim divide_evenly(GraphBuilder& b, const Dim& size, const Dim& parts, std::string_view what) {
  const Dim part = floor_div(size, parts);
  b.require(is_at_most(1, parts) * is_equal(part * parts, size),
            std::string(what) + ", {}, must divide into {} equal parts", {size, parts});
  return part;
}

}  // namespace camshaft::core::onnx
