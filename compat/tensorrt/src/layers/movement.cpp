// Layers that make or rearrange elements.
#include <algorithm>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

Value permute(const LayerContext& s, Value x, const Permutation& permutation) {
  const int64_t rank = s.rank(x) - s.batch_axes;
  if (rank > Dims::MAX_DIMS) fail("it would have {} axes, and the most is 8", rank);
  const Ints given(permutation.order, permutation.order + rank), identity = range(0, rank);
  if (!std::is_permutation(given.begin(), given.end(), identity.begin())) {
    fail("{} is not an order of the axes of {}", to_text(given), to_text(s.seen_dims(x)));
  }
  Ints order(s.batch_axes, 0);
  for (const int64_t axis : given) order.push_back(axis + s.batch_axes);
  return given == identity ? x : s.transpose(x, order);
}

/// DEFAULT mode, where the data and the indices share their first axis.
Value gather_by_item(const LayerContext& s, Value data, Value indices, int64_t axis) {
  if (axis == 0) fail("it cannot gather along an axis that is elementwise");
  const int64_t picked = s.rank(indices) - 1;
  if (s.dims(indices)[0] == 1) return s.op("Gather", {data, s.squeeze(indices, {0})}, {{"axis", axis}});
  if (s.dims(data)[0] == 1) {
    return s.move_axis(s.op("Gather", {s.squeeze(data, {0}), indices}, {{"axis", axis - 1}}), axis - 1, 0);
  }
  const Value y = s.op("GatherND", {s.move_axis(data, axis, 1), s.unsqueeze(s.cast(indices, DType::i64), {-1})},
                       {{"batch_dims", int64_t{1}}});
  Ints order = range(0, s.rank(y));
  std::rotate(order.begin() + 1, order.begin() + 1 + picked, order.begin() + picked + axis);
  return s.transpose(y, order);
}

Value linspace(const LayerContext& s, const IFillLayer& layer, Value shape, Value first, Value steps) {
  const int64_t rank = s.dims(shape)[0];
  if (!s.has(2) && rank != 1) fail("LINSPACE of rank {} needs a step for each axis, as input 2", rank);
  Value y = first;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value positions = s.cast(s.along(s.iota(s.element(shape, axis)), axis, rank), s.dtype(first));
    y = s.op("Add", {y, s.op("Mul", {positions, s.element(s.reshape(steps, Ints{rank}), axis)})});
  }
  return s.cast(y, to_dtype(layer.getToType()));
}

/// Reorders `rows` by `keys`. Rows with equal keys keep their order.
Value sorted_rows(const LayerContext& s, Value rows, Value keys, bool falling) {
  return s.op("Gather", {rows, s.ops("TopK", {keys, s.shape(keys)}, {{"largest", int64_t{falling}}}, 2)[1]});
}

/// Rows (batch, class, box) of the boxes that survive, for boxes [N,B,4] or [N,B,C,4] and scores [N,B,C].
Value suppress_boxes(const Ops& ops, Value boxes, Value scores, Value most_per_class, Value iou_threshold,
                     Value score_threshold, bool centred) {
  if (ops.rank(scores) != 3 || (ops.rank(boxes) != 3 && ops.rank(boxes) != 4)) {
    fail("it needs boxes [N,B,4] or [N,B,C,4] and scores [N,B,C], but has {} and {}", to_text(ops.dims(boxes)),
         to_text(ops.dims(scores)));
  }
  const auto run = [&](Value b, Value s) {
    return ops.op("NonMaxSuppression",
                  {ops.cast(b, DType::f32), ops.cast(s, DType::f32), most_per_class,
                   ops.cast(iou_threshold, DType::f32), ops.cast(score_threshold, DType::f32)},
                  {{"center_point_box", int64_t{centred}}});
  };
  const Value by_class = ops.transpose(scores, {0, 2, 1});
  if (ops.rank(boxes) == 3) return run(boxes, by_class);
  // Each class has boxes of its own, so it counts as a batch item.
  const Value count = ops.size(scores, 1), classes = ops.size(scores, 2), any = ops.integer(-1);
  const Value spread = ops.op("Expand", {ops.transpose(boxes, {0, 2, 1, 3}), ops.list({classes, ops.ints({1, 1})})});
  const Value rows = run(ops.reshape(spread, ops.list({any, count, ops.integer(4)})),
                         ops.reshape(by_class, ops.list({any, ops.integer(1), count})));
  const Value item = ops.slice(rows, 1, 0, 1);
  return ops.concat({ops.op("Div", {item, classes}), ops.op("Mod", {item, classes}), ops.slice(rows, 1, 2, 3)}, 1);
}

/// Rules out all but each batch item's `limit` best scores.
Value best_scores(const LayerContext& s, Value scores, int64_t limit) {
  const Ints dims = s.dims(scores);
  if (dims[1] >= 0 && dims[2] >= 0 && dims[1] * dims[2] <= limit) return scores;
  const Value flat = s.op("Flatten", {scores});
  const Values best = s.ops("TopK", {flat, s.op("Min", {s.shape(flat, 1, 2), s.ints({limit})})}, {}, 2);
  const Value none = s.op("Expand", {s.like(scores, -INFINITY), s.shape(flat)});
  return s.reshape(s.op("ScatterElements", {none, best[1], best[0]}, {{"axis", int64_t{1}}}), s.shape(scores));
}

}  // namespace

Values lower(const LayerContext& s, const IConstantLayer& layer) {
  const Value x = s.weights(layer.getWeights(), to_ints(layer.getDimensions()), WeightsRole::kCONSTANT);
  return {s.unsqueeze(x, range(0, s.batch_axes))};
}

Values lower(const LayerContext& s, const IShapeLayer&) {
  s.require_explicit_batch();
  return {s.shape(s[0])};
}

Values lower(const LayerContext& s, const IShuffleLayer& layer) {
  Value x = permute(s, s[0], layer.getFirstTranspose());
  const Attributes zeros = {{"allowzero", int64_t{!layer.getZeroIsPlaceholder()}}};
  if (s.has(1)) {
    x = s.op("Reshape", {x, s.sizes(1)}, zeros);
  } else if (layer.getReshapeDimensions().nbDims >= 0) {
    x = s.op("Reshape", {x, s.list({s.shape(x, 0, s.batch_axes), s.ints(to_ints(layer.getReshapeDimensions()))})},
             zeros);
  }
  return {permute(s, x, layer.getSecondTranspose())};
}

Values lower(const LayerContext& s, const IConcatenationLayer& layer) {
  Values parts = s.promoted(s.inputs());
  for (Value& part : parts) part = s.lowering.for_each_item(s, part);
  return {s.concat(parts, s.axis(parts[0], layer.getAxis()))};
}

Values lower(const LayerContext& s, const ISqueezeLayer&) { return {s.op("Squeeze", {s[0], s.sizes(1)})}; }
Values lower(const LayerContext& s, const IUnsqueezeLayer&) { return {s.op("Unsqueeze", {s[0], s.sizes(1)})}; }

Values lower(const LayerContext& s, const IGatherLayer& layer) {
  const int64_t shared = layer.getNbElementWiseDims() + s.batch_axes;
  if (layer.getMode() == GatherMode::kND) {
    s.require_explicit_batch();
    return {s.op("GatherND", {s[0], s.sizes(1)}, {{"batch_dims", shared}})};
  }
  const int64_t axis = s.axis(s[0], layer.getGatherAxis());
  if (layer.getMode() == GatherMode::kELEMENT) return {s.op("GatherElements", {s[0], s.sizes(1)}, {{"axis", axis}})};
  if (shared < 0 || shared > std::min<int64_t>(s.rank(s[1]), 1)) fail("it cannot have {} elementwise axes", shared);
  return {shared == 0 ? s.op("Gather", {s[0], s[1]}, {{"axis", axis}}) : gather_by_item(s, s[0], s[1], axis)};
}

Values lower(const LayerContext& s, const IScatterLayer& layer) {
  const Values x = s.promoted({s[0], s[2]});
  if (layer.getMode() == ScatterMode::kND) return {s.op("ScatterND", {x[0], s.sizes(1), x[1]})};
  return {s.op("ScatterElements", {x[0], s.sizes(1), x[1]}, {{"axis", s.axis(x[0], layer.getAxis())}})};
}

Values lower(const LayerContext& s, const IFillLayer& layer) {
  s.require_explicit_batch();
  const Value shape = s.has(0) ? s.sizes(0) : s.ints(to_ints(layer.getDimensions()));
  const DType result = to_dtype(layer.getToType()), type = is_float(result) ? DType::f32 : result;
  const Value alpha = s.has(1) ? s.cast(s[1], type) : s.graph.scalar(type, layer.getAlpha());
  const Value beta = s.has(2) ? s.cast(s[2], type) : s.graph.scalar(type, layer.getBeta());
  if (layer.getOperation() == FillOperation::kLINSPACE) return {linspace(s, layer, shape, alpha, beta)};
  const bool uniform = layer.getOperation() == FillOperation::kRANDOM_UNIFORM;
  const Value noise = s.op(uniform ? "RandomUniformLike" : "RandomNormalLike", {s.op("Expand", {alpha, shape})});
  return {s.cast(s.op("Add", {alpha, s.op("Mul", {noise, uniform ? s.op("Sub", {beta, alpha}) : beta})}), result)};
}

Values lower(const LayerContext& s, const IOneHotLayer& layer) {
  return {s.op("OneHot", {s[0], s.sizes(2), s[1]}, {{"axis", int64_t{layer.getAxis()}}})};
}

Values lower(const LayerContext& s, const INonZeroLayer& layer) {
  s.require_explicit_batch();
  return {s.cast(s.op("NonZero", {s[0]}), to_dtype(layer.getIndicesType()))};
}

Values lower(const LayerContext& s, const IReverseSequenceLayer& layer) {
  const int64_t batch = s.axis(s[0], layer.getBatchAxis()), time = s.axis(s[0], layer.getSequenceAxis());
  return {s.op("ReverseSequence", {s[0], s.sizes(1)}, {{"batch_axis", batch}, {"time_axis", time}})};
}

Values lower(const LayerContext& s, const INMSLayer& layer) {
  const auto threshold = [&](size_t input) { return s.has(input) ? s[input] : s.graph.scalar(DType::f32, 0); };
  const Value scores = s.rank(s[1]) == 3 ? best_scores(s, s[1], layer.getTopKBoxLimit()) : s[1];
  Value rows = suppress_boxes(s, s[0], scores, s.sizes(2), threshold(3), threshold(4),
                              layer.getBoundingBoxFormat() == BoundingBoxFormat::kCENTER_SIZES);
  rows = sorted_rows(s, rows, s.op("GatherND", {s.transpose(scores, {0, 2, 1}), rows}), true);
  rows = sorted_rows(s, rows, s.squeeze(s.slice(rows, 1, 0, 1), {1}), false);
  return {s.cast(rows, to_dtype(layer.getIndicesType())), s.cast(s.size(rows, 0), DType::i32)};
}

}  // namespace camshaft::trt
