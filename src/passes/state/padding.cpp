#include "passes/state/padding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ir/fields.h"
#include "ir/rewrite.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace camshaft::core::passes {
namespace {

using ops::apply;

Ints all_axes(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints indexed_along(size_t axis, size_t rank) {
  Ints from = all_axes(rank);
  from[axis] = ops::kIndexed;
  return from;
}

[[noreturn]] void refuse() { fail("it depends on the caches' length in a way that a fixed buffer cannot serve"); }

double identity_of(ops::Reduce::Kind kind, DType dtype) {
  using enum ops::Reduce::Kind;
  if (kind == sum || kind == mean) return 0;
  if (kind == product) return 1;
  if (dtype == DType::boolean) return kind == min ? 1 : 0;
  return kind == min ? INFINITY : -INFINITY;
}

}  // namespace

Padder::Padder(const Graph& source, GraphBuilder& b, Growth& growth, Value length)
    : source_(source), b_(b), growth_(growth), length_(length), values_(source.value_count()), buffers_(values_) {}

void Padder::set_input(Value input, Value padded) { values_[input.index()] = padded; }

void Padder::set_cache(Value input, Value buffer) {
  Shape sizes = shape(input);
  for (Dim& size : sizes) size = growth_.when_full(size);
  buffers_[input.index()] = buffer;
  set_input(input, ops::slice(b_, buffer, Shape(sizes.size(), 0), Shape(sizes.size(), 1), sizes));
}

Shape Padder::shape(Value source) {
  Shape sizes = source_.type(source).shape;
  for (Dim& size : sizes) size = growth_.simplified(size);
  return sizes;
}

bool Padder::grows(Value source, int64_t axis) { return growth_.varies(shape(source)[axis]); }

bool Padder::grows(Value source) {
  return std::ranges::any_of(shape(source), [&](const Dim& size) { return growth_.varies(size); });
}

Values Padder::inputs_of(const Node& node) const {
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back((*this)[input]);
  return inputs;
}

Op Padder::padded(const Op& op) {
  FieldCallbacks visitor;
  visitor.changes = true;
  visitor.shapes = [&](Shape& sizes) {
    for (Dim& size : sizes) size = growth_.when_full(growth_.simplified(size));
  };
  return op.transformed(visitor);
}

Value Padder::data_of(const Dim& size) {
  const Dim simple = growth_.simplified(size);
  if (!growth_.varies(simple)) return ops::from_dims(b_, {simple}, true);
  Value sum;
  for (const Term& term : DimAlgebra::terms(simple)) {
    Value product = term.coefficient != 1 || term.factors.empty() ? data_of(term.coefficient) : Value{};
    for (const AtomPtr& factor : term.factors)
      product = product ? apply(b_, Opcode::mul, {product, data_of(*factor)}) : data_of(*factor);
    sum = sum ? apply(b_, Opcode::add, {sum, product}) : product;
  }
  return sum;
}

Value Padder::data_of(const Atom& atom) {
  using enum Atom::Kind;
  const Dim whole = atom.kind == symbol ? Dim(atom.symbol) : DimAlgebra::apply(atom.kind, atom.args);
  if (!growth_.varies(whole)) return data_of(whole);
  Values x;
  for (const Dim& argument : atom.args) x.push_back(data_of(argument));
  switch (atom.kind) {
    case symbol:
      return length_;
    case floor_div:
      return apply(b_, Opcode::div, {apply(b_, Opcode::sub, {x[0], apply(b_, Opcode::mod, x)}), x[1]});
    case min:
      return apply(b_, Opcode::min, x);
    case max:
      return apply(b_, Opcode::max, x);
    case broadcast:
      return apply(b_, Opcode::select, {apply(b_, Opcode::equal, x[0], 1), x[1], x[0]});
    case is_zero:
      return ops::cast(b_, apply(b_, Opcode::equal, x[0], 0), DType::i64);
    case is_natural:
      return ops::cast(b_, apply(b_, Opcode::less_equal, {data_of(0), x[0]}), DType::i64);
    case select:
      return apply(b_, Opcode::select, {ops::cast(b_, x[0], DType::boolean), x[1], x[2]});
    default:
      refuse();
  }
}

Value Padder::positions(const Dim& size, size_t axis, size_t rank) {
  Shape sizes(rank, 1);
  sizes[axis] = size;
  return ops::reshape(b_, ops::iota(b_, size), sizes);
}

Value Padder::masked(Value source, const Ints& axes, Value fill) {
  Value x = (*this)[source];
  for (const int64_t axis : axes) {
    if (!grows(source, axis)) continue;
    const Value position = positions(b_.shape(x)[axis], axis, b_.rank(x));
    x = apply(b_, Opcode::select, {apply(b_, Opcode::less, {position, data_of(shape(source)[axis])}), x, fill});
  }
  return x;
}

Value Padder::masked(Value source, const Ints& axes, double fill) {
  return masked(source, axes, ops::cast(b_, ops::scalar(b_, DType::f64, fill), source_.type(source).dtype));
}

Value Padder::shifted(Value x, size_t axis, const Dim& offset, const Dim& size, const Dim& step) {
  Shape sizes = b_.shape(x);
  const Dim held = std::exchange(sizes[axis], size);
  if (held == 1) return ops::broadcast_to(b_, x, sizes);
  // An empty part has no edge to repeat.
  if (held.lower() < 1) {
    Shape after(sizes.size(), 0);
    after[axis] = 1;
    x = b_.add1(ops::Pad{Shape(sizes.size(), 0), after}, {x, ops::scalar(b_, b_.dtype(x), 0)});
  }
  Value index = apply(b_, Opcode::mul, {positions(size, axis, sizes.size()), data_of(step)});
  index = apply(b_, Opcode::max, apply(b_, Opcode::sub, {index, data_of(offset)}), 0);
  index = apply(b_, Opcode::min, {index, data_of(b_.shape(x)[axis] - 1)});
  return b_.add1(ops::Gather{indexed_along(axis, sizes.size()), sizes}, {x, index});
}

Value Padder::overlaid(Value base, Value part, const Shape& starts) {
  const Shape sizes = b_.shape(base);
  Value x = (*this)[part];
  Value inside = ops::scalar(b_, DType::boolean, 1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (starts[axis] == 0 && b_.shape(x)[axis] == sizes[axis]) continue;
    x = shifted(x, axis, starts[axis], sizes[axis]);
    const Value position = positions(sizes[axis], axis, sizes.size());
    const Value has_begun = apply(b_, Opcode::less_equal, {data_of(starts[axis]), position});
    const Value goes_on = apply(b_, Opcode::less, {position, data_of(starts[axis] + shape(part)[axis])});
    inside = apply(b_, Opcode::bit_and, {inside, apply(b_, Opcode::bit_and, {has_begun, goes_on})});
  }
  return apply(b_, Opcode::select, {inside, x, base});
}

Value Padder::reshape(const Node& node) {
  const Shape from = shape(node.inputs[0]);
  const Shape to = shape(node.outputs[0]);
  const auto growing_axes = [&](const Shape& sizes) {
    std::vector<std::pair<Dim, Dim>> axes;  // Each with the number of elements outside it.
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (growth_.varies(sizes[axis])) axes.emplace_back(sizes[axis], element_count(std::span(sizes).first(axis)));
    }
    return axes;
  };
  const Op op = padded(node.op);
  if (growing_axes(from) == growing_axes(to)) return b_.add1(op, inputs_of(node));

  // The padding would move in among the elements, so each is fetched from where its number in row-major order lies.
  const Shape result = op.as<ops::Reshape>()->shape;
  Value number = data_of(0);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const Value outer = apply(b_, Opcode::mul, {number, data_of(to[axis])});
    number = apply(b_, Opcode::add, {outer, positions(result[axis], axis, to.size())});
  }
  Values inputs(from.size() + 1, (*this)[node.inputs[0]]);
  for (size_t axis = from.size(); axis-- > 0;) {
    inputs[axis + 1] = ops::fit(b_, apply(b_, Opcode::mod, {number, data_of(from[axis])}), result);
    number = apply(b_, Opcode::div, {number, data_of(from[axis])});
  }
  return b_.add1(ops::Gather{Ints(from.size(), ops::kIndexed), result}, inputs);
}

Value Padder::slice(const Node& node) {
  const ops::Slice& op = *node.op.as<ops::Slice>();
  Value x = (*this)[node.inputs[0]];
  for (size_t axis = 0; axis < op.sizes.size(); ++axis) {
    const Dim start = growth_.simplified(op.starts[axis]);
    const Dim step = growth_.simplified(op.steps[axis]);
    const Dim size = growth_.when_full(growth_.simplified(op.sizes[axis]));
    x = growth_.varies(start) || growth_.varies(step)
            ? shifted(x, axis, -start, size, step)
            : ops::slice_axis(b_, x, static_cast<int64_t>(axis), start, size, step);
  }
  return x;
}

Value Padder::concat(const Node& node) {
  const int64_t axis = node.op.as<ops::Concat>()->axis;
  if (!grows(node.outputs[0], axis)) return b_.add1(node.op, inputs_of(node));
  Shape sizes = shape(node.outputs[0]);
  const size_t rank = sizes.size();
  const Value buffer = buffers_[node.inputs[0].index()];
  if (buffer && sizes[axis] == growth_.past() + growth_.added()) {
    const Values parts = inputs_of(node);
    const Value added = ops::concat(b_, {parts.begin() + 1, parts.end()}, axis);
    const Value places = apply(b_, Opcode::add, {positions(growth_.added(), axis, rank), length_});
    const ops::Scatter append{.from = indexed_along(axis, rank), .unique_indices = true};
    return b_.add1(append, {buffer, added, places});
  }
  for (Dim& size : sizes) size = growth_.when_full(size);
  Value result = ops::broadcast_to(b_, ops::scalar(b_, source_.type(node.outputs[0]).dtype, 0), sizes);
  Shape starts(rank, 0);
  for (const Value part : node.inputs) {
    result = overlaid(result, part, starts);
    starts[axis] = starts[axis] + shape(part)[axis];
  }
  return result;
}

Value Padder::pad(const Node& node) {
  Shape sizes = shape(node.outputs[0]);
  for (Dim& size : sizes) size = growth_.when_full(size);
  const Shape& before = node.op.as<ops::Pad>()->before;
  const Value buffer = buffers_[node.inputs[0].index()];
  const Tensor* fill = source_.constant(node.inputs[1]);
  const bool appends_zeros = before == Shape(before.size(), 0) && fill != nullptr && to_doubles(*fill)[0] == 0;
  if (buffer && appends_zeros && b_.shape(buffer) == sizes) return buffer;
  return overlaid(ops::broadcast_to(b_, (*this)[node.inputs[1]], sizes), node.inputs[0], before);
}

/// A gather or scatter.
Value Padder::index(const Node& node) {
  const auto* gather = node.op.as<ops::Gather>();
  const Ints& from = gather != nullptr ? gather->from : node.op.as<ops::Scatter>()->from;
  if (gather == nullptr && grows(node.inputs[1])) refuse();
  Values inputs = inputs_of(node);
  size_t next = gather != nullptr ? 1 : 2;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != ops::kIndexed) continue;
    Value index = masked(node.inputs[next], all_axes(b_.rank(inputs[next])), 0);
    if (grows(node.inputs[0], static_cast<int64_t>(axis))) {
      const Value size = ops::cast(b_, data_of(shape(node.inputs[0])[axis]), b_.dtype(index));
      const Value from_end = apply(b_, Opcode::add, {index, size});
      index = apply(b_, Opcode::select, {apply(b_, Opcode::less, index, 0), from_end, index});
    }
    inputs[next++] = index;
  }
  return b_.add1(padded(node.op), inputs);
}

Value Padder::reduce(const Node& node) {
  const ops::Reduce& op = *node.op.as<ops::Reduce>();
  const Value input = node.inputs[0];
  const DType dtype = source_.type(input).dtype;
  const Value x = masked(input, op.axes, identity_of(op.kind, dtype));
  if (op.kind != ops::Reduce::Kind::mean || x == (*this)[input]) return b_.add1(op, {x});
  Dim count = 1;
  for (const int64_t axis : op.axes) count = count * shape(input)[axis];
  const Value sum = b_.add1(ops::Reduce{ops::Reduce::Kind::sum, op.axes}, {ops::cast(b_, x, widened(dtype))});
  return ops::cast(b_, apply(b_, Opcode::div, {sum, ops::cast(b_, data_of(count), widened(dtype))}), dtype);
}

Value Padder::attend(const Node& node) {
  ops::Attention op = *node.op.as<ops::Attention>();
  if (grows(node.inputs[0]) || grows(node.inputs[2], 3) || (op.window > 0 && !op.causal)) refuse();
  Values inputs = inputs_of(node);
  if (!grows(node.inputs[1], 2)) refuse();
  const Value keys = ops::reshape(b_, ops::cast(b_, data_of(shape(node.inputs[1])[2]), DType::i32), {1, 1, 1, 1});
  if (op.key_lengths) {
    inputs.back() = apply(b_, Opcode::min, {inputs.back(), keys});
  } else {
    inputs.push_back(keys);
  }
  op.key_lengths = true;
  return b_.add1(op, inputs);
}

Values Padder::convert(const Node& node) {
  const Op& op = node.op;
  if (const auto* formulas = op.as<FromDims>()) {
    Values elements;
    for (const Dim& size : formulas->values) elements.push_back(ops::reshape(b_, data_of(size), {1}));
    return {ops::cast(b_, ops::reshape(b_, ops::concat(b_, elements, 0), shape_of(formulas->shape)), formulas->dtype)};
  }
  if (op.is<ops::Map>() || op.is<ops::Transpose>() || op.is<ops::Broadcast>() || op.is<ops::Iota>())
    return b_.add(padded(op), inputs_of(node));
  if (op.is<ops::Reshape>()) return {reshape(node)};
  if (op.is<ops::Slice>()) return {slice(node)};
  if (op.is<ops::Concat>()) return {concat(node)};
  if (op.is<ops::Pad>()) return {pad(node)};
  if (op.is<ops::Gather>() || op.is<ops::Scatter>()) return {index(node)};
  if (op.is<ops::Reduce>()) return {reduce(node)};
  if (op.is<ops::Attention>()) return {attend(node)};
  if (const auto* assign = op.as<ops::Assign>(); assign != nullptr && assign->steps == Shape(assign->steps.size(), 1))
    return {overlaid((*this)[node.inputs[0]], node.inputs[1], assign->starts)};
  if (const auto* softmax = op.as<ops::Softmax>())
    return b_.add(op, {masked(node.inputs[0], softmax->axes, -INFINITY)});
  if (const auto* scan = op.as<ops::Cumulative>())
    return b_.add(op, {masked(node.inputs[0], {scan->axis}, scan->product ? 1 : 0)});
  if (op.is<ops::MatMul>()) {
    const int64_t last = std::ssize(shape(node.inputs[0])) - 1;
    return b_.add(op, {masked(node.inputs[0], {last}, 0), masked(node.inputs[1], {last - 1}, 0)});
  }
  const auto* norm = op.as<ops::Norm>();
  if (norm == nullptr || std::ranges::any_of(norm->axes, [&](int64_t axis) { return grows(node.inputs[0], axis); }))
    refuse();
  return b_.add(op, inputs_of(node));
}

void Padder::add(const Node& node) try {
  b_.set_origin(node.origin);
  bool varies = std::ranges::any_of(node.inputs, [&](Value input) { return grows(input); });
  FieldCallbacks visitor;
  visitor.shapes = [&](const Shape& sizes) {
    for (const Dim& size : sizes) varies = varies || growth_.varies(growth_.simplified(size));
  };
  visitor.subgraphs = [&](const Subgraph& body) {
    for (const Node& inner : body->nodes()) inner.op.inspect(visitor);
  };
  node.op.inspect(visitor);
  const Values results = varies ? convert(node) : b_.add(padded(node.op), inputs_of(node));
  for (size_t i = 0; i < results.size(); ++i) {
    for (const Dim& size : shape(node.outputs[i])) {
      if (growth_.varies(size) && size != growth_.past() + growth_.added() && !growth_.peaks_when_full(size)) refuse();
    }
    values_[node.outputs[i].index()] = results[i];
  }
  const Value buffer = node.inputs.size() == 1 ? buffers_[node.inputs[0].index()] : Value{};
  const auto* map = node.op.as<ops::Map>();
  const bool casts = map != nullptr && map->expr.code().size() == 2 && map->expr.code()[1].opcode == Opcode::cast;
  if (buffer && (node.op.is<ops::Transpose>() || casts)) buffers_[node.outputs[0].index()] = b_.add1(node.op, {buffer});
} catch (const Cancelled&) {
  throw;
} catch (const Error& error) {
  fail("{} \"{}\": {}", node.op.name(), node.origin.empty() ? "" : node.origin.front(), error.what());
}

}  // namespace camshaft::core::passes
