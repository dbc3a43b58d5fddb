#include "api/graph_selection.h"

#include <algorithm>

#include "base/error.h"
#include "ops/make.h"
#include "ops/movement.h"

namespace camshaft::core {

Selection::Selection(GraphBuilder& builder, Value x, const std::vector<Index>& index, Lookup lookup)
    : b_(builder), x_(x), x_shape_(builder.shape(x)), lookup_(std::move(lookup)) {
  size_t taken = 0, ellipses = 0;
  for (const Index& item : index) {
    taken += axes_taken(item);
    ellipses += std::holds_alternative<Ellipsis>(item) ? 1 : 0;
  }
  if (ellipses > 1) fail("an index can have only one ellipsis");
  if (taken > x_shape_.size()) fail("the index takes {} axes, but {} has {}", taken, b_.type(x).str(), x_shape_.size());

  // The picks' axes stand where the picks do if those are side by side, and else first. Integers count as picks here.
  size_t runs = 0;
  bool in_run = false;
  for (const Index& item : index) {
    const bool picks = std::holds_alternative<int64_t>(item) || std::holds_alternative<camshaft::Value>(item);
    if (picks && !in_run) {
      picked_axis_ = runs == 0 ? region_shape_.size() : 0;
      ++runs;
    }
    in_run = picks;

    if (const auto* position = std::get_if<int64_t>(&item)) add_position(*position);
    if (const auto* array = std::get_if<camshaft::Value>(&item)) add_array(lookup_(*array));
    if (const auto* slice = std::get_if<Slice>(&item)) add_slice(*slice);
    if (std::holds_alternative<NewAxis>(item)) region_shape_.emplace_back(1);
    if (std::holds_alternative<Ellipsis>(item)) {
      for (size_t i = taken; i < x_shape_.size(); ++i) add_slice({});
    }
  }
  while (sizes_.size() < x_shape_.size()) add_slice({});
}

size_t Selection::axes_taken(const Index& item) const {
  if (const auto* given = std::get_if<camshaft::Value>(&item)) {
    const Value array = lookup_(*given);
    return b_.dtype(array) == DType::boolean ? b_.rank(array) : 1;
  }
  return std::holds_alternative<int64_t>(item) || std::holds_alternative<Slice>(item) ? 1 : 0;
}

std::optional<Dim> Selection::bound(const Bound& given) {
  if (const auto* number = std::get_if<int64_t>(&given)) return *number;
  if (std::holds_alternative<std::monostate>(given)) return std::nullopt;
  const Value value = lookup_(std::get<camshaft::Value>(given));
  if (!is_integer(b_.dtype(value)) || b_.rank(value) != 0) {
    fail("a slice's bound must be an integer scalar, not {} of shape {}", name_of(b_.dtype(value)),
         to_string(b_.shape(value)));
  }
  return ops::read_dims(b_, value)[0];
}

void Selection::take(const Dim& start, const Dim& step, const Dim& size) {
  starts_.push_back(start);
  steps_.push_back(size == 1 ? 1 : step);
  sizes_.push_back(size);
}

void Selection::add_slice(const Slice& slice) {
  const std::optional<Dim> start = bound(slice.start);
  const std::optional<Dim> stop = bound(slice.stop);
  const Dim step = bound(slice.step).value_or(1);
  b_.require(1 - is_equal(step, 0), "a slice's step cannot be zero");
  const ops::Range range = ops::python_range(x_shape_[sizes_.size()], start, stop, step);
  take(range.start, range.step, range.size);
  region_shape_.push_back(range.size);
}

void Selection::add_position(const Dim& position) {
  const Dim& size = x_shape_[sizes_.size()];
  const Dim near = position.is_static() ? std::clamp(position.value(), -kUnbounded - 1, kUnbounded) : position;
  b_.require(min(is_at_most(-size, near), is_at_most(near, size - 1)),
             fmt::format("index {{}} is out of range for axis {}, whose size is {{}}", sizes_.size()),
             {position, size});
  take(select(is_at_most(0, near), near, near + size), 1, 1);
}

void Selection::add_array(Value array) {
  const Type type = b_.type(array);
  if (is_float(type.dtype)) fail("an array in an index must hold integers or booleans, not {}", name_of(type.dtype));
  if (type.dtype != DType::boolean) {
    if (type.rank() == 0) return add_position(ops::read_dims(b_, array)[0]);
    picks_.push_back({type.dtype == DType::i32 ? array : ops::cast(b_, array, DType::i64), region_shape_.size()});
    return add_slice({});
  }

  const size_t first = region_shape_.size();
  for (const Dim& size : type.shape) {
    const Dim& expected = x_shape_[sizes_.size()];
    b_.require(is_equal(size, expected), fmt::format("the mask has size {{}} where axis {} has {{}}", sizes_.size()),
               {size, expected});
    add_slice({});
  }
  if (type.rank() == 0) region_shape_.emplace_back(1);  // A lone boolean keeps or drops a new axis.
  picks_.push_back({ops::reshape(b_, array, Shape(region_shape_.begin() + first, region_shape_.end())), first});
}

Value Selection::region() { return ops::reshape(b_, ops::slice(b_, x_, starts_, steps_, sizes_), region_shape_); }

const Selection::Picked& Selection::picked() {
  if (picked_) return *picked_;
  Picked picked{Ints(region_shape_.size(), 0)};
  std::vector<Shape> shapes;
  const auto add = [&](size_t axis, Value positions) {
    picked.from[axis] = ops::kIndexed;
    picked.positions.push_back(positions);
    shapes.push_back(b_.shape(positions));
  };
  for (const auto& [array, axis] : picks_) {
    if (b_.dtype(array) != DType::boolean) {
      add(axis, array);
      continue;
    }
    const Value rows = ops::non_zero(b_, array);
    for (size_t i = 0; i < b_.rank(array); ++i) {
      add(axis + i, ops::squeeze(b_, ops::slice_axis(b_, rows, 0, static_cast<int64_t>(i), 1), {0}));
    }
  }

  const Shape common = ops::broadcast_shapes(b_, shapes);
  for (size_t axis = 0; axis < region_shape_.size(); ++axis) {
    if (picked.from[axis] == ops::kIndexed) continue;
    picked.from[axis] = std::ssize(picked.shape) + (picked.shape.size() < picked_axis_ ? 0 : std::ssize(common));
    picked.shape.push_back(region_shape_[axis]);
  }
  const size_t after = picked.shape.size() - picked_axis_;
  picked.shape.insert(picked.shape.begin() + picked_axis_, common.begin(), common.end());
  for (Value& positions : picked.positions) {
    positions = ops::fit(b_, positions, common);
    Shape placed = b_.shape(positions);
    placed.insert(placed.begin(), picked_axis_, 1);
    placed.insert(placed.end(), after, 1);
    positions = ops::reshape(b_, positions, placed);
  }
  return picked_.emplace(std::move(picked));
}

Value Selection::read() {
  if (picks_.empty()) return region();
  Values inputs = picked().positions;
  inputs.insert(inputs.begin(), region());
  return b_.add1(ops::Gather{picked().from, picked().shape}, inputs);
}

/// Adds or drops leading axes of size 1.
Value Selection::with_rank(Value value, size_t rank) {
  Shape shape = b_.shape(value);
  for (; shape.size() > rank; shape.erase(shape.begin())) {
    b_.require(is_equal(shape[0], 1),
               fmt::format("the value has {} axes and the selection {}, so its leading sizes must be 1, not {{}}",
                           b_.rank(value), rank),
               {shape[0]});
  }
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return ops::reshape(b_, value, shape);
}

/// The new region, when one mask picks and every pick gets the same value. That needs no count of the picks.
std::optional<Value> Selection::select_under_mask(Value value) {
  if (picks_.size() != 1 || b_.dtype(picks_[0].array) != DType::boolean) return std::nullopt;
  const auto& [mask, axis] = picks_[0];
  const size_t covered = b_.rank(mask);
  value = with_rank(value, region_shape_.size() - covered + 1);
  Shape value_shape = b_.shape(value);
  if (value_shape[picked_axis_] != 1) return std::nullopt;

  value_shape.erase(value_shape.begin() + picked_axis_);
  value_shape.insert(value_shape.begin() + axis, covered, 1);
  Shape mask_shape = b_.shape(mask);
  mask_shape.resize(region_shape_.size() - axis, 1);
  value = ops::fit(b_, ops::reshape(b_, value, value_shape), region_shape_);
  return ops::apply(b_, Opcode::select, {ops::reshape(b_, mask, mask_shape), value, region()});
}

/// The region after its picks have got `value`.
Value Selection::write_picks(Value value) {
  if (const std::optional<Value> selected = select_under_mask(value)) return *selected;
  const Shape& shape = picked().shape;
  Values inputs = picked().positions;
  inputs.insert(inputs.begin(), {region(), ops::broadcast_to(b_, with_rank(value, shape.size()), shape)});
  return b_.add1(ops::Scatter{picked().from}, inputs);
}

Value Selection::write(Value value) {
  value = ops::cast(b_, value, b_.dtype(x_));
  value = picks_.empty() ? ops::broadcast_to(b_, with_rank(value, region_shape_.size()), region_shape_)
                         : write_picks(value);
  value = ops::reshape(b_, value, sizes_);
  const size_t rank = x_shape_.size();
  const bool whole = sizes_ == x_shape_ && starts_ == Shape(rank, 0) && steps_ == Shape(rank, 1);
  return whole ? value : b_.add1(ops::Assign{starts_, steps_}, {x_, value});
}

}  // namespace camshaft::core
