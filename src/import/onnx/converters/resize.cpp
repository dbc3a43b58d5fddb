// Resize and Upsample, one axis at a time. Positions and weights are FP64 vectors, which fold away for static sizes.
#include <algorithm>
#include <cmath>

#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// Scales are FP32, so a product this close below a whole number is meant to be that number.
constexpr double kScaleRounding = 0x1p-24;

struct Settings {
  std::string_view mode, transform, rounding;
  double cubic_a = 0, extrapolation = 0;
  bool antialias = false, exclude_outside = false;

  bool crops() const { return transform == "tf_crop_and_resize"; }
};

struct Axis {
  int64_t axis = 0;
  Dim from, to;
  Array scale;
  /// Where it is known.
  std::optional<double> factor;
  /// The length of the result before rounding.
  Array length;
  Array crop_start, crop_end;
};

Settings read_settings(Call& c) {
  const bool modern = c.type == "Resize" && c.opset >= 11;
  Settings s;
  s.mode = c.choice("mode", {"nearest", "linear", "cubic"});
  s.transform = !modern ? "asymmetric"
                        : c.choice("coordinate_transformation_mode",
                                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  s.rounding =
      !modern ? "legacy" : c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  s.cubic_a = c.real("cubic_coeff_a", -0.75);
  s.extrapolation = c.real("extrapolation_value", 0);
  s.antialias = c.flag("antialias");
  s.exclude_outside = c.flag("exclude_outside");
  return s;
}

Array real_size(GraphBuilder& b, const Dim& size) { return size_array(b, size).cast(DType::f64); }

std::optional<double> known_number(const Array& x) {
  const std::optional<Tensor> known = x.builder().evaluate(x.value());
  return known ? std::optional(to_doubles(*known)[0]) : std::nullopt;
}

/// One element of a vector. Looking inside a Concat keeps the scales of 1 known when the others are not.
Array element(const Array& list, int64_t index) {
  GraphBuilder& b = list.builder();
  const Value value = list.value();
  if (b.graph().made_by<ops::Concat>(value) != nullptr && is_static(list.shape())) {
    for (const Value part : Values(b.graph().producer(value)->inputs)) {
      const Array piece(b, part);
      if (index < piece.size(0).value()) return element(piece, index);
      index -= piece.size(0).value();
    }
  }
  return list.at(0, index).cast(DType::f64);
}

void scale_by(Call& c, Axis& a, const Array& scale) {
  a.scale = scale;
  a.factor = known_number(scale);
  if (a.factor && !(*a.factor > 0 && *a.factor < 0x1p30))
    fail("a scale must be positive and finite, but is {}", *a.factor);
  a.length = scale * a.from;
  constexpr int64_t kDenominator = 1024;
  const double numerator = a.factor.value_or(NAN) * kDenominator;
  a.to = numerator == std::floor(numerator) ? floor_div(a.from * static_cast<int64_t>(numerator), kDenominator)
                                            : c.dims(floor(a.length * (1 + kScaleRounding)).cast(DType::i64), 0)[0];
}

void size_to(Call& c, Axis& a, const Dim& size) {
  a.to = size;
  a.length = real_size(c.b, size);
  a.scale = a.length / a.from;
  const std::optional<Dim> ratio = exact_div(a.to, a.from);
  a.factor = ratio && ratio->is_static() ? static_cast<double>(ratio->value()) : known_number(a.scale);
}

/// Gives all the axes the smallest, or the largest, of their scales.
void keep_aspect_ratio(Call& c, std::vector<Axis>& axes, bool smallest) {
  Array scale = axes[0].scale;
  for (const Axis& a : axes) scale = smallest ? minimum(scale, a.scale) : maximum(scale, a.scale);
  for (Axis& a : axes) {
    a.scale = scale;
    a.factor = known_number(scale);
    a.length = scale * a.from;
    a.to = c.dims(floor(a.length + 0.5).cast(DType::i64), 0)[0];
  }
}

std::vector<Axis> read_axes(Call& c, const Settings& s) {
  const Array x = c[0];
  const auto given = [&](size_t input) { return c.has_elements(input) ? c[input].require_rank("a list", 1) : Array(); };
  const bool modern = s.rounding != "legacy";
  Array scales = given(modern ? 2 : 1);
  if (c.has_attribute("scales")) {
    const std::vector<double> listed = c.reals("scales");
    scales = constant(c.b, tensor_of_doubles(DType::f64, {std::ssize(listed)}, listed));
  }
  const Array crop = modern ? given(1) : Array(), sizes = modern ? given(3) : Array();
  if (static_cast<bool>(scales) == static_cast<bool>(sizes)) fail("it must have either scales or sizes");
  const Ints listed = c.integers("axes", axis_range(0, x.rank()));
  const int64_t count = std::ssize(listed);
  require_equal(c.b, (scales ? scales : sizes).count(), count, "the number of scales or sizes");
  if (s.crops() && crop) require_equal(c.b, crop.count(), 2 * count, "the length of roi");

  const Shape targets = sizes ? c.dims(sizes, 0) : Shape();
  std::vector<Axis> axes;
  for (int64_t i = 0; i < count; ++i) {
    Axis& a = axes.emplace_back(Axis{x.axis(listed[i]), x.size(listed[i])});
    if (sizes) {
      size_to(c, a, targets[i]);
    } else {
      scale_by(c, a, element(scales, i));
    }
    a.crop_start = s.crops() && crop ? element(crop, i) : real_size(c.b, 0);
    a.crop_end = s.crops() && crop ? element(crop, count + i) : real_size(c.b, 1);
  }
  const std::string_view policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (sizes && policy != "stretch") keep_aspect_ratio(c, axes, policy == "not_larger");
  return axes;
}

/// Where each position of the result lies in the input.
Array source_positions(const Axis& a, const Settings& s) {
  GraphBuilder& b = a.scale.builder();
  const Array x = iota(b, a.to).cast(DType::f64), centred = (x + 0.5) / a.scale - 0.5,
              several = size_array(b, a.to) > 1;
  if (s.transform == "asymmetric") return x / a.scale;
  if (s.transform == "tf_half_pixel_for_nn") return (x + 0.5) / a.scale;
  if (s.transform == "half_pixel") return centred;
  if (s.transform == "pytorch_half_pixel") return where(several, centred, 0);
  if (s.transform == "half_pixel_symmetric") return centred + (1 - a.to / a.length) * a.from / 2;
  // ONNX's reference takes the unrounded length, which leaves the corners apart. Runtimes and frameworks do not.
  const Array steps = real_size(b, a.to) - 1;
  if (s.transform == "align_corners") return where(several, x * (a.from - 1) / steps, 0);
  return where(several, a.crop_start + x * (a.crop_end - a.crop_start) / steps, (a.crop_start + a.crop_end) / 2) *
         (a.from - 1);
}

Array nearest_positions(const Array& position, const Axis& a, const Settings& s) {
  const Array slack = (abs(position) + 1) * kScaleRounding, down = floor(position + slack), up = ceil(position - slack);
  if (s.rounding == "legacy") return where(a.scale < 1, up, down);
  if (s.rounding == "round_prefer_floor") return ceil(position - 0.5 - slack);
  if (s.rounding == "round_prefer_ceil") return floor(position + 0.5 + slack);
  return s.rounding == "floor" ? down : up;
}

/// Whether it repeats each element a whole number of times, which needs no indices.
bool only_repeats(const Axis& a, const Settings& s) {
  if (s.mode != "nearest" || !a.factor || *a.factor < 1 || a.to != a.from * static_cast<int64_t>(*a.factor))
    return false;
  if (*a.factor != std::floor(*a.factor)) return false;
  if (s.transform == "asymmetric") return s.rounding == "floor" || s.rounding == "legacy";
  return s.transform.find("half_pixel") != std::string_view::npos && !s.transform.starts_with("tf") &&
         s.rounding.starts_with("round");
}

Array interpolate_axis(Call& c, const Array& x, const Array& position, const Axis& a, const Settings& s) {
  const int64_t radius = s.mode == "cubic" ? 2 : 1;
  // Antialiasing stretches the filter over all the elements that shrink into one.
  const Array squeeze = s.antialias ? minimum(a.scale, 1) : real_size(c.b, 1);
  const Dim reach = s.antialias ? c.dims(ceil(radius / squeeze).cast(DType::i64), 1)[0] : radius;
  const Array taps = (floor(position).unsqueeze({1}) + (iota(c.b, 2 * reach) + (1 - reach)).cast(DType::f64)).stored();
  const Array distance = abs(taps - position.unsqueeze({1})) * squeeze;
  Array weights = radius == 2 ? cubic_weight(distance, s.cubic_a) : maximum(1 - distance, 0);
  if (s.exclude_outside) weights = where((taps >= 0) & (taps < a.from), weights, 0);
  if (s.exclude_outside || s.antialias) weights = weights / maximum(weights.sum({1}), 1e-300);
  weights = weights.cast(widened(x.dtype()));
  const Array indices = clamp(taps.cast(DType::i64), 0, a.from - 1);
  if (reach != radius) {
    const Array spread = weights.unsqueeze(axis_range(2, x.rank() + 1 - a.axis));
    return (x.take(indices, a.axis).wide() * spread).sum({a.axis + 1}).squeeze({a.axis + 1}).cast(x.dtype());
  }
  Array sum;
  for (int64_t tap = 0; tap < 2 * radius; ++tap) {
    const Array term = x.take(indices.at(1, tap), a.axis).wide() * weights.at(1, tap).along(a.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum.cast(x.dtype());
}

Array resize_axis(Call& c, const Array& x, const Axis& a, const Settings& s) {
  const bool crops = known_number(a.crop_start) != 0.0 || known_number(a.crop_end) != 1.0;
  if (a.factor == 1.0 && !crops) return x;
  if (only_repeats(a, s)) return repeat_each(x, a.axis, static_cast<int64_t>(*a.factor));
  const Array position = source_positions(a, s).stored();
  const Array result = s.mode == "nearest"
                           ? x.take(clamp(nearest_positions(position, a, s).cast(DType::i64), 0, a.from - 1), a.axis)
                           : interpolate_axis(c, x, position, a, s);
  if (!s.crops()) return result;
  return where(((position < 0) | (position > a.from - 1)).along(a.axis, x.rank()), s.extrapolation, result);
}

Results resize(Call& c) {
  const Settings s = read_settings(c);
  std::vector<Axis> axes = read_axes(c, s);
  // Shrinking first keeps what lies in between small.
  std::stable_sort(axes.begin(), axes.end(),
                   [](const Axis& a, const Axis& b) { return a.factor.value_or(1) < b.factor.value_or(1); });
  const DType dtype = c[0].dtype();
  const bool rounds = s.mode != "nearest" && !is_float(dtype);
  Array x = rounds ? c[0].cast(DType::f64) : c[0];
  for (const Axis& a : axes) x = resize_axis(c, x, a, s);
  return rounds ? x.apply(Opcode::round).cast(dtype) : x;
}

constexpr Entry kTable[] = {{"Resize", resize}, {"Upsample", resize}};

}  // namespace

Array cubic_weight(const Array& d, double a) {
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

Table resize_table() { return kTable; }

}  // namespace camshaft::core::onnx
