// Operators that read images at computed positions. Positions are FP32 or wider, at any choice of precision.
#include <cmath>

#include "import/onnx/body.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// One of the elements along an axis that a sample is made from. Its position is whole, and may be outside.
struct Tap {
  Array position, weight;
};
using Taps = std::vector<Tap>;

Taps linear_taps(const Array& position) {
  const Array low = floor(position);
  return {{low, 1 - (position - low)}, {low + 1, position - low}};
}

Taps cubic_taps(const Array& position) {
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset) {
    const Array at = floor(position) + offset;
    taps.push_back({at, cubic_weight(abs(at - position), -0.75)});
  }
  return taps;
}

Taps zero_outside(Taps taps, const Dim& size) {
  for (Tap& tap : taps) tap.weight = where((tap.position >= 0) & (tap.position < size), tap.weight, 0);
  return taps;
}

/// The weighted element for each choice of one tap on each spatial axis. The spatial axes of `x` come last, after those
/// that `coordinates` address. A tap outside the image reads its edge.
Arrays weighted_elements(const Array& x, const Coordinates& coordinates, std::span<const Taps> axes, const Shape& shape,
                         const Array& weight = {}) {
  if (axes.empty()) {
    const Array factor = weight.cast(x.dtype()).stored();
    return {where(equal(factor, 0), 0, gather(x, coordinates, shape) * factor)};
  }
  Arrays elements;
  for (const Tap& tap : axes[0]) {
    Coordinates more = coordinates;
    more.emplace_back(clamp(tap.position.cast(DType::i64), 0, x.size(std::ssize(coordinates)) - 1));
    const Arrays inner = weighted_elements(x, more, axes.subspan(1), shape, weight ? weight * tap.weight : tap.weight);
    elements.insert(elements.end(), inner.begin(), inner.end());
  }
  return elements;
}

Array combined(const Arrays& terms, Opcode opcode) {
  Array result;
  for (const Array& term : terms) result = result ? compute(opcode, {result, term}) : term;
  return result;
}

Array reflected(const Array& position, const Dim& size, bool align_corners) {
  const double low = align_corners ? 0 : -0.5;
  const Array period =
      maximum(size_array(position.builder(), align_corners ? size - 1 : size).cast(position.dtype()) * 2, 1);
  const Array phase = (position - low) % period;
  return minimum(phase, period - phase) + low;
}

Results grid_sample(Call& c) {
  const Array x = c[0].require_rank("the input", 3, 6), grid = c[1].require_rank("the grid", x.rank()).wide();
  const int64_t axes = x.rank() - 2;
  require_equal(c.b, grid.size(0), x.size(0), "the grid's batch size");
  require_equal(c.b, grid.size(-1), axes, "the grid's last size");
  const std::string_view mode = c.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string_view padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = c.flag("align_corners");
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim& size = x.size(axis + 2);
    const Array unit = (grid.at(-1, axes - 1 - axis).unsqueeze({1}) + 1) / 2;
    const Array position = (align_corners ? unit * (size - 1) : unit * size - 0.5).stored();
    Taps along = mode == "nearest"         ? Taps{{position.apply(Opcode::round), full(c.b, grid.dtype(), {}, 1)}}
                 : mode.ends_with("cubic") ? cubic_taps(position)
                                           : linear_taps(position);
    if (padding == "reflection") {
      for (Tap& tap : along) tap.position = reflected(tap.position, size, align_corners);
    }
    taps.push_back(padding == "zeros" ? zero_outside(along, size) : along);
  }
  const Array image = is_float(x.dtype()) || (mode == "nearest" && is_integer(x.dtype())) ? x : x.cast(DType::f64);
  const Shape shape = joined(x.sizes(0, 2), grid.sizes(1, axes + 1));
  return combined(weighted_elements(image, same_axes(2), taps, shape), Opcode::add).cast(x.dtype());
}

Results affine_grid(Call& c) {
  const Array theta = c[0].require_rank("theta", 3).wide();
  const Shape size = c.dims(c[1], 0);
  const int64_t axes = std::ssize(size) - 2;
  if (axes != 2 && axes != 3) fail("size must have 4 or 5 entries, but has {}", size.size());
  require_equal(c.b, theta.size(1), axes, "the number of rows in theta");
  require_equal(c.b, theta.size(2), axes + 1, "the number of columns in theta");
  const bool align_corners = c.flag("align_corners");
  const auto column = [&](int64_t i) { return theta.at(2, i).unsqueeze(axis_range(1, axes + 1)); };
  Array grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim& length = size[axis + 2];
    const Array twice = iota(c.b, length).cast(theta.dtype()) * 2;
    const Array position = (align_corners ? twice / max(length - 1, 1) : (twice + 1) / length) - 1;
    grid = grid + position.along(axis + 1, axes + 2) * column(axes - 1 - axis);
  }
  return grid.cast(c[0].dtype());
}

/// How regions are cut into bins along one axis. The arrays have a row for each region, and rank 4.
struct Bins {
  Dim count;
  Array start, width, samples;
};

/// A loop visits the samples of all bins in step, so memory does not grow with their number.
Results roi_align(Call& c) {
  const Array x = c[0].require_rank("the input", 4), regions = c[1].require_rank("rois", 2);
  require_equal(c.b, regions.size(1), 4, "the number of a region's coordinates");
  const bool half_pixel =
      c.opset >= 16 && c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool average = c.choice("mode", {"avg", "max"}) == "avg";
  const int64_t ratio = c.integer("sampling_ratio", 0);
  const Array corners = (regions.wide() * c.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0)).unsqueeze({2, 3});
  std::vector<Bins> bins;
  Shape most_samples;
  for (const int64_t axis : {0, 1}) {
    const Dim count = c.positive(axis == 0 ? "output_height" : "output_width", 1);
    const Array start = corners.slice(1, 1 - axis, 1), extent = corners.slice(1, 3 - axis, 1) - start;
    const Array width = (half_pixel ? extent : maximum(extent, 1)) / count;
    const Array samples = ratio > 0 ? size_array(c.b, ratio) : maximum(ceil(width).cast(DType::i64), 0);
    most_samples.push_back(c.dims(maximum(samples.largest(axis_range(0, samples.rank())), 1), 1, 1 << 16)[0]);
    bins.push_back({count, start, width, samples});
  }
  const Shape shape = {regions.size(0), x.size(1), bins[0].count, bins[1].count};
  const Array batch = c[2].along(0, 4), count = bins[0].samples * bins[1].samples;
  const auto add_sample = [&](Body& body, const Array& number, const Arrays& so_far) {
    std::vector<Taps> taps;
    Array exists = full(body.b, DType::boolean, {}, 1);
    for (const int64_t axis : {0, 1}) {
      const Array sample = axis == 0 ? number / most_samples[1] : number % most_samples[1],
                  samples = body.capture(bins[axis].samples);
      const Array offset = iota(body.b, bins[axis].count).cast(corners.dtype()).along(axis + 2, 4) +
                           (sample.cast(corners.dtype()) + 0.5) / samples.cast(corners.dtype());
      const Array position = body.capture(bins[axis].start) + offset * body.capture(bins[axis].width);
      const Dim& size = x.size(axis + 2);
      for (Tap& tap : taps.emplace_back(linear_taps(clamp(position, 0, size - 1)))) {
        tap.weight = where((position >= -1) & (position <= size), tap.weight, 0);
      }
      exists = exists & (sample < samples);
    }
    Arrays terms = weighted_elements(body.capture(x), {body.capture(batch), 1}, taps, shape);
    for (Array& term : terms) term = term.wide();
    terms.push_back(so_far[0]);
    return Trip{{}, {where(exists, combined(terms, average ? Opcode::add : Opcode::max), so_far[0])}};
  };
  const Array initial = full(c.b, widened(x.dtype()), shape, average ? 0 : -INFINITY);
  const Array total = add_loop(c.b, size_array(c.b, element_count(most_samples)), {}, {initial}, add_sample)[0];
  return where(count > 0, average ? total / count.cast(total.dtype()) : total, 0).cast(x.dtype());
}

Results max_roi_pool(Call& c) {
  const Array x = c[0].require_rank("the input", 4), regions = c[1].require_rank("rois", 2).wide();
  require_equal(c.b, regions.size(1), 5, "the length of a region");
  const Ints counts = spatial_attribute(c, "pooled_shape", 2, {}, 1);
  const Array scaled_regions = regions * c.real("spatial_scale", 1);
  const Array corners =
      (scaled_regions.apply(Opcode::sign) * floor(abs(scaled_regions) + 0.5)).cast(DType::i64).unsqueeze({2, 3, 4});
  Array result = x.take(regions.at(1, 0).cast(DType::i64), 0), filled = full(c.b, DType::boolean, {}, 1);
  for (const int64_t axis : {2, 3}) {
    const int64_t count = counts[axis - 2];
    const Array start = corners.slice(1, 4 - axis, 1), extent = maximum(corners.slice(1, 6 - axis, 1) - start + 1, 1);
    const Array bin = iota(c.b, count).along(axis, 5), position = iota(c.b, x.size(axis)).along(axis + 1, 5) - start;
    const Array inside = (position >= bin * extent / count) & (position * count < (bin + 1) * extent);
    result = where(inside, result.unsqueeze({axis}), -INFINITY).largest({axis + 1}).squeeze({axis + 1});
    filled = filled & inside.largest({axis + 1}).squeeze({axis + 1});
  }
  return where(filled, result, 0);
}

/// Samples [N, offset groups, their channels, taps, positions...], then multiplies by the weights as a matrix.
Results deform_conv(Call& c) {
  const Array x = c[0].require_rank("the input", 3, 5), weights = c[1];
  const Shape kernel = read_taps(c, x, weights);
  const ops::Window window = read_window(c, x.sizes(2), kernel);
  const int64_t axes = std::ssize(kernel), rank = axes + 4, groups = c.positive("group", 1),
                offset_groups = c.positive("offset_group", 1);
  const Dim tap_count = element_count(kernel);
  Shape positions;
  for (int64_t axis = 0; axis < axes; ++axis)
    positions.push_back(window_count(window, axis, x.size(axis + 2), kernel[axis]));
  const Array offsets = c[2].reshape(joined({x.size(0), offset_groups, 1, tap_count, axes}, positions)).wide();
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Array tap = iota(c.b, tap_count) / element_count(weights.sizes(axis + 3)) % kernel[axis];
    const Array regular =
        tap_position(window, axis, iota(c.b, positions[axis]).along(axis + 4, rank), tap.along(3, rank));
    taps.push_back(zero_outside(linear_taps(regular.cast(offsets.dtype()) + offsets.at(4, axis)), x.size(axis + 2)));
  }
  const Array image =
      x.regroup(1, 2, {offset_groups, divide_evenly(c.b, x.size(1), offset_groups, "the number of channels")});
  const Shape shape = joined(joined(image.sizes(0, 3), {tap_count}), positions);
  const Array mask =
      c.has(4) ? c[4].reshape(joined({x.size(0), offset_groups, 1, tap_count}, positions)).cast(offsets.dtype())
               : Array();
  const Dim depth = weights.size(1) * tap_count;
  const Array columns = combined(weighted_elements(image, same_axes(3), taps, shape, mask), Opcode::add)
                            .reshape({x.size(0), groups, depth, element_count(positions)});
  const Array filters =
      weights.reshape({groups, divide_evenly(c.b, weights.size(0), groups, "the number of filters"), depth});
  const Array result = matmul(filters, columns).reshape(joined({x.size(0), weights.size(0)}, positions));
  return biased(result, c.has(3) ? c[3].along(1, x.rank()) : Array());
}

constexpr Entry kTable[] = {{"AffineGrid", affine_grid},
                            {"DeformConv", deform_conv},
                            {"GridSample", grid_sample},
                            {"MaxRoiPool", max_roi_pool},
                            {"RoiAlign", roi_align}};

}  // namespace

Table sampling_table() { return kTable; }

}  // namespace camshaft::core::onnx
