// Describing an engine's fused layers, for the log and as JSON.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/plan.h"

namespace camshaft::trt {
namespace {

using Json = nlohmann::ordered_json;

/// Names come from models, and need not be valid UTF-8.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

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

std::string tensors_text(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> parts;
  for (const TensorInfo& t : tensors)
    parts.push_back(fmt::format("{} ({}{})", t.name, type_name(t.dtype, false), dump(t.shape)));
  return joined(parts, ", ");
}

Json tensors_json(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& t : tensors) {
    list.push_back({{"Name", t.name},
                    {"Location", "Device"},
                    {"Dimensions", t.shape},
                    {"Format/Datatype", type_name(t.dtype, true)}});
  }
  return list;
}

std::string layer_line(const LayerInfo& layer, const Plan& plan) {
  return plan.verbosity == ProfilingVerbosity::kDETAILED ? describe_layer(layer) : layer.name;
}

Json layer_json(const LayerInfo& layer, const Plan& plan) {
  if (plan.verbosity != ProfilingVerbosity::kDETAILED) return layer.name;
  std::vector<std::string> sources;
  for (const std::string& source : layer.sources) sources.push_back("[ONNX Layer: " + source + "]");
  Json json = {{"Name", layer.name},
               {"LayerType", kind_of(layer)},
               {"Inputs", tensors_json(layer.inputs)},
               {"Outputs", tensors_json(layer.outputs)},
               {"TacticName", layer.tactic},
               {"TacticValue", fmt::format("0x{:016x}", layer.tactic_id.tactic)},
               {"StreamId", 0},
               {"Metadata", joined(sources, "\x1e")}};
  if (layer.kind == "reformat") json["Origin"] = "REFORMAT";
  if (plan.parameters.contains(layer.name)) json.update(Json::parse(plan.parameters.at(layer.name)));
  return json;
}

Json window_parameters(const char* type, const WindowLayer& layer) {
  return {{"ParameterType", type},
          {"PaddingMode", "k" + name_of_enum(layer.getPaddingMode())},
          {"PrePadding", to_ints(layer.getPrePadding())},
          {"PostPadding", to_ints(layer.getPostPadding())},
          {"Stride", to_ints(layer.getStrideNd())}};
}

/// `fused` are the layers that the convolution's kernel computes.
Json convolution_parameters(const FilterLayer& layer, const LayerInfo& info, const std::vector<const ILayer*>& fused) {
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
  Json json = window_parameters("Convolution", layer);
  json["Kernel"] = to_ints(layer.getKernelSizeNd());
  json["Dilation"] = to_ints(layer.getDilationNd());
  json["OutMaps"] = layer.getNbOutputMaps();
  json["Groups"] = layer.getNbGroups();
  json["Weights"] = {{"Type", type}, {"Count", layer.getKernelWeights().count}};
  json["Bias"] = {{"Type", "Float"}, {"Count", layer.getBiasWeights().count}};
  json["HasBias"] = int{layer.getBiasWeights().count > 0};
  json["HasReLU"] = int{activation == "RELU"};
  json["HasResidual"] = int{has_residual};
  json["Activation"] = activation;
  return json;
}

/// Of the first convolution or pooling in a fused layer, else null.
Json parameters_of(const LayerInfo& info, const std::vector<const ILayer*>& fused) {
  for (const ILayer* layer : fused) {
    if (const auto* filter = dynamic_cast<const FilterLayer*>(layer))
      return convolution_parameters(*filter, info, fused);
    if (const auto* pooling = dynamic_cast<const IPoolingLayer*>(layer)) {
      Json json = window_parameters("Pooling", *pooling);
      json["PoolingType"] = name_of_enum(pooling->getPoolingType());
      json["WindowSize"] = to_ints(pooling->getWindowSizeNd());
      return json;
    }
  }
  return nullptr;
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
      if (const Json json = parameters_of(info, fused); !json.is_null()) parameters[info.name] = dump(json);
    }
  }
  return parameters;
}

std::string describe_layer(const LayerInfo& layer) {
  return fmt::format("Layer({}): {}, Tactic: 0x{:016x} {}, {} -> {}", kind_of(layer), layer.name,
                     layer.tactic_id.tactic, layer.tactic, tensors_text(layer.inputs), tensors_text(layer.outputs));
}

}  // namespace camshaft::trt

namespace nvinfer1 {

using namespace camshaft::trt;

const char* IEngineInspector::getLayerInformation(int32_t layer, LayerInformationFormat format) const noexcept {
  return guarded<const char*>(*this, "getLayerInformation", nullptr, [&] {
    const auto layers = layers_of(mEngine, mContext);
    if (static_cast<size_t>(layer) >= layers.size())
      fail("there is no layer {}: the engine has {}", layer, layers.size());
    const bool as_json = format == LayerInformationFormat::kJSON;
    mText = as_json ? dump(layer_json(layers[layer], mEngine.plan())) : layer_line(layers[layer], mEngine.plan());
    return mText.c_str();
  });
}

const char* IEngineInspector::getEngineInformation(LayerInformationFormat format) const noexcept {
  return guarded<const char*>(*this, "getEngineInformation", nullptr, [&] {
    Json layers = Json::array();
    std::vector<std::string> lines, names;
    for (const auto& layer : layers_of(mEngine, mContext)) {
      layers.push_back(layer_json(layer, mEngine.plan()));
      lines.push_back(layer_line(layer, mEngine.plan()));
    }
    for (const Binding& binding : mEngine.plan().bindings) names.push_back(binding.name);
    mText = format == LayerInformationFormat::kJSON
                ? dump({{"Layers", layers}, {"Bindings", names}}, 1) + "\n"
                : fmt::format("Layers:\n{}\n\nBindings:\n{}\n", joined(lines, "\n"), joined(names, "\n"));
    return mText.c_str();
  });
}

}  // namespace nvinfer1
