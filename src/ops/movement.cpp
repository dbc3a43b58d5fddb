#include "ops/movement.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "ops/loops.h"
#include "ops/make.h"
#include "ops/views.h"

namespace camshaft::core::ops {
namespace {

void require_one_dtype(TypeContext& c, size_t count) {
  for (size_t i = 1; i < count; ++i) {
    if (c.input(i).dtype == c.input(0).dtype) continue;
    fail("the inputs must have one type, but are {} and {}; cast one", c.input(0).str(), c.input(i).str());
  }
}

void copy_all(const Tensor& from, const Tensor& to) {
  convert(from.dtype(), from.data(), to.dtype(), to.data(), to.size());
}

void write_slice(const Tensor& part, const Tensor& whole, const Ints& starts, const Ints& steps) {
  if (part.size() == 0) return;
  const Tensor source = convert(part, whole.dtype());
  const size_t width = size_of(whole.dtype());
  Ints strides = dense_strides(whole.shape());
  char* target = static_cast<char*>(whole.data()) + dot(starts, strides) * width;
  for (size_t i = 0; i < strides.size(); ++i) strides[i] *= part.shape()[i] == 1 ? 0 : steps[i];
  copy_strided(part.shape(), width, source.data(), dense_strides(part.shape()), target, strides);
}

/// The type rule of the indices that start at input `first`, and address input 0 from positions of `shape`.
void check_addressing(TypeContext& c, const Ints& from, const Shape& shape, size_t first) {
  c.require_inputs(first + std::count(from.begin(), from.end(), kIndexed));
  const Type& data = c.input(0);
  if (from.size() != data.rank()) fail("{} needs {} coordinates, not {}", data.str(), data.rank(), from.size());
  for (size_t i = first; i < c.inputs().size(); ++i) {
    const Type& indices = c.input(i);
    if (indices.dtype != DType::i32 && indices.dtype != DType::i64)
      fail("indices must be int32 or int64, not {}", indices.str());
    c.require_fits(indices.shape, shape, "the index tensor");
  }
  for (size_t a = 0; a < from.size(); ++a) {
    if (from[a] == kIndexed) {
      c.require(either(is_at_most(1, data.shape[a]), is_equal(element_count(shape), 0)),
                fmt::format("axis {} is empty, so no index into it is in range", a));
    } else if (from[a] < 0 || from[a] >= std::ssize(shape)) {
      fail("{} has no axis {}", to_string(shape), from[a]);
    } else {
      c.require(is_at_most(shape[from[a]], data.shape[a]),
                fmt::format("axis {} of the data has size {{}}, but {{}} positions are addressed", a),
                {data.shape[a], shape[from[a]]});
    }
  }
}

/// Calls `visit(position, element)` with each dense position of `shape` and the element of the data that it addresses.
template <class Visit>
void for_each_address(const Ints& from, const Ints& data, std::span<const Tensor> indices, const Ints& shape,
                      const Visit& visit) {
  std::vector<std::pair<Ints, Ints>> tables;
  for (const Tensor& tensor : indices) tables.emplace_back(to_ints(tensor), broadcast_strides(tensor.shape()));
  int64_t position = 0;
  for_each_index(shape, [&](const Ints& index) {
    int64_t element = 0;
    auto table = tables.begin();
    for (size_t a = 0; a < from.size(); ++a) {
      const int64_t i = from[a] == kIndexed ? table->first[dot(index, table->second)] : index[from[a]];
      if (i < -data[a] || i >= data[a]) throw Error(index_fault_text(i, data[a]));
      if (from[a] == kIndexed) ++table;
      element = element * data[a] + (i < 0 ? i + data[a] : i);
    }
    visit(position++, element);
  });
}

}  // namespace

std::string index_fault_text(int64_t index, int64_t size) {
  return fmt::format("index {} is out of range for an axis of size {}; the valid range is [{}, {}]", index, size, -size,
                     size - 1);
}

Types Concat::infer(TypeContext& c) const {
  c.require_inputs(1, SIZE_MAX);
  c.require_axis(0, axis);
  require_one_dtype(c, c.inputs().size());
  Type result = c.input(0);
  for (const Type& part : c.inputs().subspan(1)) {
    const auto clash = [&] {
      return fmt::format("cannot join {} and {} on axis {}", c.input(0).str(), part.str(), axis);
    };
    if (part.rank() != result.rank()) fail("{}: the ranks differ", clash());
    for (int64_t i = 0; i < std::ssize(result.shape); ++i) {
      if (i == axis || part.shape[i] == result.shape[i]) continue;
      c.require(is_equal(result.shape[i], part.shape[i]),
                fmt::format("{}: axis {} has sizes {{}} and {{}}", clash(), i), {result.shape[i], part.shape[i]});
      if (part.shape[i].is_static()) result.shape[i] = part.shape[i];
    }
    result.shape[axis] = result.shape[axis] + part.shape[axis];
  }
  return {result};
}

void Concat::reference(const Evaluation& e) const {
  Ints starts(e.out[0].shape().size());
  for (const Tensor& part : e.in) {
    write_slice(part, e.out[0], starts, Ints(starts.size(), 1));
    starts[axis] += part.shape()[axis];
  }
}

std::optional<Shape> Concat::on_dims(std::span<const DimTensor> in, const Ints& result) const {
  return move_dims(*this, in, in.size(), result);
}

Types Assign::infer(TypeContext& c) const {
  c.require_inputs(2);
  require_one_dtype(c, 2);
  require_inside(c, c.input(0).shape, starts, steps, c.input(1).shape);
  for (const Dim& step : steps) c.require(1 - is_equal(step, 0), "a slice's step cannot be zero");
  return {c.input(0)};
}

void Assign::reference(const Evaluation& e) const {
  copy_all(e.in[0], e.out[0]);
  write_slice(e.in[1], e.out[0], eval(starts, e.symbols), eval(steps, e.symbols));
}

Types Pad::infer(TypeContext& c) const {
  c.require_inputs(2);
  require_one_dtype(c, 2);
  Type result = c.input(0);
  if (before.size() != result.rank() || after.size() != result.rank())
    fail("{} needs padding for each axis", result.str());
  if (element_count(c.input(1).shape) != 1) fail("the padding value must be a scalar, not {}", c.input(1).str());
  for (size_t i = 0; i < result.rank(); ++i) {
    c.require(is_at_most(0, min(before[i], after[i])), "the padding {} and {} cannot be negative",
              {before[i], after[i]});
    result.shape[i] = result.shape[i] + before[i] + after[i];
  }
  return {result};
}

void Pad::reference(const Evaluation& e) const {
  const Tensor& out = e.out[0];
  const Ints& shape = out.shape();
  const Tensor value = convert(e.in[1], out.dtype());
  copy_strided(shape, size_of(out.dtype()), value.data(), Ints(shape.size()), out.data(), dense_strides(shape));
  write_slice(e.in[0], out, eval(before, e.symbols), Ints(shape.size(), 1));
}

Values Pad::decompose(GraphBuilder& b, const Values& in) const {
  Shape shape = b.shape(in[0]);
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = shape[i] + before[i] + after[i];
  const Value background = broadcast_to(b, reshape(b, in[1], {}), shape);
  return b.add(Assign{before, Shape(shape.size(), 1)}, {background, in[0]});
}

Types Gather::infer(TypeContext& c) const {
  check_addressing(c, from, shape, 1);
  return {{c.input(0).dtype, shape}};
}

void Gather::reference(const Evaluation& e) const {
  const Tensor data = convert(e.in[0], e.out[0].dtype());
  const size_t width = size_of(data.dtype());
  for_each_address(from, data.shape(), e.in.subspan(1), e.out[0].shape(), [&](int64_t position, int64_t element) {
    std::memcpy(static_cast<char*>(e.out[0].data()) + position * width,
                static_cast<const char*>(data.data()) + element * width, width);
  });
}

std::optional<Shape> Gather::on_dims(std::span<const DimTensor> in, const Ints& result) const {
  return move_dims(*this, in, 1, result);
}

Types Scatter::infer(TypeContext& c) const {
  c.require_inputs(2, SIZE_MAX);
  require_one_dtype(c, 2);
  check_addressing(c, from, c.input(1).shape, 2);
  return {c.input(0)};
}

void Scatter::reference(const Evaluation& e) const {
  const Order order{e.in[0].dtype()};
  with_carrier(order.dtype, [&]<class T>(T) {
    std::vector<T> data = read<T>(e.in[0]);
    const std::vector<T> updates = read<T>(e.in[1]);
    for_each_address(from, e.in[0].shape(), e.in.subspan(2), e.in[1].shape(), [&](int64_t position, int64_t element) {
      T& x = data[element];
      const T y = updates[position];
      x = combine == Combine::replace ? y
          : combine == Combine::add   ? x + y
          : combine == Combine::mul   ? x * y
                                      : order.extreme(x, y, combine == Combine::max);
    });
    write(e.out[0], data);
  });
}

CAMSHAFT_DEFINE_OP(Concat);
CAMSHAFT_DEFINE_OP(Assign);
CAMSHAFT_DEFINE_OP(Pad);
CAMSHAFT_DEFINE_OP(Gather);
CAMSHAFT_DEFINE_OP(Scatter);

}  // namespace camshaft::core::ops
