// TensorRT's plugins that sample or normalise images.
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// One of the two rows or columns that a sample lies between. Outside the map its weight is zero.
struct Neighbour {
  Array index, weight;
};

/// `location` runs from 0 to 1 over `size` pixels.
std::array<Neighbour, 2> neighbours(const Array& location, const Array& size) {
  const Array position = location * size.cast(location.dtype()) - 0.5;
  const Array low = floor(position);
  const auto neighbour = [&](const Array& at, const Array& weight) {
    const Array is_inside = (at >= 0) & (at < size.cast(location.dtype()));
    return Neighbour{where(is_inside, at, 0).cast(DType::i64), where(is_inside, weight, 0)};
  };
  return {neighbour(low, 1 - (position - low)), neighbour(low + 1, position - low)};
}

/// Samples [N, queries, heads, levels, points, channels] from maps that lie end to end, and sums the levels and points.
Results deformable_attention(Call& c) {
  read_plugin_version(c, {"1", "2"});
  const Array value = c[0].require_rank("value", 4);
  const Array sizes = c[1].require_rank("spatial_shapes", 2).cast(DType::i64);
  const Array locations = c[3].require_rank("sampling_locations", 6).wide();
  require_equal(c.b, locations.size(0), value.size(0), "the locations' batch size");
  require_equal(c.b, locations.size(2), value.size(2), "the locations' number of heads");
  require_equal(c.b, locations.size(5), 2, "the number of a location's coordinates");
  const Dim& levels = locations.size(3);
  const auto by_level = [&](const Array& x) { return x.reshape({levels, 1, 1}); };
  const Array height = by_level(sizes.at(1, 0)), width = by_level(sizes.at(1, 1));
  const Array start = by_level(c[2].cast(DType::i64));
  const Array attention = c[4].reshape(joined(locations.sizes(0, 5), {1})).cast(locations.dtype());

  const Shape shape = joined(locations.sizes(0, 5), {value.size(3)});
  Array samples;
  for (const Neighbour& row : neighbours(locations.slice(5, 1, 1), height)) {
    for (const Neighbour& column : neighbours(locations.slice(5, 0, 1), width)) {
      const Array weight = (attention * row.weight * column.weight).cast(value.dtype()).stored();
      const Array pixels = gather(value, {0, start + row.index * width + column.index, 2, 5}, shape);
      const Array term = where(equal(weight, 0), 0, pixels * weight);
      samples = samples ? samples + term : term;
    }
  }
  return samples.sum({3, 4}).squeeze({3, 4});
}

Results modulated_deformable_conv(Call& c) {
  read_plugin_version(c, {"1", "2"});
  const Ints padding = spatial_attribute(c, "padding", 2, 0, 0);
  return convert_as(c, "DeformConv", {c[0], c[3], c[1], c.optional(4), c[2]},
                    {{.name = "strides", .integers = spatial_attribute(c, "stride", 2, 1, 1)},
                     {.name = "dilations", .integers = spatial_attribute(c, "dilation", 2, 1, 1)},
                     {.name = "pads", .integers = {padding[0], padding[1], padding[0], padding[1]}},
                     {.name = "offset_group", .integers = {c.positive("deformable_group", 1)}}});
}

/// RoiAlign, with numbers in place of its two names.
Results roi_align(Call& c) {
  read_plugin_version(c, {"1", "2"});
  const bool shifts = c.flag("coordinate_transformation_mode", true);
  return convert_as(
      c, "RoiAlign", {c[0], c[1], c[2]},
      {{.name = "mode", .strings = {c.flag("mode", true) ? "avg" : "max"}},
       {.name = "coordinate_transformation_mode", .strings = {shifts ? "half_pixel" : "output_half_pixel"}}});
}

Results instance_norm(Call& c) {
  read_plugin_version(c, {"1", "2", "3"});
  const Array y = convert_as(c, "InstanceNormalization", {c[0], c.weights("scales"), c.weights("bias")})[0];
  const double slope = c.real("alpha", 0);
  if (c.integer("relu", 0) <= 0) return y;
  return activate(slope == 0 ? "Relu" : "LeakyRelu", y, slope);
}

Results group_norm(Call& c) {
  read_plugin_version(c, {"1"});
  const AttributeProto epsilon{.name = "epsilon", .reals = {c.real("eps", c.real("epsilon", 1e-5F))}};
  return convert_as(c, "GroupNormalization", {c[0], c[1].flatten(), c[2].flatten()}, {epsilon});
}

constexpr Entry kTable[] = {
    {"GroupNormalizationPlugin", group_norm},
    {"InstanceNormalization_TRT", instance_norm},
    {"ModulatedDeformConv2d", modulated_deformable_conv},
    {"MultiscaleDeformableAttnPlugin_TRT", deformable_attention},
    {"ROIAlign_TRT", roi_align},
};

}  // namespace

Table vision_plugin_table() { return kTable; }

}  // namespace camshaft::core::onnx
