// Gathers, scatters and selections.
#include "import/onnx/converters/tables.h"
#include "ops/make.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

using Combine = ops::Scatter::Combine;

Results take(Call& c) { return c[0].take(c[1], c.integer("axis", 0)); }
Array non_zero_coordinates(const Array& x) { return {x.builder(), ops::non_zero(x.builder(), x.value())}; }
Results non_zero(Call& c) { return non_zero_coordinates(c[0]); }

Coordinates element_coordinates(Call& c) {
  Coordinates coordinates = same_axes(c[0].rank());
  coordinates[c[0].axis(c.integer("axis", 0))] = c[1].require_rank("indices", c[0].rank());
  return coordinates;
}

Combine read_reduction(Call& c) {
  const std::string_view name = c.choice("reduction", {"none", "add", "mul", "min", "max"});
  return name == "add"   ? Combine::add
         : name == "mul" ? Combine::mul
         : name == "min" ? Combine::min
         : name == "max" ? Combine::max
                         : Combine::replace;
}

Results gather_elements(Call& c) { return gather(c[0], element_coordinates(c), c[1].shape()); }
Results scatter_elements(Call& c) { return scatter(c[0], element_coordinates(c), c[2], read_reduction(c)); }

/// What the rows of `indices` pick from `data`.
struct Picked {
  Coordinates coordinates;
  Shape shape;
};

Picked pick_rows(Call& c, int64_t batch_axes) {
  const Array data = c[0], indices = c[1];
  const int64_t depth = c.known_size(indices.size(-1), "the last size of the indices"), outer = indices.rank() - 1;
  if (batch_axes < 0 || batch_axes > outer || batch_axes + depth > data.rank()) {
    fail("indices {} with {} batch axes do not address the data {}", indices.type().str(), batch_axes,
         data.type().str());
  }
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    require_equal(c.b, indices.size(axis), data.size(axis), "the indices' batch size");
  const int64_t inner = data.rank() - batch_axes - depth;
  Picked picked{same_axes(batch_axes), joined(indices.sizes(0, outer), data.sizes(batch_axes + depth))};
  for (int64_t i = 0; i < depth; ++i)
    picked.coordinates.emplace_back(indices.at(-1, i).unsqueeze(axis_range(outer, outer + inner)));
  for (int64_t i = 0; i < inner; ++i) picked.coordinates.emplace_back(outer + i);
  return picked;
}

Results gather_nd(Call& c) {
  const Picked picked = pick_rows(c, c.integer("batch_dims", 0));
  return gather(c[0], picked.coordinates, picked.shape);
}

Results scatter_nd(Call& c) {
  const Picked picked = pick_rows(c, 0);
  return scatter(c[0], picked.coordinates, c[2].broadcast_to(picked.shape), read_reduction(c));
}

Results tensor_scatter(Call& c) {
  const Array cache = c[0], update = c[1].require_rank("the update", cache.rank());
  const int64_t axis = cache.axis(c.integer("axis", -2));
  if (axis == 0) fail("the axis must not be the batch's");
  Array position = iota(c.b, update.size(axis)).along(axis, cache.rank());
  if (c.has(2)) position = position + c[2].along(0, cache.rank());
  Coordinates coordinates = same_axes(cache.rank());
  const bool wraps = c.choice("mode", {"linear", "circular"}) == "circular";
  coordinates[axis] = wraps ? position % cache.size(axis) : position;
  c.b.require(is_at_most(update.size(axis), cache.size(axis)),
              "the update's length, {}, must be at most the cache's, {}", {update.size(axis), cache.size(axis)});
  return scatter_unique(cache, coordinates, update);
}

Results compress(Call& c) {
  const Array positions = non_zero_coordinates(c[1].require_rank("the condition", 1)).at(0, 0);
  return c.has_attribute("axis") ? c[0].take(positions, c.integer("axis")) : c[0].flatten().take(positions, 0);
}

Results reverse_sequence(Call& c) {
  const Array x = c[0];
  const int64_t time = x.axis(c.integer("time_axis", 0)), batch = x.axis(c.integer("batch_axis", 1));
  if (time == batch) fail("time_axis and batch_axis must differ");
  const Array step = iota(c.b, x.size(time)).along(time, x.rank()),
              length = c[1].cast(DType::i64).along(batch, x.rank());
  Coordinates coordinates = same_axes(x.rank());
  coordinates[time] = where(step < length, length - 1 - step, step);
  return gather(x, coordinates, x.shape());
}

Results unique(Call& c) {
  const Array x = c.has_attribute("axis") ? c[0] : c[0].flatten();
  const int64_t axis = c.integer("axis", 0);
  const Array slices = x.move_axis(axis, 0);
  const Arrays found =
      add(c.b, ops::Unique{c.flag("sorted", true)}, {slices.reshape({slices.size(0), element_count(slices.sizes(1))})});
  const Dim count = c.dims(found[3], 0, slices.size(0).upper())[0];
  const Array first = found[0].slice(0, 0, count);
  return Arrays{x.take(first, axis), first, found[1], found[2].slice(0, 0, count)};
}

/// As [low y, low x, high y, high x], or with x and y exchanged, which overlaps alike.
Array box_corners(const Array& boxes, bool centred) {
  const Array first = boxes.slice(-1, 0, 2), second = boxes.slice(-1, 2, 2);
  if (centred) return concat({first - second / 2, first + second / 2}, -1);
  return concat({minimum(first, second), maximum(first, second)}, -1);
}

Results non_max_suppression(Call& c) {
  const Array boxes = c[0].require_rank("boxes", 3).cast(DType::f32), scores = c[1].require_rank("scores", 3);
  require_equal(c.b, boxes.size(0), scores.size(0), "the boxes' batch size");
  require_equal(c.b, boxes.size(1), scores.size(2), "the number of boxes");
  require_equal(c.b, boxes.size(2), 4, "the number of a box's coordinates");
  const Dim groups = scores.size(0) * scores.size(1);
  const Dim& count = scores.size(2);
  const Arrays sorted = add(c.b, ops::TopK{2, count}, {scores});
  const Array ordered = gather(box_corners(boxes, c.flag("center_point_box")), {0, sorted[1].unsqueeze({3}), 3},
                               joined(scores.shape(), {4}));
  const Array eligible =
      c.has_elements(4) ? sorted[0] > c.scalar(4).cast(scores.dtype()) : full(c.b, DType::boolean, scores.shape(), 1);
  const Array kept = ordered.reshape({groups, count, 4})
                         .through(ops::NonMaxSuppression{},
                                  {eligible.reshape({groups, count}),
                                   c.has_elements(3) ? c.scalar(3).cast(DType::f32) : full(c.b, DType::f32, {}, 0),
                                   c.has_elements(2) ? c.scalar(2) : size_array(c.b, 0)});
  const Array found = non_zero_coordinates(kept.reshape(scores.shape()));
  const Array batch = found.at(0, 0), category = found.at(0, 1);
  return stack({batch, category, gather(sorted[1], {batch, category, found.at(0, 2)}, batch.shape())}, 1);
}

constexpr Entry kTable[] = {
    {"Compress", compress},
    {"Gather", take},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"NonMaxSuppression", non_max_suppression},
    {"NonZero", non_zero},
    {"ReverseSequence", reverse_sequence},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", tensor_scatter},
    {"Unique", unique},
};

}  // namespace

Table indexing_table() { return kTable; }

}  // namespace camshaft::core::onnx
