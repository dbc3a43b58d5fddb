#include "precision.h"

#include <algorithm>
#include <utility>

#include "camshaft/transfer.h"

namespace camshaft::trt {
namespace {

/// A calibrator's batches as samples. Each is copied before the calibrator is called again.
class Batches {
 public:
  Batches(const BuildPlan& plan, const Interface& interface, std::string device)
      : calibrator_(*plan.config->getInt8Calibrator()), device_(std::move(device)) {
    const IOptimizationProfile* own = plan.config->getCalibrationProfile();
    for (const Binding& input : interface.bindings) {
      if (!input.is_input) continue;
      Ints shape = plan.profiles[0].at(input.name).opt;
      if (plan.max_batch > 0) {
        shape[0] = calibrator_.getBatchSize();
      } else if (own != nullptr && own->shapes.contains(input.name)) {
        shape = to_ints(own->getDimensions(input.name.c_str(), OptProfileSelector::kOPT));
      }
      names_.push_back(input.name);
      views_.push_back({to_dtype(input.type), Format::of(input.format).padded(shape), nullptr, Memory::device});
    }
    first_ = fetch();
  }

  bool empty() const { return !first_; }
  std::optional<Sample> operator()() { return first_ ? std::exchange(first_, std::nullopt) : fetch(); }

 private:
  std::optional<Sample> fetch() {
    std::vector<const char*> names;
    for (const std::string& name : names_) names.push_back(name.c_str());
    std::vector<void*> addresses(names.size());
    if (!calibrator_.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) return std::nullopt;
    Sample sample;
    for (size_t i = 0; i < names.size(); ++i) {
      if (addresses[i] == nullptr) fail("the calibrator gave no address for input \"{}\"", names_[i]);
      views_[i].data = addresses[i];
      sample.inputs[names_[i]] = copy_to_host(device_, views_[i]);
    }
    return sample;
  }

  IInt8Calibrator& calibrator_;
  std::string device_;
  std::vector<std::string> names_;
  std::vector<TensorView> views_;
  std::optional<Sample> first_;
};

bool quantizes_explicitly(const INetworkDefinition& network) {
  return std::any_of(network.state().layers.begin(), network.state().layers.end(), [](const auto& layer) {
    const ParsedNode* parsed = layer->record.parsed.get();
    if (parsed != nullptr) return parsed->index && parsed->node().type == "DequantizeLinear";
    return layer->getType() == LayerType::kDEQUANTIZE;
  });
}

/// Gives `options` the calibrator's batches. Otherwise says why it cannot.
std::string_view calibrate(BuildOptions& options, const BuildPlan& plan, const Interface& interface) {
  IInt8Calibrator* calibrator = plan.config->getInt8Calibrator();
  if (calibrator == nullptr)
    return "there is no calibrator, and dynamic ranges apply only to inputs, outputs and plugins";
  if (!plan.shape_inputs.empty()) return "a network with shape tensors as inputs cannot be calibrated";
  Batches batches(plan, interface, options.device);
  if (batches.empty()) return "the calibrator gave no batches, and calibration caches are not read";
  options.samples = std::move(batches);
  options.calibration =
      calibrator->getAlgorithm() == CalibrationAlgoType::kMINMAX_CALIBRATION ? Calibration::min_max : Calibration::best;
  return "";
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

}  // namespace

void choose_precision(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                      const Reporter& reporter) {
  using enum BuilderFlag;
  const IBuilderConfig& config = *lowering.plan->config;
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
    const std::string_view obstacle = calibrate(options, *lowering.plan, interface);
    if (obstacle.empty()) {
      options.precision = Precision::int8;
      reporter.report(Level::kINFO, "calibrating on the calibrator's batches; its cache is neither read nor written");
    } else {
      if (on_gpu && options.precision != Precision::bf16) options.precision = Precision::fp16;
      reporter.report(Level::kWARNING,
                      fmt::format("building in {}, not INT8: {}", name_of(options.precision), obstacle));
    }
  }
  if (options.precision != Precision::fp32 && options.precision != Precision::tf32) {
    options.layer_precisions = widened_layers(lowering, options.precision);
  }
}

}  // namespace camshaft::trt
