// Operators that read shapes, or rearrange elements without looking at indices.
#include <algorithm>

#include "import/onnx/converters/tables.h"
#include "import/onnx/scope.h"
#include "ops/make.h"

namespace camshaft::core::onnx {
namespace {

Results identity(Call& c) { return Items{c.item(0)}; }
Results size(Call& c) { return size_array(c.b, c[0].count()); }
Results concatenate(Call& c) {
  return concat(c.tensors(), c.integer("axis", c.opset < 4 ? std::optional(1) : std::nullopt));
}

Results shape(Call& c) {
  const int64_t rank = c[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t first = bound(c.integer("start", 0)), last = bound(c.integer("end", rank));
  return Array(c.b, ops::from_dims(c.b, c[0].sizes(first, std::max(first, last))));
}

/// Whether a formula holds a value that was read from data, rather than only sizes.
bool is_from_data(const Dim& size) {
  bool found = false;
  size.for_each_symbol([&](const Symbol& symbol) { found = found || symbol.min < 0; });
  return found;
}

/// Replaces each 0 by the input's size. A formula of sizes is taken as it stands, so that shapes stay simple.
void copy_zeros(Call& c, const Shape& from, Shape& to) {
  for (size_t i = 0; i < to.size(); ++i) {
    if (i >= from.size()) {
      if (to[i] == 0)
        fail("size {} of the shape {} is 0, but the input {} has no such axis to copy", i, to_string(to),
             to_string(from));
    } else if (to[i].is_static() || is_from_data(to[i])) {
      to[i] = select(is_equal(to[i], 0), from[i], to[i]);
    } else if (to[i] != from[i]) {
      c.b.require(either(is_at_most(1, to[i]), is_equal(from[i], 0)),
                  "a computed size of 0 would copy the input's size, {}; set allowzero=1 for an empty result",
                  {from[i]});
    }
  }
}

Results reshape(Call& c) {
  const Array x = c[0];
  const std::optional<Shape> asked = c.dims_from(1, "shape", -1);
  if (!asked) fail("it needs a shape");
  Shape to = *asked;
  if (!c.flag("allowzero")) copy_zeros(c, x.shape(), to);
  Shape open;
  Dim open_count = 0, given = 1;
  for (const Dim& size : to) {
    open.push_back(size.is_static() || is_from_data(size) ? is_equal(size, -1) : 0);
    c.b.require(is_at_most(-open.back(), size), "a size must not be negative, but is {}", {size});
    open_count = open_count + open.back();
    given = given * select(open.back(), 1, size);
  }
  c.b.require(is_at_most(open_count, 1), "at most one size may be -1, but {} are", {open_count});
  if (open_count == 1 && given == 0) fail("the -1 in {} could be any size", to_string(to));
  const Dim rest = exact_div(x.count(), given).value_or(floor_div(x.count(), given));
  for (size_t i = 0; i < to.size(); ++i) to[i] = select(open[i], rest, is_from_data(to[i]) ? max(to[i], 0) : to[i]);
  return x.reshape(to);
}

Results flatten(Call& c) {
  const Array x = c[0];
  const int64_t asked = c.integer("axis", 1), axis = asked == x.rank() ? asked : x.axis(asked);
  return x.reshape({element_count(x.sizes(0, axis)), element_count(x.sizes(axis))});
}

Results squeeze(Call& c) {
  const Array x = c[0];
  Ints axes = c.ints_from(1, "axes").value_or(Ints());
  if (!axes.empty()) return x.squeeze(axes);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.size(axis);
    if (size == 1) {
      axes.push_back(axis);
      continue;
    }
    const Dim is_kept = 1 - is_equal(size, 1);
    if (is_kept != 1 && !c.scope().import().options.guards_squeezes)
      c.scope().ask_for_sizes_behind(size_array(c.b, size).value());
    c.b.require(is_kept, std::string(kSqueezeRule), {size});
  }
  return x.squeeze(axes);
}

Results unsqueeze(Call& c) {
  const std::optional<Ints> axes = c.ints_from(1, "axes");
  if (!axes) fail("it needs axes");
  return c[0].unsqueeze(*axes);
}

Results transpose(Call& c) {
  Ints reversed = axis_range(0, c[0].rank());
  std::reverse(reversed.begin(), reversed.end());
  return c[0].transpose(c.integers("perm", reversed));
}

Results expand(Call& c) { return c[0].broadcast_to(ops::broadcast_shapes(c.b, {c[0].shape(), c.dims(c[1], 0)})); }

Results tile(Call& c) {
  Array x = c[0];
  const Shape repeats = c.dims(c[1], 0);
  require_equal(c.b, std::ssize(repeats), x.rank(), "the number of repeats");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Shape copies = joined(joined(x.sizes(0, axis), {repeats[axis]}), x.sizes(axis));
    x = x.unsqueeze({axis}).broadcast_to(copies).regroup(axis, axis + 2, {repeats[axis] * x.size(axis)});
  }
  return x;
}

Shape slice_bounds(Call& c, size_t input, std::string_view attribute) {
  const std::optional<Shape> bounds = c.dims_from(input, attribute);
  if (!bounds) fail("it needs {}", attribute);
  return *bounds;
}

Results slice(Call& c) {
  Array x = c[0];
  const Shape starts = slice_bounds(c, 1, "starts"), ends = slice_bounds(c, 2, "ends");
  const Ints axes = c.ints_from(3, "axes").value_or(axis_range(0, std::ssize(starts)));
  const Shape steps = c.has(4) ? slice_bounds(c, 4, "steps") : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("starts, ends, axes and steps must be as many, but are {}, {}, {} and {}", starts.size(), ends.size(),
         axes.size(), steps.size());
  }
  ops::normal_axes(axes, x.shape().size());
  Shape first(x.rank(), 0), step(x.rank(), 1), sizes = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = x.axis(axes[i]);
    c.b.require(1 - is_equal(steps[i], 0), "a step must not be 0");
    // Going backwards from before the beginning, ONNX starts at the first element where Python takes none.
    const bool may_undershoot = steps[i].lower() < 0 && starts[i].lower() < -1;
    const Dim start = may_undershoot ? max(starts[i], -x.size(axis)) : starts[i];
    const ops::Range range = ops::python_range(x.size(axis), start, ends[i], steps[i]);
    first[axis] = range.start;
    step[axis] = range.step;
    sizes[axis] = range.size;
  }
  return Array(c.b, ops::slice(c.b, x.value(), first, step, sizes));
}

Results split(Call& c) {
  const Array x = c[0];
  const int64_t axis = c.integer("axis", 0), count = std::max<int64_t>(static_cast<int64_t>(c.output_count()), 1);
  const Dim& whole = x.size(axis);
  require_equal(c.b, c.integer("num_outputs", count), count, "num_outputs");
  Shape sizes = c.dims_from(1, "split", 0).value_or(Shape());
  if (sizes.empty()) {
    sizes.assign(count,
                 c.opset < 18 ? divide_evenly(c.b, whole, count, "the axis's size") : ceil_div(whole, Dim(count)));
    sizes.back() = whole - sizes[0] * (count - 1);
  }
  require_equal(c.b, std::ssize(sizes), count, "the number of parts");
  return split_into(x, axis, sizes);
}

/// Where each position of an axis that is padded from its own elements reads.
Array padded_positions(GraphBuilder& b, std::string_view mode, const Dim& size, const Dim& before, const Dim& after) {
  const Array position = iota(b, before + size + after) - before;
  if (mode == "edge") return clamp(position, 0, size - 1);
  if (mode == "wrap") return position % size;
  const Dim period = max(2 * size - 2, 1);
  return minimum(position % period, period - position % period);
}

Results pad(Call& c) {
  Array x = c[0];
  const std::string_view mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Ints axes = c.has(3) ? c.known_ints(3, "axes") : axis_range(0, x.rank());
  const Shape pads = c.dims_from(1, "pads").value_or(Shape());
  require_equal(c.b, std::ssize(pads), 2 * std::ssize(axes), "the number of pads");
  ops::normal_axes(axes, x.shape().size());
  const Array fill = c.has_elements(2) ? c.scalar(2) : full(c.b, x.dtype(), {}, c.real("value", 0));
  ops::Pad grow{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    grow.before[x.axis(axes[i])] = max(pads[i], 0);
    grow.after[x.axis(axes[i])] = max(pads[axes.size() + i], 0);
  }
  const bool grows = grow.before != Shape(x.rank(), 0) || grow.after != Shape(x.rank(), 0);
  if (mode == "constant" && grows) x = x.through(grow, {fill});
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = x.axis(axes[i]);
    const Dim cut_before = grow.before[axis] - pads[i], cut_after = grow.after[axis] - pads[axes.size() + i];
    x = x.slice(axis, cut_before, x.size(axis) - cut_before - cut_after);
    if (mode == "constant" || (grow.before[axis] == 0 && grow.after[axis] == 0)) continue;
    x = x.take(padded_positions(c.b, mode, x.size(axis), grow.before[axis], grow.after[axis]), axis);
  }
  return x;
}

Results center_crop_pad(Call& c) {
  Array x = c[0];
  const Ints axes = c.integers("axes", axis_range(0, x.rank()));
  const Shape sizes = c.dims(c[1], 0);
  require_equal(c.b, std::ssize(sizes), std::ssize(axes), "the number of sizes");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim kept = min(x.size(axes[i]), sizes[i]), missing = sizes[i] - kept, before = floor_div(missing, 2);
    x = x.slice(axes[i], floor_div(x.size(axes[i]) - kept, 2), kept).pad(axes[i], before, missing - before);
  }
  return x;
}

Results depth_to_space(Call& c) {
  const Array x = c[0].require_rank("the input", 4);
  const int64_t block = c.positive("blocksize");
  const Dim channels = divide_evenly(c.b, x.size(1), block * block, "the number of channels");
  const Array blocks = c.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? x.regroup(1, 2, {block, block, channels}).transpose({0, 3, 4, 1, 5, 2})
                           : x.regroup(1, 2, {channels, block, block}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.regroup(2, 6, {x.size(2) * block, x.size(3) * block});
}

Results space_to_depth(Call& c) {
  const Array x = c[0].require_rank("the input", 4);
  const int64_t block = c.positive("blocksize");
  const Array blocks = x.regroup(2, 4,
                                 {divide_evenly(c.b, x.size(2), block, "the height"), block,
                                  divide_evenly(c.b, x.size(3), block, "the width"), block});
  const Ints order = c.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return blocks.transpose(order).regroup(1, 4, {x.size(1) * block * block});
}

constexpr Entry kTable[] = {
    {"CenterCropPad", center_crop_pad},
    {"Concat", concatenate},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Identity", identity},
    {"Pad", pad},
    {"Reshape", reshape},
    {"Shape", shape},
    {"Size", size},
    {"Slice", slice},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"Squeeze", squeeze},
    {"Tile", tile},
    {"Transpose", transpose},
    {"Unsqueeze", unsqueeze},
};

}  // namespace

Table shape_table() { return kTable; }

}  // namespace camshaft::core::onnx
