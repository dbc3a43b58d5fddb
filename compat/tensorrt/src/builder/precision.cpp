#include "builder/precision.h"

#include <algorithm>

#include "builder/calibration.h"

namespace camshaft::trt {
namespace {

bool quantizes_explicitly(const INetworkDefinition& network) {
  const auto dequantizes = [](const auto& layer) { return layer->getType() == LayerType::kDEQUANTIZE; };
  return std::any_of(network.state().layers.begin(), network.state().layers.end(), dequantizes);
}

/// A layer is given a precision only where that is wider than the network's.
std::map<std::string, Precision> widened_layers(const Lowering& lowering, Precision usual) {
  std::map<std::string, Precision> widened;
  const std::set<std::string> computing = node_names(lowering.graph);
  for (const auto& layer : lowering.network.state().layers) {
    std::vector<TypeRequest> requests;
    for (const ITensor* output : layer->record.outputs) requests.push_back(output->record.layer_type);
    requests.push_back(layer->record.precision);
    for (const TypeRequest& request : requests) {
      if (!request.is_set || !computing.contains(layer->getName())) continue;
      if (request.type == DataType::kFLOAT) widened[layer->getName()] = Precision::fp32;
      if (request.type == DataType::kHALF && usual == Precision::int8)
        widened.emplace(layer->getName(), Precision::fp16);
    }
  }
  return widened;
}

void report_narrower_layers(const Lowering& lowering, Precision usual, const Reporter& reporter) {
  const std::set<std::string> computing = node_names(lowering.graph);
  const auto asks_for_less = [&](const auto& layer) {
    if (!layer->precisionIsSet() || !computing.contains(layer->getName()) || dynamic_cast<PluginLayer*>(layer.get()))
      return false;
    const DataType type = layer->getPrecision();
    return (type == DataType::kINT8 && usual != Precision::int8) ||
           ((type == DataType::kHALF || type == DataType::kBF16) && usual <= Precision::tf32);
  };
  const auto& layers = lowering.network.state().layers;
  const auto first = std::find_if(layers.begin(), layers.end(), asks_for_less);
  if (first == layers.end()) return;
  const bool obeys = lowering.settings->config->getFlag(BuilderFlag::kOBEY_PRECISION_CONSTRAINTS);
  reporter.report(obeys ? Level::kWARNING : Level::kINFO,
                  fmt::format("a precision below the network's {} is ignored for {} layers, such as \"{}\"",
                              name_of(usual), std::count_if(first, layers.end(), asks_for_less), (*first)->getName()));
}

/// Finds the requests for a type that change nothing, though the program may expect a conversion.
void check_unconverted(const INetworkDefinition& network, const Reporter& reporter) {
  Lowering& preview = network.state().preview(network);
  for (const ITensor& tensor : network.state().tensors) {
    const TypeRequest &bound = tensor.record.io_type, &asked = tensor.record.layer_type;
    if (tensor.isNetworkInput() || tensor.isNetworkOutput() || !preview.has(tensor) || !preview.find(tensor)) continue;
    const DType dtype = info_of(tensor).dtype;
    const bool is_index = dtype == DType::i32 || dtype == DType::i64;
    const bool is_kept = bound.type == nearest_data_type(dtype) || (is_float(dtype) && is_precision(bound.type)) ||
                         (is_index && (bound.type == DataType::kINT32 || bound.type == DataType::kINT64));
    if (bound.is_set && !is_kept) {
      reporter.report(
          Level::kWARNING,
          fmt::format("\"{}\" is no input or output, so as in TensorRT its dtype of {} is ignored. Add a cast",
                      tensor.getName(), name_of_enum(bound.type)));
    }
    if (asked.is_set && is_precision(asked.type) && is_index) {
      reporter.report(Level::kWARNING, fmt::format("\"{}\" holds integers, so its output type of {} is ignored",
                                                   tensor.getName(), name_of_enum(asked.type)));
    }
  }
}

}  // namespace

void choose_precision(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                      const Reporter& reporter) {
  using enum BuilderFlag;
  const IBuilderConfig& config = *lowering.settings->config;
  for (const BuilderFlag flag : {kFP16, kBF16, kINT8, kFP8, kINT4, kFP4}) {
    if (config.getFlag(flag) && lowering.network.getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED)) {
      fail("a strongly typed network takes its types from its tensors, so the flag {} cannot be set",
           name_of_enum(flag));
    }
  }
  // The flags only permit. The CPU would store narrow floats but compute in FP32, which costs time and accuracy.
  const bool on_gpu = target_device().id.starts_with("cuda");
  const auto permits = [&](BuilderFlag flag) { return on_gpu && config.getFlag(flag); };
  options.precision = permits(kFP16)   ? Precision::fp16
                      : permits(kBF16) ? Precision::bf16
                      : permits(kTF32) ? Precision::tf32
                                       : Precision::fp32;
  if (!on_gpu && (config.getFlag(kFP16) || config.getFlag(kBF16))) {
    reporter.report(Level::kINFO, "the CPU is fastest in FP32, so only plugins use a narrower float");
  }
  if (config.getFlag(kINT8) && !quantizes_explicitly(lowering.network)) {
    const std::string_view obstacle = calibrate(options, lowering, interface, reporter);
    if (obstacle.empty()) {
      options.precision = Precision::int8;
      // A dynamic range that is set beside a calibrator may be meant to clip, and widening its reader would undo that.
      if (options.samples && !options.ranges.empty()) options.tolerance = INFINITY;
    } else {
      if (on_gpu && options.precision != Precision::bf16) options.precision = Precision::fp16;
      reporter.report(Level::kWARNING,
                      fmt::format("building in {}, not INT8: {}", name_of(options.precision), obstacle));
    }
  }
  if (config.getInt8Calibrator() != nullptr && (!config.getFlag(kINT8) || quantizes_explicitly(lowering.network)))
    reporter.report(Level::kINFO, "the calibrator is ignored: it needs the flag INT8, and no Q/DQ layers");
  report_narrower_layers(lowering, options.precision, reporter);
  check_unconverted(lowering.network, reporter);
  if (options.precision != Precision::fp32 && options.precision != Precision::tf32) {
    options.layer_precisions = widened_layers(lowering, options.precision);
  }
}

void report_large_errors(const Engine& engine, const Reporter& reporter) {
  for (const auto& [output, error] : engine.accuracy()) {
    if (error <= kEightBitTolerance) continue;
    reporter.report(Level::kWARNING,
                    fmt::format("output \"{}\" has an error of {:.3g} against FP32 on the calibrator's batches. Layers "
                                "are widened to hold {:g} only if no dynamic range is set",
                                output, error, kEightBitTolerance));
  }
}

}  // namespace camshaft::trt
