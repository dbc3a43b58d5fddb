#include "builder/calibration.h"

#include <algorithm>
#include <utility>

#include "camshaft/calibration.h"
#include "camshaft/transfer.h"

namespace camshaft::trt {
namespace {

/// A calibrator's batches as samples. Each is copied before the calibrator is called again.
class Batches {
 public:
  Batches(const BuildSettings& settings, const Interface& interface, std::string device)
      : calibrator_(*settings.config->getInt8Calibrator()), device_(std::move(device)) {
    const IOptimizationProfile* own = settings.config->getCalibrationProfile();
    for (const Binding& input : interface.bindings) {
      if (!input.is_input) continue;
      Ints shape = settings.profiles[0].at(input.name).opt;
      if (settings.max_batch > 0) {
        shape[0] = checked_callback("the calibrator's get_batch_size", [&] { return calibrator_.getBatchSize(); });
        if (shape[0] < 1 || shape[0] > settings.max_batch)
          fail("the calibrator's batch size is {}, but must be from 1 to max_batch_size, {}", shape[0],
               settings.max_batch);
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
    const bool has_batch = checked_callback("the calibrator's get_batch", [&] {
      return calibrator_.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()));
    });
    if (!has_batch) return std::nullopt;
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
    for (const ITensor& tensor : network.state().tensors) {
      ++cores[core_name(tensor)];
      ++tensors[tensor.getName()];
    }
    for (const ITensor& tensor : network.state().tensors) {
      if (cores[core_name(tensor)] > 1) continue;
      by_tensor_[&tensor] = core_name(tensor);
      if (tensors[tensor.getName()] > 1) continue;
      to_core_[tensor.getName()] = core_name(tensor);
      to_tensor_[core_name(tensor)] = tensor.getName();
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
  const auto algorithm = checked_callback("the calibrator's get_algorithm", [&] { return calibrator.getAlgorithm(); });
  return algorithm == CalibrationAlgoType::kMINMAX_CALIBRATION ? Calibration::min_max : Calibration::best;
}

/// Whether any is for a tensor that the graph takes or computes.
bool any_applies(const Ranges& ranges, const Lowering& lowering) {
  std::set<std::string> names = node_names(lowering.graph);
  for (const ITensor* input : lowering.network.state().inputs) {
    if (!lowering.settings->shape_inputs.contains(input)) names.emplace(input->getName());
  }
  return std::any_of(ranges.begin(), ranges.end(), [&](const auto& entry) { return names.contains(entry.first); });
}

constexpr std::string_view kStampPrefix = "(weights ";

/// An entry for the cache that tells this network from others with the same tensor names, by the start of its weights.
std::string stamp_of(const INetworkDefinition& network) {
  constexpr int64_t kHashedValues = 64;
  uint64_t hash = checksum("");
  const auto add = [&](const Weights& weights) {
    if (weights.values == nullptr || !is_precision(weights.type)) return;
    const size_t bytes = std::clamp<int64_t>(weights.count, 0, kHashedValues) * size_of(to_dtype(weights.type));
    hash = checksum({static_cast<const char*>(weights.values), bytes}, hash);
  };
  for (const auto& layer : network.state().layers) {
    if (const auto* filter = dynamic_cast<const FilterLayer*>(layer.get())) add(filter->getKernelWeights());
    if (const auto* dense = dynamic_cast<const IFullyConnectedLayer*>(layer.get())) add(dense->getKernelWeights());
    if (const auto* constant = dynamic_cast<const IConstantLayer*>(layer.get())) add(constant->getWeights());
    if (const auto* scale = dynamic_cast<const IScaleLayer*>(layer.get())) add(scale->getScale());
  }
  return fmt::format("{}{:016x})", kStampPrefix, hash);
}

/// How the names in a cache compare with a network's.
struct NameCounts {
  size_t inputs = 0, outputs = 0, inner = 0;
  std::vector<std::string> unknown;
};

NameCounts count_names(const Ranges& cached, const INetworkDefinition& network) {
  std::map<std::string_view, const ITensor*> tensors;
  for (const ITensor& tensor : network.state().tensors) tensors[tensor.getName()] = &tensor;
  NameCounts counts;
  for (const auto& [name, range] : cached) {
    // TensorRT's parser adds layers of its own, and gives weights outputs.
    const bool is_parsers = name.starts_with("(Unnamed Layer*") || name.starts_with("ONNXTRT_") ||
                            (name.ends_with("_output") && tensors.contains(name.substr(0, name.rfind('_'))));
    if (tensors.contains(name)) {
      const ITensor& tensor = *tensors[name];
      ++(tensor.isNetworkInput() ? counts.inputs : tensor.isNetworkOutput() ? counts.outputs : counts.inner);
    } else if (!name.ends_with('#') && !(is_parsers && network.state().is_parsed)) {
      counts.unknown.push_back(name);
    }
  }
  return counts;
}

struct Cached {
  Ranges ranges;
  /// Why batches are to be preferred, if they are.
  std::string doubt;
};

/// Throws if the text is damaged, or is plainly another network's.
Cached parse_cache(std::string_view text, Calibration method, const RangeNames& names, const Lowering& lowering) {
  Ranges entries = read_calibration_cache(text);
  const bool is_own = entries.contains(stamp_of(lowering.network));
  const bool is_stamped = std::erase_if(entries, [](const auto& e) { return e.first.starts_with(kStampPrefix); }) > 0;
  Cached cached{names.from_cache(entries), ""};
  if (!any_applies(cached.ranges, lowering)) fail("it names none of this network's tensors");
  const NameCounts counts = count_names(entries, lowering.network);
  const auto lacks = [&] {
    return fmt::format("this network lacks {} of its tensors, such as \"{}\"", counts.unknown.size(),
                       counts.unknown[0]);
  };
  if (counts.unknown.size() > counts.inner) fail("{}", lacks());

  constexpr size_t kKnownPerUnknown = 10;
  const bool is_min_max = text.substr(0, text.find('\n')).find("MinMax") != std::string_view::npos;
  if (is_min_max != (method == Calibration::min_max)) {
    cached.doubt = "it was made by another algorithm";
  } else if (is_stamped) {
    cached.doubt = is_own ? "" : "it was made for other weights";
  } else if (counts.unknown.size() * kKnownPerUnknown > counts.inner) {
    cached.doubt = lacks();
  } else if (counts.inner + counts.outputs == 0) {
    cached.doubt = "it names only inputs";
  }
  return cached;
}

Cached read_cache(IInt8Calibrator& calibrator, const RangeNames& names, const Lowering& lowering,
                  const Reporter& reporter) {
  const Calibration method = method_of(calibrator);
  size_t length = 0;
  const void* bytes = checked_callback("the calibrator's read_calibration_cache",
                                       [&] { return calibrator.readCalibrationCache(length); });
  if (bytes == nullptr || length == 0) return {};
  try {
    return parse_cache({static_cast<const char*>(bytes), length}, method, names, lowering);
  } catch (const Error& error) {
    reporter.report(Level::kWARNING, fmt::format("the calibrator's cache is not used: {}", error.what()));
    return {};
  }
}

}  // namespace

std::string_view calibrate(BuildOptions& options, const Lowering& lowering, const Interface& interface,
                           const Reporter& reporter) {
  const RangeNames names(lowering.network);
  if (Ranges given = names.given(); any_applies(given, lowering)) options.ranges = std::move(given);
  IInt8Calibrator* calibrator = lowering.settings->config->getInt8Calibrator();
  if (calibrator == nullptr) return options.ranges.empty() ? "there is no calibrator, and no dynamic range" : "";

  const Cached cached = read_cache(*calibrator, names, lowering, reporter);
  const bool can_measure = lowering.settings->shape_inputs.empty();
  if (can_measure && (cached.ranges.empty() || !cached.doubt.empty())) {
    if (Batches batches(*lowering.settings, interface, options.device); !batches.empty()) {
      if (!cached.doubt.empty())
        reporter.report(Level::kWARNING, "the calibrator's cache is not used: " + cached.doubt);
      reporter.report(Level::kINFO, "calibrating on the calibrator's batches");
      options.samples = std::move(batches);
      options.calibration = method_of(*calibrator);
      return "";
    }
  }
  if (!cached.doubt.empty())
    reporter.report(Level::kWARNING, "with no batches, the calibrator's cache is used although " + cached.doubt);
  if (!cached.ranges.empty())
    reporter.report(Level::kINFO, fmt::format("taking {} ranges from the calibration cache", cached.ranges.size()));
  options.ranges.insert(cached.ranges.begin(), cached.ranges.end());
  if (!options.ranges.empty()) return "";
  return can_measure ? "the calibrator gave neither a cache nor batches"
                     : "a network with shape tensors as inputs needs a calibration cache or dynamic ranges";
}

void write_calibration(const Lowering& lowering, const Engine& engine) {
  IInt8Calibrator& calibrator = *lowering.settings->config->getInt8Calibrator();
  Ranges ranges = RangeNames(lowering.network).for_cache(ranges_of(engine));
  ranges[stamp_of(lowering.network)] = 1;
  const std::string text = write_calibration_cache(ranges, method_of(calibrator));
  checked_callback("the calibrator's write_calibration_cache",
                   [&] { calibrator.writeCalibrationCache(text.data(), text.size()); });
}

}  // namespace camshaft::trt
