// Layers that slide a window, or sample, over the last axes.
#include <algorithm>
#include <functional>

#include "camshaft/advice.h"
#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

struct Window {
  Ints size, stride, dilation, before, after;
  PaddingMode mode;

  int64_t rank() const { return std::ssize(size); }
  int64_t reach(size_t axis) const { return 1 + dilation[axis] * (size[axis] - 1); }
  bool is_same() const { return mode == PaddingMode::kSAME_UPPER || mode == PaddingMode::kSAME_LOWER; }

  Ints pads() const {
    Ints both = before;
    both.insert(both.end(), after.begin(), after.end());
    return both;
  }

  Attributes attributes() const {
    Attributes all = {{"kernel_shape", size}, {"strides", stride}, {"dilations", dilation}};
    if (is_same()) {
      all["auto_pad"] = name_of_enum(mode);
    } else {
      all["pads"] = pads();
    }
    return all;
  }

  /// Pads the end until rounding the output's size down gives what rounding up would have.
  void round_up(const Ints& dims) {
    for (size_t i = 0; i < size.size(); ++i) {
      const int64_t length = dims[dims.size() - size.size() + i];
      const int64_t slack = length + before[i] + after[i] - reach(i);
      after[i] += length < 0 ? stride[i] - 1 : (stride[i] - slack % stride[i]) % stride[i];
    }
  }
};

Window window_of(const WindowLayer& layer, const Dims& size, const Dims& dilation) {
  const auto checked = [&](const Dims& dims, std::string_view what, int64_t least) {
    Ints values = to_ints(dims);
    if (dims.nbDims != size.nbDims || std::any_of(values.begin(), values.end(), [&](int64_t v) { return v < least; })) {
      fail("its {} is {}, but must be {} numbers of at least {}", what, to_text(values), size.nbDims, least);
    }
    return values;
  };
  return {checked(size, "window", 1),
          checked(layer.getStrideNd(), "stride", 1),
          checked(dilation, "dilation", 1),
          checked(layer.getPrePadding(), "padding", 0),
          checked(layer.getPostPadding(), "padding", 0),
          layer.getPaddingMode()};
}

/// Applies `rule` to the first input seen as [N, C, spatial...], where N stands for any number of leading axes.
Value on_images(const LayerContext& s, int64_t spatial, const std::function<Value(Value)>& rule) {
  const Value x = s[0];
  const int64_t rank = s.rank(x), leading = rank - spatial - 1;
  if (leading < s.batch_axes) {
    fail("its input has the shape {}, but needs channels and {} spatial axes", to_text(s.seen_dims(x)), spatial);
  }
  if (leading == 1) return rule(x);
  const Value y = rule(s.reshape(x, s.list({s.integer(-1), s.shape(x, leading, rank)})));
  return s.reshape(y, s.list({s.shape(x, 0, leading), s.shape(y, 1, spatial + 2)}));
}

Value filter(const LayerContext& s, const FilterLayer& layer, const Window& window, bool transposed) {
  return on_images(s, window.rank(), [&](Value x) {
    const int64_t channels = s.dims(x)[1], maps = layer.getNbOutputMaps(), groups = layer.getNbGroups();
    if (channels < 0) fail("the number of its input's channels must be static");
    if (groups < 1 || channels % groups != 0 || maps % groups != 0) {
      fail("its {} groups must divide its {} input and {} output channels", groups, channels, maps);
    }
    if (s.has(1)) require_kernel_order(s.dims(s[1]), window.size);
    Ints shape = transposed ? Ints{channels, maps / groups} : Ints{maps, channels / groups};
    shape.insert(shape.end(), window.size.begin(), window.size.end());
    const auto operand = [&](size_t input, const Weights& weights, const Ints& dims, WeightsRole role) {
      return s.cast(s.has(input) ? s.reshape(s[input], dims) : s.weights(weights, dims, role), s.dtype(x));
    };
    Operands inputs = {x, operand(1, layer.getKernelWeights(), shape, WeightsRole::kKERNEL)};
    if (s.has(2) || layer.getBiasWeights().count > 0)
      inputs.push_back(operand(2, layer.getBiasWeights(), {maps}, WeightsRole::kBIAS));
    Window used = window;
    if (!transposed && (used.mode == PaddingMode::kEXPLICIT_ROUND_UP || used.mode == PaddingMode::kCAFFE_ROUND_UP)) {
      used.round_up(s.dims(x));
    }
    Attributes attributes = used.attributes();
    attributes["group"] = groups;
    return s.op(transposed ? "ConvTranspose" : "Conv", inputs, attributes);
  });
}

Value pool(const LayerContext& s, Value x, Window window, bool average, bool counts_padding) {
  if (window.mode == PaddingMode::kEXPLICIT_ROUND_UP) {
    // The overhang never counts towards an average, so padding that does count is made part of the input.
    if (average && counts_padding) {
      x = s.op("Pad", {x, s.ints(window.pads()), std::nullopt, s.ints(range(2, 2 + window.rank()))});
      window.before = window.after = Ints(window.rank(), 0);
      counts_padding = false;
    }
    window.round_up(s.dims(x));
  }
  Attributes attributes = window.attributes();
  if (window.mode == PaddingMode::kCAFFE_ROUND_UP) attributes["ceil_mode"] = int64_t{1};
  if (average) attributes["count_include_pad"] = int64_t{counts_padding};
  return s.op(average ? "AveragePool" : "MaxPool", {x}, attributes);
}

/// floor(size * scale), in single precision.
Value scaled_size(const LayerContext& s, Value size, float scale) {
  if (scale == std::floor(scale)) return s.op("Mul", {size, s.like(size, scale)});
  const Value real = s.cast(size, DType::f32);
  return s.cast(s.op("Floor", {s.op("Mul", {real, s.like(real, scale)})}), DType::i64);
}

/// The `scales` and `sizes` inputs of ONNX's Resize. The ratio must come from the sizes, unless the two agree.
std::pair<std::optional<Value>, std::optional<Value>> resize_target(const LayerContext& s, const IResizeLayer& layer) {
  if (s.has(1)) return {std::nullopt, s.sizes(1)};
  const Ints seen = s.seen_dims(s[0]);
  std::vector<float> scales = layer.getScaleList();
  const Dims dims = layer.getOutputDimensions();
  if (dims.nbDims < 0 && scales.empty()) scales.assign(seen.size(), 1);
  const int64_t given = dims.nbDims >= 0 ? dims.nbDims : std::ssize(scales);
  if (given != std::ssize(seen)) {
    fail("it needs a shape or scales for each axis of {}, but has them for {}", to_text(seen), given);
  }
  if (dims.nbDims >= 0) return {std::nullopt, s.list({s.shape(s[0], 0, s.batch_axes), s.ints(to_ints(dims))})};
  scales.insert(scales.begin(), s.batch_axes, 1);
  if (std::all_of(scales.begin(), scales.end(), [](float scale) { return scale == std::floor(scale); })) {
    return {s.graph.constant({DType::f32, {std::ssize(scales)}, scales.data()}), std::nullopt};
  }
  Values sizes;
  for (const float scale : scales) sizes.push_back(scaled_size(s, s.size(s[0], std::ssize(sizes)), scale));
  return {std::nullopt, s.list(sizes)};
}

constexpr const char* kInterpolations[] = {"nearest", "linear", "cubic"};

}  // namespace

Values lower(const LayerContext& s, const IConvolutionLayer& layer) {
  return {filter(s, layer, window_of(layer, layer.getKernelSizeNd(), layer.getDilationNd()), false)};
}

Values lower(const LayerContext& s, const IDeconvolutionLayer& layer) {
  Window window = window_of(layer, layer.getKernelSizeNd(), layer.getDilationNd());
  for (size_t i = 0; window.is_same() && i < window.size.size(); ++i) {
    const int64_t total = std::max<int64_t>(window.reach(i) - window.stride[i], 0);
    window.before[i] = window.mode == PaddingMode::kSAME_UPPER ? total / 2 : total - total / 2;
    window.after[i] = total - window.before[i];
  }
  window.mode = PaddingMode::kEXPLICIT_ROUND_DOWN;
  return {filter(s, layer, window, true)};
}

Values lower(const LayerContext& s, const IPoolingLayer& layer) {
  const Window window = window_of(layer, layer.getWindowSizeNd(), filled(layer.getWindowSizeNd().nbDims, 1));
  return {on_images(s, window.rank(), [&](Value x) {
    const auto pooled = [&](bool average) {
      return pool(s, x, window, average, !layer.getAverageCountExcludesPadding());
    };
    if (layer.getPoolingType() != PoolingType::kMAX_AVERAGE_BLEND) {
      return pooled(layer.getPoolingType() == PoolingType::kAVERAGE);
    }
    const auto share = [&](bool average, double weight) { return s.op("Mul", {pooled(average), s.like(x, weight)}); };
    return s.op("Add", {share(false, 1 - layer.getBlendFactor()), share(true, layer.getBlendFactor())});
  })};
}

Values lower(const LayerContext& s, const IFullyConnectedLayer& layer) {
  return {on_images(s, 2, [&](Value x) {
    const Ints dims = s.dims(x), item(dims.begin() + 1, dims.end());
    if (std::count(item.begin(), item.end(), -1) > 0) fail("the last three sizes of {} must be static", to_text(dims));
    const Ints shape = {layer.getNbOutputChannels(), volume(item)};
    const Value kernel =
        s.has(1) ? s.reshape(s[1], shape) : s.weights(layer.getKernelWeights(), shape, WeightsRole::kKERNEL);
    Operands inputs = {s.op("Flatten", {x}), s.cast(kernel, s.dtype(x))};
    if (layer.getBiasWeights().count > 0) {
      inputs.push_back(s.cast(s.weights(layer.getBiasWeights(), {shape[0]}, WeightsRole::kBIAS), s.dtype(x)));
    }
    return s.unsqueeze(s.op("Gemm", inputs, {{"transB", int64_t{1}}}), {2, 3});
  })};
}

Values lower(const LayerContext& s, const ILRNLayer& layer) {
  const Attributes attributes = {{"size", layer.getWindowSize()},
                                 {"alpha", double{layer.getAlpha()}},
                                 {"beta", double{layer.getBeta()}},
                                 {"bias", double{layer.getK()}}};
  return {on_images(s, 2, [&](Value x) { return s.op("LRN", {x}, attributes); })};
}

Values lower(const LayerContext& s, const IPaddingLayer& layer) {
  const Ints before = to_ints(layer.getPrePaddingNd()), after = to_ints(layer.getPostPaddingNd());
  if (before.size() != 2 || after.size() != 2) {
    fail("it pads the last two axes, but its paddings are {} and {}", to_text(before), to_text(after));
  }
  const Value axes = s.ints({s.axis(s[0], -2), s.axis(s[0], -1)});
  return {s.op("Pad", {s[0], s.ints({before[0], before[1], after[0], after[1]}), std::nullopt, axes})};
}

Values lower(const LayerContext& s, const IResizeLayer& layer) {
  const bool upper = layer.getSelectorForSinglePixel() == ResizeSelector::kUPPER;
  const char* const transforms[] = {"align_corners", "asymmetric", upper ? "pytorch_half_pixel" : "half_pixel"};
  constexpr const char* kRoundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};
  const auto [scales, sizes] = resize_target(s, layer);
  return {s.op("Resize", {s[0], std::nullopt, scales, sizes},
               {{"mode", look_up(kInterpolations, layer.getResizeMode())},
                {"coordinate_transformation_mode", look_up(transforms, layer.getCoordinateTransformation())},
                {"nearest_mode", look_up(kRoundings, layer.getNearestRounding())},
                {"cubic_coeff_a", double{layer.getCubicCoeff()}},
                {"exclude_outside", int64_t{layer.getExcludeOutside()}}})};
}

Values lower(const LayerContext& s, const IGridSampleLayer& layer) {
  s.require_explicit_batch();
  constexpr const char* kPaddings[] = {nullptr, nullptr, "border", "zeros", "reflection"};
  const char* padding = look_up(kPaddings, layer.getSampleMode());
  if (padding == nullptr) fail("its sample mode must be FILL, CLAMP or REFLECT");
  return {s.op("GridSample", {s[0], s[1]},
               {{"mode", look_up(kInterpolations, layer.getInterpolationMode())},
                {"padding_mode", padding},
                {"align_corners", int64_t{layer.getAlignCorners()}}})};
}

}  // namespace camshaft::trt
