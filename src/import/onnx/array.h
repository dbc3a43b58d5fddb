// Graph values with NumPy's notation, so that a converter reads like the formula that it implements.
#pragma once

#include <memory>
#include <vector>

#include "ir/builder.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace camshaft::core::onnx {

class Array;
using Arrays = std::vector<Array>;

/// An argument of elementwise maths. A number or a size takes the type of the arrays beside it.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const Array& array) : array(&array) {}
  Operand(const Dim& size) : size(&size) {}
  Operand(double number) : number(number) {}
  Operand(int number) : number(number) {}
  Operand(int64_t number) : number(static_cast<double>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  const Array* array = nullptr;
  const Dim* size = nullptr;
  double number = 0;
};

/// Elementwise maths with broadcasting. At least one operand is an array.
Array compute(Opcode opcode, std::initializer_list<Operand> operands);

/// A tensor in a graph, or nothing. Elementwise maths on arrays of one shape gathers into one Map, which is added when
/// its value is first needed, so narrow floats are rounded once. Axes may count from the end.
class Array {
 public:
  Array() = default;
  Array(GraphBuilder& builder, Value value);
  Array(const Array&);
  Array& operator=(const Array&);
  ~Array();

  explicit operator bool() const { return state_ != nullptr; }
  GraphBuilder& builder() const;
  Value value() const;
  /// Ends the Map that is being gathered.
  Array stored() const { return {builder(), value()}; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  /// `axis` in [0, rank).
  int64_t axis(int64_t axis) const;
  const Dim& size(int64_t axis) const;
  /// The sizes of the axes in [first, last), or from `first` on.
  Shape sizes(int64_t first, int64_t last) const;
  Shape sizes(int64_t first) const { return sizes(first, rank()); }
  Dim count() const { return element_count(shape()); }
  /// Throws unless the rank is in range. `what` is this array's name in the operator's definition.
  const Array& require_rank(std::string_view what, int64_t least, int64_t most) const;
  const Array& require_rank(std::string_view what, int64_t rank) const { return require_rank(what, rank, rank); }

  /// The one result of `op` on this array and `others`.
  Array through(const Op& op, const Arrays& others = {}) const;
  Array cast(DType to) const;
  /// In the type in which arithmetic is carried.
  Array wide() const { return cast(widened(dtype())); }

  Array reshape(const Shape& shape) const;
  Array flatten() const { return reshape({count()}); }
  /// This vector, laid along one axis of an array of that rank.
  Array along(int64_t axis, int64_t rank) const;
  /// With the axes in [first, last) reshaped to `sizes`.
  Array regroup(int64_t first, int64_t last, const Shape& sizes) const;
  Array transpose(const Ints& order) const;
  Array move_axis(int64_t from, int64_t to) const;
  Array channels_last() const { return move_axis(1, -1); }
  Array channels_first() const { return move_axis(-1, 1); }
  Array squeeze(const Ints& axes) const;
  Array unsqueeze(const Ints& axes) const;
  Array broadcast_to(const Shape& shape) const;
  /// Checks that it broadcasts to `shape`, and gives it that rank.
  Array fit(const Shape& shape) const;
  Array slice(int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1) const;
  Array flip(int64_t axis) const;
  /// One position of an axis, which is dropped.
  Array at(int64_t axis, const Dim& index) const { return slice(axis, index, 1).squeeze({axis}); }
  Array take(const Array& indices, int64_t axis) const;
  /// Surrounds one axis with `fill`.
  Array pad(int64_t axis, const Dim& before, const Dim& after, double fill = 0) const;

  // Reduced axes stay, with size 1.
  Array reduce(ops::Reduce::Kind kind, const Ints& axes) const;
  Array sum(const Ints& axes) const { return reduce(ops::Reduce::Kind::sum, axes); }
  Array mean(const Ints& axes) const { return reduce(ops::Reduce::Kind::mean, axes); }
  Array largest(const Ints& axes) const { return reduce(ops::Reduce::Kind::max, axes); }
  Array smallest(const Ints& axes) const { return reduce(ops::Reduce::Kind::min, axes); }

  Array apply(Opcode opcode) const { return compute(opcode, {*this}); }
  Array operator-() const { return apply(Opcode::neg); }
  Array operator~() const { return apply(Opcode::bit_not); }
  friend Array operator+(Operand a, Operand b) { return compute(Opcode::add, {a, b}); }
  friend Array operator-(Operand a, Operand b) { return compute(Opcode::sub, {a, b}); }
  friend Array operator*(Operand a, Operand b) { return compute(Opcode::mul, {a, b}); }
  friend Array operator/(Operand a, Operand b) { return compute(Opcode::div, {a, b}); }
  /// Has the divisor's sign.
  friend Array operator%(Operand a, Operand b) { return compute(Opcode::mod, {a, b}); }
  friend Array operator<(Operand a, Operand b) { return compute(Opcode::less, {a, b}); }
  friend Array operator>(Operand a, Operand b) { return compute(Opcode::less, {b, a}); }
  friend Array operator<=(Operand a, Operand b) { return compute(Opcode::less_equal, {a, b}); }
  friend Array operator>=(Operand a, Operand b) { return compute(Opcode::less_equal, {b, a}); }
  friend Array operator&(Operand a, Operand b) { return compute(Opcode::bit_and, {a, b}); }
  friend Array operator|(Operand a, Operand b) { return compute(Opcode::bit_or, {a, b}); }
  friend Array operator^(Operand a, Operand b) { return compute(Opcode::bit_xor, {a, b}); }

 private:
  friend class Formula;
  struct State;
  std::shared_ptr<const State> state_;
};

inline Array equal(Operand a, Operand b) { return compute(Opcode::equal, {a, b}); }
inline Array minimum(Operand a, Operand b) { return compute(Opcode::min, {a, b}); }
inline Array maximum(Operand a, Operand b) { return compute(Opcode::max, {a, b}); }
inline Array clamp(Operand x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Array power(Operand a, Operand b) { return compute(Opcode::pow, {a, b}); }
inline Array where(const Array& test, Operand a, Operand b) { return compute(Opcode::select, {test, a, b}); }
inline Array abs(const Array& x) { return x.apply(Opcode::abs); }
inline Array floor(const Array& x) { return x.apply(Opcode::floor); }
inline Array ceil(const Array& x) { return x.apply(Opcode::ceil); }
inline Array sqrt(const Array& x) { return x.apply(Opcode::sqrt); }
inline Array exp(const Array& x) { return x.apply(Opcode::exp); }
inline Array log(const Array& x) { return x.apply(Opcode::log); }
/// `x * factor`, or `x` itself when that is 1.
Array scaled(const Array& x, double factor);
/// `x + bias`, or `x` itself when there is no bias. The bias may not enlarge it.
Array biased(const Array& x, const Array& bias);

Array constant(GraphBuilder& b, const Tensor& tensor);
Array full(GraphBuilder& b, DType dtype, const Shape& shape, double value);
/// An int64 scalar.
Array size_array(GraphBuilder& b, const Dim& size);
Array iota(GraphBuilder& b, const Dim& length);
Arrays add(GraphBuilder& b, const Op& op, const Arrays& inputs);
Values values_of(const Arrays& arrays);
Array concat(const Arrays& parts, int64_t axis);
Array stack(Arrays parts, int64_t axis);
/// The sizes must add up to the axis's.
Arrays split_into(const Array& x, int64_t axis, const Shape& sizes);
/// NumPy's `repeat`.
Array repeat_each(const Array& x, int64_t axis, const Dim& times);
Array matmul(const Array& x, const Array& y);

/// How one axis of the data is addressed: by an axis of the result (or of the updates), or by indices.
struct Coordinate {
  // NOLINTBEGIN(google-explicit-constructor)
  Coordinate(int64_t axis) : from(axis) {}
  Coordinate(const Array& indices) : indices(indices) {}
  // NOLINTEND(google-explicit-constructor)

  int64_t from = ops::kIndexed;
  Array indices;
};
using Coordinates = std::vector<Coordinate>;

/// Each axis addressed by the same axis of the result.
Coordinates same_axes(int64_t rank);
Array gather(const Array& data, const Coordinates& coordinates, const Shape& shape);
Array scatter(const Array& data, const Coordinates& coordinates, const Array& updates,
              ops::Scatter::Combine combine = ops::Scatter::Combine::replace);
/// Where no two updates go to one element.
Array scatter_unique(const Array& data, const Coordinates& coordinates, const Array& updates);

/// first, first + 1, ..., last - 1.
Ints axis_range(int64_t first, int64_t last);
Shape joined(Shape first, const Shape& second);
/// Requires two sizes to be equal, now or at run time.
void require_equal(GraphBuilder& b, const Dim& actual, const Dim& expected, std::string_view what);
/// `size / parts`, requiring that it divides evenly.
Dim divide_evenly(GraphBuilder& b, const Dim& size, const Dim& parts, std::string_view what);

}  // namespace camshaft::core::onnx
