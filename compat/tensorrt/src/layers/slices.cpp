// Reading and writing a strided region.
#include <algorithm>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

/// A scalar that is a field of the layer, or an element of one of its inputs.
struct Number {
  Value value;
  std::optional<int64_t> known;
};

/// One axis of a region.
struct AxisSlice {
  int64_t axis;
  Number start, size, stride;
};

std::vector<AxisSlice> spans_of(const LayerContext& s, const RegionLayer& layer, const Ints& axes) {
  const size_t first_input = layer.startInput();
  const auto number = [&](size_t input, const Dims& field, std::string_view what, size_t i) -> Number {
    const Ints given = s.has(input) ? s.dims(s[input]) : Ints{field.nbDims};
    if (given != Ints{std::ssize(axes)}) {
      fail("its {} must be {} numbers for the shape {}, but has the shape {}", what, axes.size(),
           to_text(s.seen_dims(s[0])), to_text(given));
    }
    if (!s.has(input)) return {s.integer(field.d[i]), field.d[i]};
    const Value element = s.element(s.sizes(input), static_cast<int64_t>(i));
    const std::optional<Ints> known = known_integers(s.graph, element);
    return {element, known ? std::optional(known->at(0)) : std::nullopt};
  };
  std::vector<AxisSlice> spans;
  for (size_t i = 0; i < axes.size(); ++i) {
    const AxisSlice& span = spans.emplace_back(AxisSlice{
        s.axis(s[0], axes[i]), number(first_input, layer.getStart(), "start", i),
        number(first_input + 1, layer.getSize(), "size", i), number(first_input + 2, layer.getStride(), "stride", i)});
    if (span.size.known.value_or(0) < 0) {
      fail("its size on axis {} is {}. Give a dynamic size as a tensor, with set_input", axes[i], *span.size.known);
    }
  }
  return spans;
}

/// Whether the span is known to be inside its axis; nothing if that is known only at run time.
std::optional<bool> is_inside(const LayerContext& s, const AxisSlice& span) {
  if (!span.start.known || !span.size.known || !span.stride.known) return std::nullopt;
  if (*span.size.known == 0) return true;
  const int64_t first = *span.start.known, last = first + volume(Ints{*span.size.known - 1, *span.stride.known});
  const int64_t length = s.dims(s[0])[span.axis];
  if (std::min(first, last) < 0) return false;
  return length < 0 ? std::nullopt : std::optional(std::max(first, last) < length);
}

void require_inside(const LayerContext& s, const AxisSlice& span) {
  if (is_inside(s, span).value_or(true)) return;
  fail("on axis {} of {}, {} elements from {} in steps of {} are out of bounds. add_slice takes a size, not an end",
       span.axis - s.batch_axes, to_text(s.seen_dims(s[0])), *span.size.known, *span.start.known, *span.stride.known);
}

/// The index that takes the spans. Python would clip one that is out of bounds, so the caller checks the result's size.
std::vector<Index> index_of(const LayerContext& s, const std::vector<AxisSlice>& spans) {
  std::vector<Index> index(s.rank(s[0]), Slice{});
  for (const AxisSlice& span : spans) {
    const Value end = s.op("Add", {span.start.value, s.op("Mul", {span.size.value, span.stride.value})});
    const Value before_all = s.op("Sub", {s.integer(-1), s.size(s[0], span.axis)});
    const Value stop = s.op("Where", {s.op("Less", {end, s.integer(0)}), before_all, end});
    index[span.axis] = Slice{span.start.value, stop, span.stride.value};
  }
  return index;
}

Value shape_of(const LayerContext& s, Value x, const std::vector<AxisSlice>& spans) {
  Values sizes;
  for (const int64_t axis : range(0, s.rank(x))) sizes.push_back(s.size(x, axis));
  for (const AxisSlice& span : spans) sizes[span.axis] = span.size.value;
  return s.list(sizes);
}

/// Reads a span position by position, as `mode` says where it leaves the axis.
Value sample(const LayerContext& s, Value x, const AxisSlice& span, SampleMode mode) {
  const Value zero = s.integer(0), length = s.size(x, span.axis), last = s.op("Sub", {length, s.integer(1)});
  const Value wanted = s.op("Add", {span.start.value, s.op("Mul", {s.iota(span.size.value), span.stride.value})});
  Value positions = s.op("Max", {s.op("Min", {wanted, last}), zero});
  if (mode == SampleMode::kSTRICT_BOUNDS) positions = wanted;
  if (mode == SampleMode::kWRAP) positions = s.op("Mod", {wanted, length});
  if (mode == SampleMode::kREFLECT) {
    const Value period = s.op("Max", {s.op("Add", {last, last}), s.integer(1)});
    const Value phase = s.op("Mod", {wanted, period});
    positions = s.op("Min", {phase, s.op("Sub", {period, phase})});
  }
  const Value y = s.op("Gather", {x, positions}, {{"axis", span.axis}});
  if (mode != SampleMode::kFILL) return y;
  const Value fill = s.has(4) ? s.cast(s.reshape(s[4], Ints{}), s.dtype(x)) : s.like(x, 0);
  return s.op("Where", {s.along(s.op("Equal", {positions, wanted}), span.axis, s.rank(x)), y, fill});
}

Ints sliced_axes(const LayerContext& s, const ISliceLayer& layer) {
  if (!s.has(5)) return layer.getAxes().nbDims > 0 ? to_ints(layer.getAxes()) : range(0, s.rank(s[0]) - s.batch_axes);
  const std::optional<Ints> axes = known_integers(s.graph, s.sizes(5));
  if (!axes) fail("its axes must be constant");
  return *axes;
}

}  // namespace

Values lower(const LayerContext& s, const ISliceLayer& layer) {
  const SampleMode mode = layer.getMode();
  if (s.has(4) && mode != SampleMode::kFILL) fail("it has a fill value, so its mode must be FILL");
  std::vector<AxisSlice> plain, sampled;
  for (const AxisSlice& span : spans_of(s, layer, sliced_axes(s, layer))) {
    if (mode == SampleMode::kSTRICT_BOUNDS) require_inside(s, span);
    const bool is_view = mode == SampleMode::kSTRICT_BOUNDS || is_inside(s, span).value_or(false);
    (is_view && span.stride.known != 0 ? plain : sampled).push_back(span);
  }
  Value y = s.reshape(s.graph.index(s[0], index_of(s, plain)), shape_of(s, s[0], plain));
  for (const AxisSlice& span : sampled) y = sample(s, y, span, mode);
  return {y};
}

Values lower(const LayerContext& s, const ISliceAssignLayer& layer) {
  const std::vector<AxisSlice> spans = spans_of(s, layer, range(0, s.rank(s[0]) - s.batch_axes));
  for (const AxisSlice& span : spans) require_inside(s, span);
  const Value x = s.lowering.for_each_item(s, s[0]);
  const int64_t missing = s.rank(x) - s.rank(s[1]);
  const Value value = s.unsqueeze(s[1], range(s.batch_axes, s.batch_axes + missing));
  return {s.graph.assign(x, index_of(s, spans), s.op("Expand", {value, shape_of(s, x, spans)}))};
}

}  // namespace camshaft::trt
