#include "calibration.h"

#include <algorithm>
#include <utility>

#include "camshaft/calibration.h"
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

/// TensorRT files a range under its tensor's name, and the core under that of the layer that gives the tensor.
/// What has no name that is certain in both goes into a cache as the core's name and "#".
class RangeNames {
 public:
  explicit RangeNames(const INetworkDefinition& network) {
    std::map<std::string, int> cores, tensors;
    for (const ITensor& tensor : network.state().tensors) ++cores[core_name(tensor)], ++tensors[tensor.getName()];
    for (const ITensor& tensor : network.state().tensors) {
      if (cores[core_name(tensor)] > 1) continue;
      by_tensor_[&tensor] = core_name(tensor);
      if (tensors[tensor.getName()] > 1) continue;
      to_core_[tensor.getName()] = core_name(tensor), to_tensor_[core_name(tensor)] = tensor.getName();
    }
  }

  /// The dynamic ranges that are set.
  Ranges given() const {
    Ranges ranges;
    for (const auto& [tensor, name] : by_tensor_) {
      if (tensor->dynamicRangeIsSet())
        ranges[name] = std::max(-tensor->getDynamicRangeMin(), tensor->getDynamicRangeMax());
    }
    return ranges;
  }

  Ranges from_cache(const Ranges& cached) const {
    Ranges ranges;
    for (const auto& [name, range] : cached) {
      if (to_core_.contains(name)) {
        ranges[to_core_.at(name)] = range;
      } else if (name.ends_with('#')) {
        ranges[name.substr(0, name.size() - 1)] = range;
      }
    }
    return ranges;
  }

  Ranges for_cache(const Ranges& ranges) const {
    Ranges cached;
    for (const auto& [name, range] : ranges)
      cached[to_tensor_.contains(name) ? to_tensor_.at(name) : name + "#"] = range;
    return cached;
  }

 private:
  static std::string core_name(const ITensor& tensor) {
    return tensor.isNetworkInput() ? tensor.getName() : tensor.record.producer->getName();
  }

  std::map<const ITensor*, std::string> by_tensor_;
  std::map<std::string, std::string> to_core_, to_tensor_;
};

Calibration method_of(IInt8Calibrator& calibrator) {
  return calibrator.getAlgorithm() == CalibrationAlgoType::kMINMAX_CALIBRATION ? Calibration::min_max
                                                                               : Calibration::best;
}

/// Whether any is for a tensor that the graph takes or computes.
bool any_applies(const Ranges& ranges, const Lowering& lowering) {
  std::set<std::string> names = node_names(lowering.graph);
  for (const ITensor* input : lowering.network.state().inputs) {
    if (!lowering.plan->shape_inputs.contains(input)) names.emplace(input->getName());
  }
  return std::any_of(ranges.begin(), ranges.end(), [&](const auto& entry) { return names.contains(entry.first); });
}

struct Cached {
  Ranges ranges;
  bool is_of_other_algorithm = false;
};

Cached read_cache(IInt8Calibrator& calibrator, const RangeNames& names, const Lowering& lowering,
                  const Reporter& reporter) try {
  size_t length = 0;
  const auto* bytes = static_cast<const char*>(calibrator.readCalibrationCache(length));
  if (bytes == nullptr || length == 0) return {};
  const std::string_view text(bytes, length);
  const bool is_min_max = text.substr(0, text.find('\n')).find("MinMax") != std::string_view::npos;
  Ranges ranges = names.from_cache(read_calibration_cache(text));
  if (!any_applies(ranges, lowering)) fail("it names none of this network's tensors");
  return {std::move(ranges), is_min_max != (method_of(calibrator) == Calibration::min_max)};
} catch (const Error& error) {
  reporter.report(Level::kWARNING, fmt::format("the calibrator's cache is not used: {}", error.what()));
  return {};
}

}  // namespace

std::string_view calibrate(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                           const Reporter& reporter) {
  const RangeNames names(lowering.network);
  if (Ranges given = names.given(); any_applies(given, lowering)) options.ranges = std::move(given);
  IInt8Calibrator* calibrator = lowering.plan->config->getInt8Calibrator();
  if (calibrator == nullptr) return options.ranges.empty() ? "there is no calibrator, and no dynamic range" : "";

  const Cached cached = read_cache(*calibrator, names, lowering, reporter);
  const bool can_measure = lowering.plan->shape_inputs.empty();
  if (can_measure && (cached.ranges.empty() || cached.is_of_other_algorithm)) {
    if (Batches batches(*lowering.plan, interface, options.device); !batches.empty()) {
      reporter.report(Level::kINFO, "calibrating on the calibrator's batches");
      options.samples = std::move(batches);
      options.calibration = method_of(*calibrator);
      return "";
    }
  }
  if (!cached.ranges.empty())
    reporter.report(Level::kINFO, fmt::format("taking {} ranges from the calibration cache", cached.ranges.size()));
  options.ranges.insert(cached.ranges.begin(), cached.ranges.end());
  if (!options.ranges.empty()) return "";
  return can_measure ? "the calibrator gave neither a cache nor batches"
                     : "a network with shape tensors as inputs needs a calibration cache or dynamic ranges";
}

void write_calibration(const Lowering& lowering, const Engine& engine) {
  IInt8Calibrator& calibrator = *lowering.plan->config->getInt8Calibrator();
  const Ranges ranges = RangeNames(lowering.network).for_cache(ranges_of(engine));
  const std::string text = write_calibration_cache(ranges, method_of(calibrator));
  calibrator.writeCalibrationCache(text.data(), text.size());
}

}  // namespace camshaft::trt
