// Sliding windows. The graph's own are channels-last, so each is wrapped in transposes that the layout pass cancels.
#include <algorithm>
#include <limits>

#include "camshaft/advice.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

using PoolKind = ops::Pool::Kind;

Dim reach(const ops::Window& window, size_t axis, const Dim& taps) { return (taps - 1) * window.dilations[axis] + 1; }
std::string_view read_auto_pad(Call& c) {
  return c.text("auto_pad", "").empty() ? "NOTSET"
                                        : c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// The window as written, before `auto_pad`.
ops::Window read_explicit_window(Call& c, size_t axes) {
  Ints pads = spatial_attribute(c, "pads", axes, 0, 0, 2);
  if (read_auto_pad(c) != "NOTSET" && pads != Ints(2 * axes, 0)) {
    // As in ONNX Runtime, whose pooling goes by auto_pad, and whose convolutions refuse the two together.
    if (!c.type.ends_with("Pool")) fail("it may have pads or auto_pad, but has both");
    pads.assign(2 * axes, 0);
  }
  return {spatial_attribute(c, "strides", axes, 1, 1), spatial_attribute(c, "dilations", axes, 1, 1),
          Shape(pads.begin(), pads.begin() + axes), Shape(pads.begin() + axes, pads.end())};
}

void share_padding(ops::Window& window, size_t axis, const Dim& total, bool more_after) {
  window.before[axis] = more_after ? floor_div(total, 2) : total - floor_div(total, 2);
  window.after[axis] = total - window.before[axis];
}

/// Explains a kernel that fits the node's input, bias or stated size only if it is read in TensorFlow's order.
void catch_tensorflow_order(Call& c, bool transposed) {
  const Array x = c[0], weights = c[1], bias = c.optional(2);
  if (x.rank() < 3 || weights.rank() != x.rank() || !is_static(weights.shape()) || !x.size(1).is_static()) return;
  const Ints shape = eval(weights.shape());
  require_kernel_order(shape, c.integers("kernel_shape", Ints()));
  const int64_t channels = x.size(1).value(), groups = c.positive("group", 1);
  const auto fits = [&](int64_t inputs, int64_t outputs) {
    return inputs == channels && (!bias || element_count(bias.shape()) == outputs);
  };
  const int64_t outer = shape[shape.size() - 2], inner = shape.back();
  if (transposed ? fits(shape[0], shape[1] * groups) : fits(shape[1] * groups, shape[0])) return;
  if (transposed ? fits(inner, outer * groups)
                 : fits(outer * groups, inner) || (groups == channels && fits(outer, outer * inner))) {
    fail("the input has {} channels, and {}", channels, kernel_order_advice(shape));
  }
}

Results conv(Call& c) {
  catch_tensorflow_order(c, false);
  return biased(convolve(c, c[0], c[1]), c.optional(2)).channels_first();
}

Results conv_transpose(Call& c) {
  catch_tensorflow_order(c, true);
  const Array x = c[0], weights = c[1];
  const Shape taps = read_taps(c, x, weights);
  ops::Window window = read_explicit_window(c, taps.size());
  const Ints extra = spatial_attribute(c, "output_padding", taps.size(), 0, 0);
  Ints asked = c.integers("output_shape", Ints());
  if (asked.size() == taps.size() + 2) asked.erase(asked.begin(), asked.begin() + 2);
  if (!asked.empty()) require_equal(c.b, std::ssize(asked), std::ssize(taps), "the length of output_shape");
  const std::string_view auto_pad = read_auto_pad(c);
  for (size_t i = 0; i < taps.size(); ++i) {
    const Dim& size = x.shape()[i + 2];
    const Dim whole = (size - 1) * window.strides[i] + reach(window, i, taps[i]) + extra[i];
    if (!asked.empty() || auto_pad.starts_with("SAME")) {
      // A result that is larger than the whole one grows only at its end.
      const Dim surplus = whole - (asked.empty() ? size * window.strides[i] : asked[i]);
      share_padding(window, i, max(surplus, 0), auto_pad == "SAME_UPPER");
      window.after[i] = surplus - window.before[i];
    }
    window.after[i] = window.after[i] - extra[i];
  }
  // From [C, K / groups, taps...] to [K, taps..., C / groups].
  const int64_t groups = c.positive("group", 1);
  const Array filters =
      weights.regroup(0, 1, {groups, divide_evenly(c.b, weights.size(0), groups, "the number of channels")})
          .move_axis(1, -1)
          .regroup(0, 2, {weights.size(1) * groups});
  return biased(x.channels_last().through(ops::ConvTranspose{window, groups}, {filters}), c.optional(2))
      .channels_first();
}

ops::Pool read_pool(Call& c, PoolKind kind) {
  const Shape sizes = c[0].require_rank("the input", 3, 5).sizes(2);
  const Ints taps = spatial_attribute(c, "kernel_shape", sizes.size(), {}, 1);
  return {kind, taps, read_window(c, sizes, shape_of(taps)), c.flag("ceil_mode")};
}

Array pooled(const Array& x, const ops::Pool& pool) { return x.channels_last().through(pool).channels_first(); }

Results average_pool(Call& c) {
  return pooled(c[0], read_pool(c, c.flag("count_include_pad") ? PoolKind::mean_with_padding : PoolKind::mean));
}

/// For [N, C, spatial...], the position of each window's first largest element in the flattened input.
Array positions_of_maxima(const Array& x, const Array& maxima, const ops::Pool& pool, bool column_major) {
  GraphBuilder& b = x.builder();
  const int64_t rank = x.rank(), axes = rank - 2;
  const Ints tap_strides = dense_strides(pool.taps);
  const Shape shape = joined(maxima.shape(), {product(pool.taps)});
  const auto position = [&](int64_t axis, const Array& tap) {
    return tap_position(pool.window, axis, iota(b, maxima.size(axis + 2)).along(axis + 2, rank + 1),
                        tap / tap_strides[axis] % pool.taps[axis]);
  };
  Coordinates coordinates = same_axes(2);
  Array inside = full(b, DType::boolean, {}, 1);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Array at = position(axis, iota(b, shape.back()));
    coordinates.emplace_back(clamp(at, 0, x.size(axis + 2) - 1));
    inside = inside & (at >= 0) & (at < x.size(axis + 2));
  }
  const Array windows = gather(x, coordinates, shape);
  const Array is_maximum = equal(windows, maxima.unsqueeze({rank})) | ~equal(windows, windows);
  const Array tap = (inside & is_maximum).cast(DType::i32).through(ops::ArgReduce{rank});
  Array flat = iota(b, x.size(0) * x.size(1)).reshape(joined(x.sizes(0, 2), Shape(axes + 1, 1)));
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t axis = column_major ? axes - 1 - i : i;
    flat = flat * x.size(axis + 2) + position(axis, tap);
  }
  return flat.squeeze({rank});
}

Results max_pool(Call& c) {
  const ops::Pool pool = read_pool(c, PoolKind::max);
  const Array maxima = pooled(c[0], pool);
  const bool column_major = c.flag("storage_order");
  return Arrays{maxima, c.wants(1) ? positions_of_maxima(c[0], maxima, pool, column_major) : Array()};
}

Results lp_pool(Call& c) {
  const double p = c.real("p", 2);
  ops::Pool pool = read_pool(c, PoolKind::mean_with_padding);
  const Array powers = power(abs(c[0].wide()), p);
  // With padding under all of every window, each mean has the same divisor.
  const Shape windows = pooled(powers, pool).sizes(2);
  for (size_t i = 0; i < windows.size(); ++i) {
    const Dim covered = (windows[i] - 1) * pool.window.strides[i] + reach(pool.window, i, pool.taps[i]);
    pool.window.after[i] = max(covered - pool.window.before[i] - powers.shape()[i + 2], 0);
  }
  pool.ceil_mode = false;
  return power(pooled(powers, pool) * product(pool.taps), 1 / p).cast(c[0].dtype());
}

Ints spatial_axes(const Array& x) { return axis_range(2, x.require_rank("the input", 2, kMaxRank).rank()); }
Results global_average_pool(Call& c) { return c[0].mean(spatial_axes(c[0])); }
Results global_max_pool(Call& c) { return c[0].largest(spatial_axes(c[0])); }

Results global_lp_pool(Call& c) {
  const double p = c.real("p", 2);
  return power(power(abs(c[0].wide()), p).sum(spatial_axes(c[0])), 1 / p).cast(c[0].dtype());
}

Results max_unpool(Call& c) {
  const Array x = c[0];
  const ops::Pool pool = read_pool(c, PoolKind::max);
  Shape shape = x.shape();
  for (size_t i = 0; i < pool.taps.size(); ++i) {
    shape[i + 2] =
        (shape[i + 2] - 1) * pool.window.strides[i] + pool.taps[i] - pool.window.before[i] - pool.window.after[i];
  }
  // ONNX reads the positions in the shape worked out here, and ONNX Runtime in the one that is asked for.
  const Shape asked = c.has(2) ? c.dims(c[2], 0) : shape;
  require_equal(c.b, std::ssize(asked), x.rank(), "the length of output_shape");
  for (size_t i = 0; i < shape.size(); ++i) {
    c.b.require(
        is_equal(asked[i], shape[i]),
        "an output size of {} in place of {} leaves the indices ambiguous; use ScatterElements on a flat tensor",
        {asked[i], shape[i]});
  }
  return scatter(full(c.b, x.dtype(), {element_count(shape)}, 0), {c[1].flatten()}, x.flatten()).reshape(shape);
}

/// Adds each block into a padded image, and crops that.
Results col2im(Call& c) {
  const Array x = c[0].require_rank("the input", 3);
  const Shape sizes = c.dims(c[1], 0), taps = c.dims(c[2], 1);
  require_equal(c.b, std::ssize(taps), std::ssize(sizes), "the length of block_shape");
  const ops::Window window = read_window(c, sizes, taps);
  const int64_t axes = std::ssize(sizes), rank = 2 + 2 * axes;
  const Shape leading = {x.size(0), divide_evenly(c.b, x.size(1), element_count(taps), "the second size")};
  Shape padded, blocks;
  Coordinates coordinates = same_axes(2);
  for (int64_t i = 0; i < axes; ++i) {
    padded.push_back(window.before[i] + sizes[i] + window.after[i]);
    blocks.push_back(max(window_count(window, i, sizes[i], taps[i]), 0));
    coordinates.emplace_back(
        tap_position(window, i, iota(c.b, blocks[i]).along(2 + axes + i, rank), iota(c.b, taps[i]).along(2 + i, rank)) +
        window.before[i]);
  }
  Array image = scatter(full(c.b, x.dtype(), joined(leading, padded), 0), coordinates,
                        x.reshape(joined(joined(leading, taps), blocks)), ops::Scatter::Combine::add);
  for (int64_t i = 0; i < axes; ++i) image = image.slice(i + 2, window.before[i], sizes[i]);
  return image;
}

constexpr Entry kTable[] = {
    {"AveragePool", average_pool},
    {"Col2Im", col2im},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"GlobalAveragePool", global_average_pool},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_max_pool},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool},
};

}  // namespace

Ints spatial_attribute(Call& c, std::string_view name, size_t axes, std::optional<int64_t> fallback, int64_t least,
                       size_t per_axis) {
  Ints values = c.integers(name, fallback ? std::optional(Ints()) : std::nullopt);
  if (values.empty() && fallback) values.assign(axes * per_axis, *fallback);
  const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
  if (values.size() != axes * per_axis || !std::all_of(values.begin(), values.end(), fits)) {
    fail("{} must be {} numbers from {} to {}, but is {}", name, axes * per_axis, least, INT32_MAX, to_string(values));
  }
  return values;
}

ops::Window read_window(Call& c, const Shape& sizes, const Shape& taps) {
  ops::Window window = read_explicit_window(c, sizes.size());
  const std::string_view auto_pad = read_auto_pad(c);
  for (size_t i = 0; auto_pad.starts_with("SAME") && i < sizes.size(); ++i) {
    const Dim stride = window.strides[i];
    const Dim covered = (ceil_div(sizes[i], stride) - 1) * stride + reach(window, i, taps[i]);
    share_padding(window, i, max(covered - sizes[i], 0), auto_pad == "SAME_UPPER");
  }
  return window;
}

Dim window_count(const ops::Window& window, size_t axis, const Dim& size, const Dim& taps) {
  return floor_div(window.before[axis] + size + window.after[axis] - reach(window, axis, taps), window.strides[axis]) +
         1;
}

Shape read_taps(Call& c, const Array& x, const Array& weights) {
  const Shape taps = weights.require_rank("the weights", x.require_rank("the input", 3, 5).rank()).sizes(2);
  if (c.has_attribute("kernel_shape")) {
    const Ints stated = spatial_attribute(c, "kernel_shape", taps.size(), {}, 1);
    for (size_t i = 0; i < taps.size(); ++i) require_equal(c.b, stated[i], taps[i], "each size in kernel_shape");
  }
  return taps;
}

Array tap_position(const ops::Window& window, size_t axis, const Array& number, const Array& tap) {
  return number * window.strides[axis] - window.before[axis] + tap * window.dilations[axis];
}

Array convolve(Call& c, const Array& x, const Array& weights, const Array& fill) {
  const Shape taps = read_taps(c, x, weights), none(taps.size(), 0);
  ops::Window window = read_window(c, x.sizes(2), taps);
  Array image = x.channels_last();
  if (fill && (window.before != none || window.after != none)) {
    image = image.through(ops::Pad{joined(joined({0}, window.before), {0}), joined(joined({0}, window.after), {0})},
                          {fill});
    window.before = none;
    window.after = none;
  }
  return image.through(ops::Conv{window, c.positive("group", 1)}, {weights.channels_last()});
}

Table convolution_table() { return kTable; }

}  // namespace camshaft::core::onnx
