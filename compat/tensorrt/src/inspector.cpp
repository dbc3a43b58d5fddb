// Describing an engine's fused layers, for the log and as JSON.
#include <algorithm>

#include "json.h"
#include "plan.h"

namespace camshaft::trt {
namespace {

std::string kind_of(const LayerInfo& layer) {
  static const std::map<std::string_view, const char*> kNames = {
      {"conv", "Convolution"}, {"conv_transpose", "Deconvolution"}, {"matmul", "MatrixMultiply"},
      {"pool", "Pooling"},     {"pointwise", "PointWise"},          {"softmax", "SoftMax"}};
  if (kNames.contains(layer.kind)) return kNames.at(layer.kind);
  std::string name = layer.kind;
  name.at(0) = static_cast<char>(std::toupper(name[0]));
  return name;
}

std::string type_name(DType dtype, bool for_json) {
  if (dtype == DType::f32) return "Float";
  if (dtype == DType::f16) return for_json ? "FP16" : "Half";
  if (dtype == DType::bf16) return "BFloat16";
  std::string name(name_of(dtype));
  name.at(0) = static_cast<char>(std::toupper(name[0]));
  return name;
}

std::string sizes_of(const TensorInfo& tensor) {
  std::vector<std::string> sizes;
  for (const int64_t size : tensor.shape) sizes.push_back(std::to_string(size));
  return "[" + joined(sizes, ",") + "]";
}

std::string list_tensors(const std::vector<TensorInfo>& tensors, bool as_json) {
  std::vector<std::string> parts;
  for (const TensorInfo& t : tensors) {
    parts.push_back(
        as_json ? fmt::format(R"({{"Name": {}, "Location": "Device", "Dimensions": {}, "Format/Datatype": "{}"}})",
                              json_text(t.name), sizes_of(t), type_name(t.dtype, true))
                : fmt::format("{} ({}{})", t.name, type_name(t.dtype, false), sizes_of(t)));
  }
  return joined(parts, ", ");
}

std::string layer_text(const LayerInfo& layer, const Plan& plan, LayerInformationFormat format) {
  const bool is_detailed = plan.verbosity == ProfilingVerbosity::kDETAILED;
  if (format == LayerInformationFormat::kONELINE) return is_detailed ? describe_layer(layer) : layer.name;
  if (!is_detailed) return json_text(layer.name);
  std::vector<std::string> sources;
  for (const std::string& source : layer.sources) sources.push_back("[ONNX Layer: " + source + "]");
  const auto parameters = plan.parameters.find(layer.name);
  const std::string more = layer.kind == "reformat"              ? R"(, "Origin": "REFORMAT")"
                           : parameters != plan.parameters.end() ? parameters->second
                                                                 : "";
  return fmt::format(R"({{"Name": {}, "LayerType": {}, "Inputs": [{}], "Outputs": [{}], "TacticName": {}, )"
                     R"("TacticValue": "0x{:016x}", "StreamId": 0, "Metadata": {}{}}})",
                     json_text(layer.name), json_text(kind_of(layer)), list_tensors(layer.inputs, true),
                     list_tensors(layer.outputs, true), json_text(layer.tactic), layer.tactic_id.tactic,
                     json_text(joined(sources, "\x1e")), more);
}

std::string json_sizes(const Dims& dims) { return sizes_of({.shape = to_ints(dims)}); }

std::string window_members(const WindowLayer& layer) {
  return fmt::format(R"(, "PaddingMode": "k{}", "PrePadding": {}, "PostPadding": {}, "Stride": {})",
                     name_of_enum(layer.getPaddingMode()), json_sizes(layer.getPrePadding()),
                     json_sizes(layer.getPostPadding()), json_sizes(layer.getStrideNd()));
}

/// `fused` are the layers that the convolution's kernel computes.
std::string convolution_members(const FilterLayer& layer, const LayerInfo& info,
                                const std::vector<const ILayer*>& fused) {
  std::string activation = "NONE";
  bool has_residual = false;
  for (const ILayer* other : fused) {
    if (const auto* typed = dynamic_cast<const IActivationLayer*>(other))
      activation = name_of_enum(typed->getActivationType());
    const auto* sum = dynamic_cast<const IElementWiseLayer*>(other);
    has_residual |= sum != nullptr && sum->getOperation() == ElementWiseOperation::kSUM &&
                    to_ints(sum->getInput(0)->getDimensions()) == to_ints(sum->getInput(1)->getDimensions());
  }
  const std::string type = type_name(info.inputs.empty() ? DType::f32 : info.inputs[0].dtype, false);
  const int64_t biases = layer.getBiasWeights().count;
  return fmt::format(
      R"(, "ParameterType": "Convolution", "Kernel": {}{}, "Dilation": {}, "OutMaps": {}, "Groups": {}, )"
      R"("Weights": {{"Type": "{}", "Count": {}}}, "Bias": {{"Type": "Float", "Count": {}}}, )"
      R"("HasBias": {:d}, "HasReLU": {:d}, "HasResidual": {:d}, "Activation": "{}")",
      json_sizes(layer.getKernelSizeNd()), window_members(layer), json_sizes(layer.getDilationNd()),
      layer.getNbOutputMaps(), layer.getNbGroups(), type, layer.getKernelWeights().count, biases, biases > 0,
      activation == "RELU", has_residual, activation);
}

/// Of the first convolution or pooling in a fused layer.
std::string parameter_members(const LayerInfo& info, const std::vector<const ILayer*>& fused) {
  for (const ILayer* layer : fused) {
    if (const auto* filter = dynamic_cast<const FilterLayer*>(layer)) return convolution_members(*filter, info, fused);
    if (const auto* pooling = dynamic_cast<const IPoolingLayer*>(layer)) {
      return fmt::format(R"(, "ParameterType": "Pooling", "PoolingType": "{}", "WindowSize": {}{})",
                         name_of_enum(pooling->getPoolingType()), json_sizes(pooling->getWindowSizeNd()),
                         window_members(*pooling));
    }
  }
  return "";
}

std::vector<LayerInfo> layers_of(const ICudaEngine& engine, const IExecutionContext* context) {
  return engine.plan().engine().layers(context != nullptr ? context->getOptimizationProfile() : 0);
}

}  // namespace

std::map<std::string, std::string> describe_parameters(const INetworkDefinition& network, const Engine& engine) {
  std::map<std::string_view, const ILayer*> by_name;
  for (int32_t i = 0; i < network.getNbLayers(); ++i) by_name[network.getLayer(i)->getName()] = network.getLayer(i);
  std::map<std::string, std::string> parameters;
  for (size_t profile = 0; profile < engine.profiles().size(); ++profile) {
    for (const LayerInfo& info : engine.layers(profile)) {
      if (info.kind == "reformat" || info.kind == "pointwise") continue;
      std::vector<const ILayer*> fused;
      for (const std::string& source : info.sources) {
        if (by_name.contains(source)) fused.push_back(by_name[source]);
      }
      if (std::string members = parameter_members(info, fused); !members.empty()) parameters[info.name] = members;
    }
  }
  return parameters;
}

std::string describe_layer(const LayerInfo& layer) {
  return fmt::format("Layer({}): {}, Tactic: 0x{:016x} {}, {} -> {}", kind_of(layer), layer.name,
                     layer.tactic_id.tactic, layer.tactic, list_tensors(layer.inputs, false),
                     list_tensors(layer.outputs, false));
}

}  // namespace camshaft::trt

namespace nvinfer1 {

using namespace camshaft::trt;

const char* IEngineInspector::getLayerInformation(int32_t layer, LayerInformationFormat format) const noexcept {
  return guarded<const char*>(mEngine, "getLayerInformation", nullptr, [&] {
    const auto layers = layers_of(mEngine, mContext);
    if (static_cast<size_t>(layer) >= layers.size())
      fail("there is no layer {}: the engine has {}", layer, layers.size());
    return (mText = layer_text(layers[layer], mEngine.plan(), format)).c_str();
  });
}

const char* IEngineInspector::getEngineInformation(LayerInformationFormat format) const noexcept {
  return guarded<const char*>(mEngine, "getEngineInformation", nullptr, [&] {
    const bool as_json = format == LayerInformationFormat::kJSON;
    std::vector<std::string> layers, names;
    for (const auto& layer : layers_of(mEngine, mContext)) layers.push_back(layer_text(layer, mEngine.plan(), format));
    for (const Binding& binding : mEngine.plan().bindings)
      names.push_back(as_json ? json_text(binding.name) : binding.name);
    mText = as_json ? fmt::format("{{\"Layers\": [\n{}\n],\n\"Bindings\": [{}]}}\n", joined(layers, ",\n"),
                                  joined(names, ", "))
                    : fmt::format("Layers:\n{}\n\nBindings:\n{}\n", joined(layers, "\n"), joined(names, "\n"));
    return mText.c_str();
  });
}

}  // namespace nvinfer1
