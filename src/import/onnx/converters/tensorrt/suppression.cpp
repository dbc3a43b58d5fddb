// TensorRT's plugins for non-maximum suppression. Their results have fixed sizes, so the host reads nothing mid-run.
#include <cmath>

#include "import/onnx/converters/tables.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

/// `boxes` is [N, B, 1 or C, 4], as two corners, and `scores` [N, B, C], with -infinity for what cannot be chosen.
struct Candidates {
  Array boxes, scores;
};

/// Each item's best survivors, in order. All are [N, most], and `found` says which places are filled.
struct Detections {
  Array found, scores, positions, classes;
};

Array first_pair(const Array& boxes) { return boxes.slice(-1, 0, 2); }
Array second_pair(const Array& boxes) { return boxes.slice(-1, 2, 2); }

Array low_then_high(const Array& boxes) {
  return concat({minimum(first_pair(boxes), second_pair(boxes)), maximum(first_pair(boxes), second_pair(boxes))}, -1);
}

Array corners_of_centred(const Array& boxes) {
  const Array half = second_pair(boxes) * 0.5;
  return concat({first_pair(boxes) - half, first_pair(boxes) + half}, -1);
}

/// Boxes that are given as changes to anchors.
Array decoded(const Array& changes, const Array& given_anchors, bool centred) {
  const Array anchors = given_anchors.require_rank("the anchors", 3).cast(DType::f32).unsqueeze({2});
  if (!centred) return low_then_high(changes) + low_then_high(anchors);
  const Array sizes = second_pair(anchors);
  return concat({first_pair(changes) * sizes + first_pair(anchors), exp(second_pair(changes)) * sizes}, -1);
}

Candidates read_candidates(Call& c) {
  const Array given = c[0].require_rank("the boxes", 3, 4).cast(DType::f32);
  const Array boxes = given.rank() == 3 ? given.unsqueeze({2}) : given;
  const Array scores = c[1].require_rank("the scores", 3, 4).rank() == 4 ? c[1].squeeze({3}) : c[1];
  require_equal(c.b, boxes.size(0), scores.size(0), "the boxes' batch size");
  require_equal(c.b, boxes.size(1), scores.size(1), "the number of boxes");
  if (boxes.size(2) != 1) require_equal(c.b, boxes.size(2), scores.size(2), "the number of the boxes' classes");
  require_equal(c.b, boxes.size(3), 4, "the number of a box's coordinates");
  const Shape shape = joined(scores.sizes(0, 2), {boxes.size(2) == 1 ? 1 : scores.size(2), 4});
  return {boxes.reshape(shape), scores.cast(DType::f32)};
}

Array eligible_scores(const Array& scores, const Array& is_high_enough, int64_t background) {
  return where(is_high_enough & ~equal(iota(scores.builder(), scores.size(2)), background), scores, -INFINITY);
}

/// The boxes [..., 4] at positions and of classes that broadcast together, and that have the batch first.
Array pick(const Array& boxes, const Array& positions, const Array& classes) {
  const int64_t rank = positions.rank();
  const Array column = boxes.size(2) == 1 ? size_array(boxes.builder(), 0) : classes.unsqueeze({rank});
  return gather(boxes, {0, positions.unsqueeze({rank}), column, rank}, joined(positions.shape(), {4}));
}

/// Suppresses within each class, among its `considered` best. The boxes must have their low corners first.
Detections suppress(const Candidates& candidates, const Dim& considered, double overlap, int64_t most) {
  GraphBuilder& b = candidates.scores.builder();
  const Dim batch = candidates.scores.size(0), classes = candidates.scores.size(2);
  const Arrays sorted = add(b, ops::TopK{2, considered}, {candidates.scores.transpose({0, 2, 1})});
  const Array boxes = pick(candidates.boxes, sorted[1], iota(b, classes).along(1, 3));
  const Array eligible = (sorted[0] > -INFINITY).reshape({batch * classes, considered});
  const Array kept =
      boxes.reshape({batch * classes, considered, 4})
          .through(ops::NonMaxSuppression{}, {eligible, full(b, DType::f32, {}, overlap), size_array(b, most)});

  // Padding gives every item at least `most` to choose from.
  const Dim count = classes * considered, missing = max(most - count, 0);
  const auto by_item = [&](const Array& x, double fill) { return x.reshape({batch, count}).pad(1, 0, missing, fill); };
  const Array survivors = where(kept.reshape(sorted[0].shape()), sorted[0], -INFINITY);
  const Arrays best = add(b, ops::TopK{1, most}, {by_item(survivors, -INFINITY)});
  const Array found = best[0] > -INFINITY;
  const Array positions = gather(by_item(sorted[1], 0), {0, best[1]}, best[1].shape());
  return {found, best[0], positions, where(found, best[1] / max(considered, 1), 0)};
}

/// As `suppress`, but a box also suppresses those of other classes.
Detections suppress_across_classes(const Candidates& candidates, double overlap, int64_t most) {
  const auto& [boxes, scores] = candidates;
  if (boxes.size(2) != 1) {
    const Dim count = scores.size(1) * scores.size(2);
    Detections all =
        suppress({boxes.regroup(1, 3, {count, 1}), scores.regroup(1, 3, {count, 1})}, count, overlap, most);
    all.classes = all.positions % scores.size(2);
    all.positions = all.positions / scores.size(2);
    return all;
  }
  // A shared box would suppress itself in all but its best class.
  Detections best = suppress({boxes, scores.largest({2})}, scores.size(1), overlap, most);
  best.classes = gather(scores.through(ops::ArgReduce{2}).squeeze({2}), {0, best.positions}, best.positions.shape());
  return best;
}

/// The count [N, 1], the boxes and the scores, with zeros in the places that are not filled.
Arrays detection_results(const Detections& detections, const Array& boxes, DType dtype) {
  const Array& found = detections.found;
  const Array chosen = pick(boxes, detections.positions, detections.classes);
  return {found.cast(DType::i32).sum({1}), where(found.unsqueeze({2}), chosen, 0).cast(dtype),
          where(found, detections.scores, 0).cast(dtype)};
}

Results efficient_nms(Call& c) {
  read_plugin_version(c, {"1"});
  auto [boxes, scores] = read_candidates(c);
  const bool centred = c.flag("box_coding");
  if (c.has(2)) boxes = decoded(boxes, c[2], centred);
  if (centred) boxes = corners_of_centred(boxes);
  if (c.integer("score_activation", 0) != 0) scores = scores.apply(Opcode::sigmoid);
  scores = eligible_scores(scores, scores >= c.real("score_threshold", 0.5), c.integer("background_class", -1));
  const Candidates candidates{low_then_high(boxes), scores};
  const double overlap = c.real("iou_threshold", 0.5);
  const int64_t most = c.positive("max_output_boxes", 100);
  const Detections detections = c.integer("class_agnostic", 0) != 0
                                    ? suppress_across_classes(candidates, overlap, most)
                                    : suppress(candidates, scores.size(1), overlap, most);
  Arrays results = detection_results(detections, boxes, c[0].dtype());
  results.push_back(where(detections.found, detections.classes, 0).cast(DType::i32));
  return results;
}

/// Gives rows of (item, class, box). Those that were found come first, and the last of them is repeated to the end.
Results efficient_nms_indices(Call& c) {
  read_plugin_version(c, {"1"});
  auto [boxes, scores] = read_candidates(c);
  if (c.flag("center_point_box")) boxes = corners_of_centred(boxes);
  scores = eligible_scores(scores, scores >= c.real("score_threshold", 0.5), -1);
  const Detections detections = suppress({low_then_high(boxes), scores}, scores.size(1), c.real("iou_threshold", 0.5),
                                         c.positive("max_output_boxes_per_class", 100));
  const Array items = iota(c.b, scores.size(0)).along(0, 2).broadcast_to(detections.found.shape());
  const Array rows = stack({items.flatten(), detections.classes.flatten(), detections.positions.flatten()}, 1);
  const Array found = detections.found.flatten().cast(DType::i32);
  const Array count = found.sum({0}).cast(DType::i64);
  const Array found_first = add(c.b, ops::TopK{0, found.size(0)}, {found})[1];
  const Array places = found_first.take(minimum(iota(c.b, found.size(0)), maximum(count - 1, 0)), 0);
  return where(count > 0, rows.take(places, 0), 0).cast(DType::i32);
}

/// By the fields topK and keepTopK. Caffe's boxes in pixels include their last row and column.
Detections suppress_top_k(Call& c, const Candidates& candidates, bool in_pixels, double overlap) {
  c.ignore("scoreBits");  // It allows a rougher sort, and does not ask for one.
  Array extents = low_then_high(candidates.boxes);
  if (in_pixels) extents = concat({first_pair(extents), second_pair(extents) + 1}, -1);
  const Dim considered = min(candidates.scores.size(1), Dim(c.positive("topK")));
  return suppress({extents, candidates.scores}, considered, overlap, c.positive("keepTopK"));
}

Results batched_nms(Call& c) {
  read_plugin_version(c, {"1"});
  auto [boxes, scores] = read_candidates(c);
  if (c.has_attribute("numClasses")) require_equal(c.b, c.integer("numClasses"), scores.size(2), "numClasses");
  if (c.has_attribute("shareLocation")) {
    const Dim wanted = c.flag("shareLocation") ? 1 : scores.size(2);
    require_equal(c.b, boxes.size(2), wanted, "with this shareLocation, the number of the boxes' classes");
  }
  scores = eligible_scores(scores, scores > c.real("scoreThreshold"), c.integer("backgroundLabelId", -1));
  const bool normalized = c.flag("isNormalized", true);
  const bool in_pixels = c.flag("caffeSemantics", true) && !normalized;
  const Detections detections = suppress_top_k(c, {boxes, scores}, in_pixels, c.real("iouThreshold"));
  const bool clips = c.flag("clipBoxes", true) && normalized;
  Arrays results = detection_results(detections, clips ? clamp(boxes, 0, 1) : boxes, c[0].dtype());
  if (c.type == "BatchedNMS_TRT") results[0] = results[0].squeeze({1});
  results.push_back(where(detections.found, detections.classes, -1).cast(c[0].dtype()));
  return results;
}

/// SSD's boxes, from changes to the priors. Those are [N, 2, B, 1, 4]: corners, and then variances.
Array decoded_from_priors(Call& c, Array changes, const Array& priors) {
  enum Coding : uint8_t { corners, centre_and_size, corners_by_size, tensorflow };
  const int64_t coding = c.integer("codeType", tensorflow);
  if (coding < corners || coding > tensorflow) fail("codeType must be from 0 to 3, but is {}", coding);
  if (coding == tensorflow) changes = concat({first_pair(changes).flip(-1), second_pair(changes).flip(-1)}, -1);
  if (!c.flag("varianceEncodedInTarget") || coding == tensorflow) changes = changes * priors.at(1, 1);
  const Array prior = priors.at(1, 0), sizes = second_pair(prior) - first_pair(prior);
  if (coding == corners) return prior + changes;
  if (coding == corners_by_size) return prior + changes * concat({sizes, sizes}, -1);
  const Array centres = first_pair(prior) + (first_pair(changes) + 0.5) * sizes;
  return corners_of_centred(concat({centres, exp(second_pair(changes)) * sizes}, -1));
}

/// Gives rows of (item, class, score, box), and each item's count as the bits of a float.
Results detection_output(Call& c) {
  read_plugin_version(c, {"1"});
  const Ints order = c.integers("inputOrder", Ints{0, 2, 1});
  require_equal(c.b, std::ssize(order), 3, "the length of inputOrder");
  const auto input = [&](size_t which) { return c[order[which]].cast(DType::f32); };
  const Dim batch = input(0).size(0), classes = c.positive("numClasses");
  const Dim count = divide_evenly(c.b, element_count(input(1).sizes(1)), classes, "the number of confidences");
  Array priors = input(2).reshape({input(2).size(0), 2, count, 1, 4});
  if (c.flag("isBatchAgnostic", true) && c.type == "NMS_TRT") priors = priors.slice(0, 0, 1);
  const Array changes = input(0).reshape({batch, count, c.flag("shareLocation") ? 1 : classes, 4});
  const Array boxes = decoded_from_priors(c, changes, priors);
  Array scores = input(1).reshape({batch, count, classes});
  if (c.flag("confSigmoid")) scores = scores.apply(Opcode::sigmoid);
  scores = eligible_scores(scores, scores > c.real("confidenceThreshold"), c.integer("backgroundLabelId", 0));

  const Detections best = suppress_top_k(c, {boxes, scores}, !c.flag("isNormalized"), c.real("nmsThreshold"));
  const Arrays results = detection_results(best, clamp(boxes, 0, 1), DType::f32);
  const Array items = iota(c.b, batch).along(0, 2).broadcast_to(best.found.shape()).cast(DType::f32);
  const Array labels = stack({items, where(best.found, best.classes, -1).cast(DType::f32), results[2]}, 2);
  return Arrays{concat({labels, results[1]}, 2).cast(c[0].dtype()).unsqueeze({1}),
                results[0].through(ops::BitCast{DType::f32}).unsqueeze({2, 3})};
}

constexpr Entry kTable[] = {
    {"BatchedNMSDynamic_TRT", batched_nms},
    {"BatchedNMS_TRT", batched_nms},
    {"EfficientNMS_ONNX_TRT", efficient_nms_indices},
    {"EfficientNMS_TRT", efficient_nms},
    {"NMSDynamic_TRT", detection_output},
    {"NMS_TRT", detection_output},
};

}  // namespace

Table suppression_plugin_table() { return kTable; }

}  // namespace camshaft::core::onnx
