#include "plugins/composites.h"

namespace camshaft::trt {
namespace {

/// In FP32.
Value skip_sum(const LayerContext& s) {
  s.require_broadcast({s[0], s[1]});
  const auto real = [&](int32_t i) {
    const float scale = scale_of(*s.layer.getInput(i));
    if (!is_float(s.dtype(s[i])) && scale == 0)
      fail("its input {} is not floating-point, so it needs a dynamic range", i);
    return restore(s, s[i], {s.dtype(s[i]), TensorFormat::kLINEAR, scale}, {}, DType::f32);
  };
  return s.op("Add", {real(0), real(1)});
}

Value normalized(const LayerContext& s, Value rows, const Settings& settings) {
  constexpr double kEpsilon = 1.2e-7;
  return s.op("LayerNormalization", {rows, settings.vector(s, "gamma"), settings.vector(s, "beta")},
              {{"epsilon", kEpsilon}});
}

Value like_input(const LayerContext& s, Value y) {
  return s.cast(y, is_float(s.dtype(s[0])) ? s.dtype(s[0]) : DType::f32);
}

/// Centres and sizes as corners.
Value as_corners(const Ops& s, Value boxes) {
  const Value centre = s.slice(boxes, -1, 0, 2), half = s.op("Mul", {s.slice(boxes, -1, 2, 4), s.like(boxes, 0.5)});
  return s.concat({s.op("Sub", {centre, half}), s.op("Add", {centre, half})}, -1);
}

/// Boxes that are given as changes to anchors [1 or N, B, 4].
Value decoded(const Ops& s, Value boxes, Value anchors, bool centred) {
  if (s.rank(anchors) != 3) fail("its anchors must be [1,B,4] or [N,B,4], but are {}", to_text(s.dims(anchors)));
  if (s.rank(boxes) == 4) anchors = s.unsqueeze(anchors, {2});
  const auto first = [&](Value x) { return s.slice(x, -1, 0, 2); };
  const auto second = [&](Value x) { return s.slice(x, -1, 2, 4); };
  if (centred) {
    return s.concat({s.op("Add", {s.op("Mul", {first(boxes), second(anchors)}), first(anchors)}),
                     s.op("Mul", {s.op("Exp", {second(boxes)}), second(anchors)})},
                    -1);
  }
  const auto in_order = [&](Value x) {
    return s.concat({s.op("Min", {first(x), second(x)}), s.op("Max", {first(x), second(x)})}, -1);
  };
  return s.op("Add", {in_order(boxes), in_order(anchors)});
}

/// The scores as probabilities, with minus infinity for those that cannot be chosen.
Value eligible_scores(const LayerContext& s, const Settings& settings) {
  Value scores = s.cast(s[1], DType::f32);
  if (settings.number("score_activation", 0) != 0) scores = s.op("Sigmoid", {scores});
  const Value never = s.like(scores, -INFINITY), classes = s.iota(s.size(scores, 2));
  const Value background = s.integer(static_cast<int64_t>(settings.number("background_class", -1)));
  return s.op("Where", {s.op("Equal", {classes, background}), never, scores});
}

}  // namespace

Values skip_layer_norm(const LayerContext& s, const Settings& settings) {
  if (s.rank(s[0]) < 3) fail("its inputs must be [S, B, E, 1, 1], but are {}", to_text(s.dims(s[0])));
  const Value sum = skip_sum(s);
  Value rows = s.reshape(sum, s.list({s.shape(sum, 0, 2), s.shape(settings.vector(s, "gamma"))}));
  if (settings.has("bias")) rows = s.op("Add", {rows, settings.vector(s, "bias")});
  return {like_input(s, s.reshape(normalized(s, rows, settings), s.shape(sum)))};
}

Values interleaved_skip_layer_norm(const LayerContext& s, const Settings& settings) {
  if (s.rank(s[0]) != 4) fail("its inputs must be [1, E, S, 1], but are {}", to_text(s.dims(s[0])));
  const Value sum = skip_sum(s);
  return {like_input(s, s.move_axis(normalized(s, s.move_axis(sum, 1, 3), settings), 3, 1)), like_input(s, sum)};
}

Values efficient_nms(const LayerContext& s, const Settings& settings) {
  if (s.rank(s[1]) != 3) fail("its scores must be [N,B,C], but are {}", to_text(s.dims(s[1])));
  Value boxes = s.cast(s[0], DType::f32), scores = eligible_scores(s, settings);
  if (s.rank(boxes) == 4 && s.dims(boxes)[2] == 1) boxes = s.squeeze(boxes, {2});
  const bool centred = settings.number("box_coding", 0) != 0;
  if (s.has(2)) boxes = decoded(s, boxes, s.cast(s[2], DType::f32), centred);
  if (centred) boxes = as_corners(s, boxes);
  std::optional<Value> best_classes;
  if (settings.number("class_agnostic", 0) != 0) {
    if (s.rank(boxes) == 4) fail("class_agnostic is not supported with a box for each class");
    const Values best = s.ops("TopK", {scores, s.ints({1})}, {}, 2);
    scores = best[0];
    best_classes = s.squeeze(best[1], {2});
  }
  const auto most = static_cast<int64_t>(settings.number("max_output_boxes", 100));
  const float threshold = std::nextafter(static_cast<float>(settings.number("score_threshold", 0.5)), -INFINITY);
  const Value rows =
      suppress_boxes(s, boxes, scores, s.integer(most), s.like(scores, settings.number("iou_threshold", 0.5)),
                     s.like(scores, threshold), false);

  // The survivors' scores go back to their places, from which each item takes its best.
  const Value never = s.like(scores, -INFINITY), by_class = s.transpose(scores, {0, 2, 1});
  const Value kept =
      s.op("ScatterND", {s.op("Expand", {never, s.shape(by_class)}), rows, s.op("GatherND", {by_class, rows})});
  const Values best =
      s.ops("TopK", {s.op("Pad", {s.op("Flatten", {kept}), s.ints({0, 0, 0, most}), never}), s.ints({most})}, {}, 2);
  const Value found = s.op("Greater", {best[0], never});
  const auto or_zero = [&](Value x, Value mask) { return s.op("Where", {mask, x, s.like(x, 0)}); };
  const Value place = or_zero(best[1], found), count = s.size(scores, 1), box = s.op("Mod", {place, count});
  const Value classes =
      best_classes ? s.op("GatherElements", {*best_classes, box}, {{"axis", int64_t{1}}}) : s.op("Div", {place, count});
  Value where = s.unsqueeze(box, {2});
  if (s.rank(boxes) == 4) where = s.concat({where, s.unsqueeze(classes, {2})}, 2);
  const Value chosen = s.op("GatherND", {boxes, where}, {{"batch_dims", int64_t{1}}});
  return {s.op("ReduceSum", {s.cast(found, DType::i32), s.ints({1})}),
          s.cast(or_zero(chosen, s.unsqueeze(found, {2})), s.dtype(s[0])),
          s.cast(or_zero(best[0], found), s.dtype(s[0])), s.cast(or_zero(classes, found), DType::i32)};
}

}  // namespace camshaft::trt
