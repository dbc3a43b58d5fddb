// Elementwise layers, products and reductions.
#include <algorithm>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

/// (x - mean) / deviation over `axes`.
Value standardize(const LayerContext& s, Value x, const Ints& axes, double epsilon) {
  Ints order = range(0, s.rank(x));
  std::stable_partition(order.begin(), order.end(),
                        [&](int64_t a) { return std::count(axes.begin(), axes.end(), a) == 0; });
  Ints back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int64_t>(i);
  const Attributes attributes = {{"axis", s.rank(x) - std::ssize(axes)}, {"epsilon", epsilon}};
  return s.transpose(s.op("LayerNormalization", {s.transpose(x, order), s.like(x, 1)}, attributes), back);
}

}  // namespace

Values lower(const LayerContext& s, const IActivationLayer& layer) {
  const Value x = s[0];
  const double a = layer.getAlpha(), b = layer.getBeta();
  switch (layer.getActivationType()) {
    // clang-format off
    using enum ActivationType;
    case kRELU: return {s.op("Relu", {x})};
    case kSIGMOID: return {s.op("Sigmoid", {x})};
    case kTANH: return {s.op("Tanh", {x})};
    case kLEAKY_RELU: return {s.op("LeakyRelu", {x}, {{"alpha", a}})};
    case kELU: return {s.op("Elu", {x}, {{"alpha", a}})};
    case kSELU: return {s.op("Selu", {x}, {{"alpha", a}, {"gamma", b}})};
    case kSOFTSIGN: return {s.op("Softsign", {x})};
    case kSOFTPLUS: return {s.op("ParametricSoftplus", {x}, {{"alpha", a}, {"beta", b}})};
    case kCLIP: return {s.op("Clip", {x, s.like(x, a), s.like(x, b)})};
    case kHARD_SIGMOID: return {s.op("HardSigmoid", {x}, {{"alpha", a}, {"beta", b}})};
    case kSCALED_TANH: return {s.op("ScaledTanh", {x}, {{"alpha", a}, {"beta", b}})};
    case kTHRESHOLDED_RELU: return {s.op("ThresholdedRelu", {x}, {{"alpha", a}})};
    case kGELU_ERF: return {s.op("Gelu", {x})};
    case kGELU_TANH: return {s.op("Gelu", {x}, {{"approximate", "tanh"}})};
      // clang-format on
  }
  fail("there is no activation {}", name_of_enum(layer.getActivationType()));
}

Values lower(const LayerContext& s, const IElementWiseLayer& layer) {
  constexpr const char* kTypes[] = {"Add", "Mul", "Max", "Min", "Sub",   "Div",     "Pow",
                                    "",    "And", "Or",  "Xor", "Equal", "Greater", "Less"};
  s.require_broadcast(s.inputs());
  const Values x = s.promoted({s[0], s[1]});
  if (layer.getOperation() == ElementWiseOperation::kFLOOR_DIV) return {s.floor_divide(x[0], x[1])};
  return {s.op(look_up(kTypes, layer.getOperation()), {x[0], x[1]})};
}

Values lower(const LayerContext& s, const IUnaryLayer& layer) {
  constexpr const char* kTypes[] = {"Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
                                    "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
                                    "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"};
  return {s.op(look_up(kTypes, layer.getOperation()), {s[0]})};
}

Values lower(const LayerContext& s, const ISelectLayer&) {
  s.require_broadcast(s.inputs());
  const Values x = s.promoted({s[1], s[2]});
  return {s.op("Where", {s[0], x[0], x[1]})};
}

Values lower(const LayerContext& s, const IParametricReLULayer&) {
  s.require_broadcast(s.inputs());
  return {s.op("PRelu", {s[0], s.cast(s[1], s.dtype(s[0]))})};
}

Values lower(const LayerContext& s, const IScaleLayer& layer) {
  Value x = s[0];
  Ints shape;
  if (layer.getMode() != ScaleMode::kUNIFORM) {
    const Ints dims = s.dims(x);
    shape.assign(dims.begin() + s.axis(x, layer.getChannelAxis()), dims.end());
    if (layer.getMode() == ScaleMode::kCHANNEL) std::fill(shape.begin() + 1, shape.end(), 1);
  }
  const auto apply = [&](const char* type, const Weights& weights, WeightsRole role, float neutral) {
    // Batch normalisation is usually written with a power of all ones, which would stop it from being folded.
    const auto* values = static_cast<const float*>(weights.values);
    const bool is_neutral = weights.type == DataType::kFLOAT && values != nullptr && weights.count == volume(shape) &&
                            std::all_of(values, values + weights.count, [&](float v) { return v == neutral; });
    if (weights.count == 0 || (is_neutral && !s.lowering.refit_name(layer, weights, role))) return;
    x = s.op(type, {x, s.cast(s.weights(weights, shape, role), s.dtype(x))});
  };
  apply("Mul", layer.getScale(), WeightsRole::kSCALE, 1);
  apply("Add", layer.getShift(), WeightsRole::kSHIFT, 0);
  apply("Pow", layer.getPower(), WeightsRole::kANY, 1);
  return {x};
}

Values lower(const LayerContext& s, const IIdentityLayer&) { return {s[0]}; }

Values lower(const LayerContext& s, const ICastLayer& layer) {
  const ITensor& output = *layer.getOutput(0);
  if (!is_scaled_cast(output) || !is_float(s.dtype(s[0]))) return {s.cast(s[0], to_dtype(layer.getToType()))};
  const Storage steps{DType::i8, TensorFormat::kLINEAR, scale_of(output)};
  return {restore(s, store(s, s[0], steps), steps, {}, DType::f32)};
}

Values lower(const LayerContext& s, const IMatrixMultiplyLayer& layer) {
  Values x = s.promoted({s[0], s[1]});
  Ints dropped;
  for (const int32_t i : {0, 1}) {
    const MatrixOperation op = layer.getOperation(i);
    if (op == MatrixOperation::kVECTOR) {
      x[i] = s.unsqueeze(x[i], {s.axis(x[i], -1) + i});
      dropped.push_back(i - 2);
    }
    const int64_t rows = s.axis(x[i], -2);
    if (op == MatrixOperation::kTRANSPOSE) x[i] = s.move_axis(x[i], rows, rows + 1);
  }
  s.require_broadcast(x, 2);
  // Weights that all items share are a plain matrix, for which there are better kernels.
  const Ints right = s.dims(x[1]);
  if (std::all_of(right.begin(), right.end() - 2, [](int64_t size) { return size == 1; })) {
    x[1] = s.squeeze(x[1], range(0, std::ssize(right) - 2));
  }
  return {s.squeeze(s.op("MatMul", {x[0], x[1]}), dropped)};
}

Values lower(const LayerContext& s, const IEinsumLayer& layer) {
  s.require_explicit_batch();
  const Values x = s.promoted(s.inputs());
  return {s.op("Einsum", {x.begin(), x.end()}, {{"equation", layer.getEquation()}})};
}

Values lower(const LayerContext& s, const IReduceLayer& layer) {
  constexpr const char* kTypes[] = {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"};
  return {s.op(look_up(kTypes, layer.getOperation()), {s[0], s.ints(s.axes(s[0], layer.getReduceAxes()))},
               {{"keepdims", int64_t{layer.getKeepDimensions()}}})};
}

Values lower(const LayerContext& s, const ISoftMaxLayer& layer) {
  return {s.op("Softmax", {s[0]}, {{"axis", s.single_axis(s[0], layer.getAxes())}})};
}

Values lower(const LayerContext& s, const IRaggedSoftMaxLayer&) {
  s.require_broadcast(s.inputs());
  const Value inside = s.op("Less", {s.iota(s.size(s[0], -1)), s.cast(s[1], DType::i64)});
  const Value y = s.op("Softmax", {s.op("Where", {inside, s[0], s.like(s[0], -INFINITY)})});
  return {s.op("Where", {inside, y, s.like(y, 0)})};
}

Values lower(const LayerContext& s, const INormalizationLayer& layer) {
  s.require_explicit_batch();
  const Value x = s[0], scale = s.cast(s[1], s.dtype(x)), bias = s.cast(s[2], s.dtype(x));
  const Ints axes = s.axes(x, layer.getAxes());
  const int64_t groups = layer.getNbGroups();
  const auto affine = [&](Value y, Value times, Value plus) { return s.op("Add", {s.op("Mul", {y, times}), plus}); };
  if (groups == 1) {
    s.require_broadcast({x, scale, bias});
    return {affine(standardize(s, x, axes, layer.getEpsilon()), scale, bias)};
  }
  if (axes != range(2, s.rank(x))) fail("with {} groups, its axes must be all those after the channels", groups);
  const Value grouped = s.reshape(x, s.list({s.size(x, 0), s.ints({groups, -1})}));
  const Value y = standardize(s, grouped, {2}, layer.getEpsilon());
  if (volume(s.dims(scale)) != groups) return {affine(s.reshape(y, s.shape(x)), scale, bias)};
  return {s.reshape(affine(y, s.reshape(scale, Ints{groups, 1}), s.reshape(bias, Ints{groups, 1})), s.shape(x))};
}

Values lower(const LayerContext& s, const ITopKLayer& layer) {
  const Value k = s.has(1) ? s.reshape(s.sizes(1), Ints{1}) : s.ints({layer.getK()});
  const Values y = s.ops("TopK", {s[0], k},
                         {{"axis", s.single_axis(s[0], layer.getReduceAxes())},
                          {"largest", int64_t{layer.getOperation() == TopKOperation::kMAX}}},
                         2);
  return {y[0], s.cast(y[1], to_dtype(layer.getIndicesType()))};
}

Values lower(const LayerContext& s, const ICumulativeLayer& layer) {
  return {s.op("CumSum", {s[0], s.sizes(1)},
               {{"exclusive", int64_t{layer.getExclusive()}}, {"reverse", int64_t{layer.getReverse()}}})};
}

}  // namespace camshaft::trt
