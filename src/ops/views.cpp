#include "ops/views.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/fields.h"

namespace camshaft::core::ops {
namespace {

void copy_view(const Op& op, const Evaluation& e) {
  const Tensor& out = e.out[0];
  if (out.size() == 0) return;
  const Tensor in = convert(e.in[0], out.dtype());
  const View view = apply_view(op, View::dense(shape_of(in.shape()))).value();
  const size_t width = size_of(in.dtype());
  copy_strided(out.shape(), width, static_cast<const char*>(in.data()) + view.offset.eval(e.symbols) * width,
               eval(view.strides, e.symbols), out.data(), dense_strides(out.shape()));
}

}  // namespace

bool is_view(const Op& op) { return op.is<Reshape>() || op.is<Transpose>() || op.is<Broadcast>() || op.is<Slice>(); }

std::optional<View> apply_view(const Op& op, const View& view) {
  if (const auto* reshape = op.as<Reshape>()) return view.reshaped(reshape->shape);
  if (const auto* transpose = op.as<Transpose>()) return view.transposed(transpose->order);
  if (const auto* broadcast = op.as<Broadcast>()) return view.broadcast(broadcast->shape);
  if (const auto* slice = op.as<Slice>()) return view.sliced(slice->starts, slice->steps, slice->sizes);
  return std::nullopt;
}

Ints inverse_order(std::span<const int64_t> order) {
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

void require_inside(TypeContext& c, const Shape& shape, const Shape& starts, const Shape& steps, const Shape& sizes) {
  if (starts.size() != shape.size() || steps.size() != shape.size() || sizes.size() != shape.size()) {
    fail("a slice of {} needs a start, a step and a size for each axis", to_string(shape));
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (starts[i] == 0 && steps[i] == 1 && sizes[i] == shape[i]) continue;
    const Dim last = starts[i] + (sizes[i] - 1) * steps[i];
    const Dim inside = min(is_at_most(0, min(starts[i], last)), is_at_most(max(starts[i], last), shape[i] - 1));
    c.require(either(is_equal(sizes[i], 0), inside),
              fmt::format("positions {{}} to {{}} lie outside axis {}, whose size is {{}}", i),
              {starts[i], last, shape[i]});
  }
}

std::optional<Shape> move_dims(const Op& op, std::span<const DimTensor> in, size_t moved, const Ints& result) {
  bool symbolic = false;
  FieldCallbacks visitor;
  visitor.shapes = [&](const Shape& shape) { symbolic = symbolic || !is_static(shape); };
  op.inspect(visitor);
  if (symbolic) return std::nullopt;
  // The reference loop moves each formula's number in its place.
  Shape formulas;
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < in.size(); ++i) {
    if (i >= moved && !is_static(in[i].values)) return std::nullopt;
    Ints numbers = i < moved ? Ints(in[i].values.size()) : eval(in[i].values);
    if (i < moved) std::iota(numbers.begin(), numbers.end(), formulas.size());
    formulas.insert(formulas.end(), in[i].values.begin(), in[i].values.end());
    inputs.push_back(tensor_of_ints(DType::i64, in[i].shape, numbers));
  }
  const Tensor numbers(DType::i64, result);
  op.reference({inputs, {&numbers, 1}, {}});
  Shape values;
  for (const int64_t number : numbers.as<int64_t>()) values.push_back(formulas[number]);
  return values;
}

Types Reshape::infer(TypeContext& c) const {
  c.require_inputs(1);
  const Dim from = element_count(c.input(0).shape);
  const Dim to = element_count(shape);
  if (from != to) {
    c.require(is_equal(from, to),
              fmt::format("cannot reshape {} to {}: they have {{}} and {{}} elements", to_string(c.input(0).shape),
                          to_string(shape)),
              {from, to});
  }
  return {{c.input(0).dtype, shape}};
}

void Reshape::reference(const Evaluation& e) const {
  convert(e.in[0].dtype(), e.in[0].data(), e.out[0].dtype(), e.out[0].data(), e.out[0].size());
}

std::optional<Shape> Reshape::on_dims(std::span<const DimTensor> in, const Ints& /*result*/) const {
  return in[0].values;
}

Types Transpose::infer(TypeContext& c) const {
  c.require_inputs(1);
  Ints axes(c.input(0).rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
    fail("{} is not an order of the axes of {}", to_string(order), c.input(0).str());
  }
  Type result{c.input(0).dtype, {}};
  for (const int64_t axis : order) result.shape.push_back(c.input(0).shape[axis]);
  return {result};
}

void Transpose::reference(const Evaluation& e) const { copy_view(*this, e); }

std::optional<Shape> Transpose::on_dims(std::span<const DimTensor> in, const Ints& result) const {
  return move_dims(*this, in, 1, result);
}

Types Broadcast::infer(TypeContext& c) const {
  c.require_inputs(1);
  const Shape& from = c.input(0).shape;
  if (from.size() != shape.size()) fail("cannot broadcast {} to {}", to_string(from), to_string(shape));
  for (size_t i = 0; i < shape.size(); ++i) {
    if (from[i] == 1 || from[i] == shape[i]) continue;
    c.require(either(is_equal(from[i], 1), is_equal(from[i], shape[i])),
              fmt::format("cannot broadcast {} to {}: axis {} has size {{}}, which is neither 1 nor {{}}",
                          to_string(from), to_string(shape), i),
              {from[i], shape[i]});
  }
  return {{c.input(0).dtype, shape}};
}

void Broadcast::reference(const Evaluation& e) const { copy_view(*this, e); }

std::optional<Shape> Broadcast::on_dims(std::span<const DimTensor> in, const Ints& result) const {
  return move_dims(*this, in, 1, result);
}

Types Slice::infer(TypeContext& c) const {
  c.require_inputs(1);
  require_inside(c, c.input(0).shape, starts, steps, sizes);
  return {{c.input(0).dtype, sizes}};
}

void Slice::reference(const Evaluation& e) const { copy_view(*this, e); }

std::optional<Shape> Slice::on_dims(std::span<const DimTensor> in, const Ints& result) const {
  return move_dims(*this, in, 1, result);
}

CAMSHAFT_DEFINE_OP(Reshape);
CAMSHAFT_DEFINE_OP(Transpose);
CAMSHAFT_DEFINE_OP(Broadcast);
CAMSHAFT_DEFINE_OP(Slice);

}  // namespace camshaft::core::ops
