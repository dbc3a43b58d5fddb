// Exporters have no slice assignment. They scatter with indices built from ranges, or cut, edit and join.
#include <algorithm>

#include "ir/rewrite.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/affine_index.h"
#include "passes/analysis/strides.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// The slice that a gather reads or a scatter writes.
struct Region {
  Shape data;  ///< The data's shape, with any axis split that a flattened index runs over.
  ops::Slice slice;
  /// For each axis of the data, the axis of the result or updates that runs along it, or -1.
  Ints along;
};

/// Adds the next axis of the data, whose coordinate is `index`. False unless that steps evenly along at most one axis.
bool add_axis(Region& region, const View& index, const Dim& length, const Shape& shape) {
  int64_t along = -1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index.strides[axis] == 0) continue;
    if (along >= 0 || !index.strides[axis].is_static()) return false;
    along = static_cast<int64_t>(axis);
  }
  if (along >= 0 && std::count(region.along.begin(), region.along.end(), along) > 0) return false;
  const Dim step = along < 0 ? 1 : index.strides[along], size = along < 0 ? 1 : shape[along];
  const Dim end = index.offset + (size - 1) * step;
  const Dim &least = step.value() > 0 ? index.offset : end, &most = step.value() > 0 ? end : index.offset;
  const Dim wrap = most.upper() < 0 ? length : 0;
  if (wrap == 0 && least.lower() < 0) return false;
  // An index that is provably out of range is left for the op to report. Otherwise the slice guards its bounds.
  if (is_at_most(0, least + wrap) == 0 || is_at_most(most + wrap + 1, length) == 0) return false;
  region.data.push_back(length);
  region.slice.starts.push_back(index.offset + wrap);
  region.slice.steps.push_back(step);
  region.slice.sizes.push_back(size);
  region.along.push_back(along);
  return true;
}

/// The coordinate on `axis`.
View coordinate(const Shape& shape, size_t axis) {
  View view{shape, Shape(shape.size()), 0};
  if (shape[axis] != 1) view.strides[axis] = 1;
  return view;
}

/// Adds an axis of the data that `index` runs over once, in row-major order of several axes, as those axes.
bool add_flattened_axes(Region& region, View index, const Dim& length, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) index.shape[axis] = index.strides[axis] == 0 ? 1 : shape[axis];
  if (index != View::dense(index.shape) || element_count(index.shape) != length) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index.shape[axis] != 1 && !add_axis(region, coordinate(shape, axis), shape[axis], shape)) return false;
  }
  return region.data.size() <= kMaxRank;
}

std::optional<Region> find_region(const Graph& graph, const Ints& from, const Shape& data, const Shape& shape,
                                  std::span<const Value> indices) {
  if (is_empty(shape)) return std::nullopt;
  Region region;
  size_t next = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const bool is_indexed = from[axis] == ops::kIndexed;
    const std::optional<View> index =
        is_indexed ? as_affine_index(graph, indices[next++]) : coordinate(shape, from[axis]);
    if (!index ||
        (!add_axis(region, *index, data[axis], shape) && !add_flattened_axes(region, *index, data[axis], shape)))
      return std::nullopt;
  }
  return region;
}

/// The data's axes in the order of the axes that run along them.
Ints order_of(const Region& region) {
  Ints order = identity_order(region.along.size());
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return region.along[a] < region.along[b]; });
  return order;
}

/// `shape`, with size 1 on the axes that run along no axis of the data.
Shape covered(const Region& region, const Shape& shape) {
  Shape result(shape.size(), 1);
  for (int64_t axis : region.along) {
    if (axis >= 0) result[axis] = shape[axis];
  }
  return result;
}

Value assign(GraphBuilder& b, Value x, Value value, ops::Assign op) {
  const Graph& graph = b.graph();
  if (b.shape(value) == b.shape(x) && op.starts == Shape(op.starts.size(), 0) && op.steps == Shape(op.steps.size(), 1))
    return value;
  if (const auto* transpose = graph.made_by<ops::Transpose>(x)) {
    const Ints order = transpose->order, back = ops::inverse_order(order);
    const Value source = graph.producer(x)->inputs[0];
    const Value result =
        assign(b, source, transposed(b, value, back), {permuted(op.starts, back), permuted(op.steps, back)});
    return transposed(b, result, order);
  }
  const auto is_region = [&](Value part) {
    const auto* slice = graph.made_by<ops::Slice>(part);
    return slice != nullptr && graph.producer(part)->inputs[0] == x && slice->starts == op.starts &&
           slice->steps == op.steps;
  };
  if (is_region(value)) return x;
  // An assignment into a slice that is then put back is one assignment.
  if (const auto* inner = graph.made_by<ops::Assign>(value);
      inner != nullptr && is_region(graph.producer(value)->inputs[0])) {
    for (size_t axis = 0; axis < op.starts.size(); ++axis) {
      op.starts[axis] = op.starts[axis] + inner->starts[axis] * op.steps[axis];
      op.steps[axis] = op.steps[axis] * inner->steps[axis];
    }
    value = graph.producer(value)->inputs[1];
  }
  return b.add1(op, {x, value});
}

Values from_gather(GraphBuilder& b, const ops::Gather& gather, const Values& inputs) {
  const auto region =
      find_region(b.graph(), gather.from, b.shape(inputs[0]), gather.shape, std::span(inputs).subspan(1));
  if (!region) return {};
  const Value ordered =
      transposed(b, viewed(b, region->slice, reshaped(b, inputs[0], region->data)), order_of(*region));
  return {ops::broadcast_to(b, reshaped(b, ordered, covered(*region, gather.shape)), gather.shape)};
}

Values from_scatter(GraphBuilder& b, const ops::Scatter& scatter, const Values& inputs) {
  const Shape updates = b.shape(inputs[1]);
  const auto region = find_region(b.graph(), scatter.from, b.shape(inputs[0]), updates, std::span(inputs).subspan(2));
  if (!region || region->data != b.shape(inputs[0]) || covered(*region, updates) != updates) return {};
  const Ints order = order_of(*region);
  Value value = transposed(b, reshaped(b, inputs[1], permuted(region->slice.sizes, order)), ops::inverse_order(order));
  if (scatter.combine != ops::Scatter::Combine::replace) {
    if (b.dtype(value) == DType::boolean) return {};
    constexpr Opcode kCombine[] = {Opcode::add, Opcode::mul, Opcode::min, Opcode::max};
    value =
        ops::apply(b, kCombine[static_cast<int>(scatter.combine) - 1], {viewed(b, region->slice, inputs[0]), value});
  }
  return {assign(b, inputs[0], value, {region->slice.starts, region->slice.steps})};
}

/// The tensor of `shape` that `part` was cut from, if the concatenation puts it back where it was.
Value cut_from(const Graph& graph, Value part, const Shape& starts, const Shape& shape) {
  const auto* slice = graph.made_by<ops::Slice>(part);
  if (slice == nullptr || slice->starts != starts || slice->steps != Shape(shape.size(), 1)) return {};
  const Value source = graph.producer(part)->inputs[0];
  return graph.type(source).shape == shape ? source : Value{};
}

Values from_concat(GraphBuilder& b, int64_t axis, const Values& parts, const Shape& shape) {
  std::vector<std::pair<Value, Shape>> edits;
  Shape starts(shape.size(), 0);
  Value whole;
  Dim kept = 0;
  for (Value part : parts) {
    const Value source = cut_from(b.graph(), part, starts, shape);
    const Dim size = b.shape(part)[axis];
    if (source && (!whole || whole == source)) {
      whole = source;
      kept = kept + size;
    } else {
      edits.emplace_back(part, starts);
    }
    starts[axis] = starts[axis] + size;
  }
  // Where most of it is new, writing the parts side by side moves less.
  if (!whole || (!edits.empty() && is_at_most(shape[axis], kept * 2) == 0)) return {};
  for (const auto& [part, position] : edits) whole = assign(b, whole, part, {position, Shape(shape.size(), 1)});
  return {whole};
}

Values recognize(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  if (is_rearrangement(node.op)) return {viewed(b, node.op, r[node.inputs[0]])};
  if (const auto* gather = node.op.as<ops::Gather>()) return from_gather(b, *gather, r[node.inputs]);
  if (const auto* scatter = node.op.as<ops::Scatter>()) return from_scatter(b, *scatter, r[node.inputs]);
  const auto* concat = node.op.as<ops::Concat>();
  return concat != nullptr ? from_concat(b, concat->axis, r[node.inputs], r.source.type(node.outputs[0]).shape)
                           : Values{};
}

}  // namespace

Graph recognize_slices(const Graph& graph) { return rewrite(graph, recognize); }

}  // namespace camshaft::core::passes
