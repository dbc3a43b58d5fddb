#include "builder/options.h"

#include <algorithm>

#include "camshaft/tuning.h"
#include "engine/plan.h"

namespace camshaft::trt {
namespace {

class Selector final : public TacticSelector {
 public:
  Selector(IAlgorithmSelector& selector, bool rejects_empty) : selector_(selector), rejects_empty_(rejects_empty) {}

  std::vector<size_t> select(const LayerTactics& layer) override {
    std::vector<IAlgorithm> choices;
    for (const TacticInfo& tactic : layer.tactics) choices.push_back(algorithm(layer, tactic));
    const auto count = static_cast<int32_t>(choices.size());
    std::vector<int32_t> selection(count);
    const int32_t chosen =
        selector_.selectAlgorithms(context(layer), addresses(choices).data(), count, selection.data());
    if (chosen < 0 || chosen > count) fail("the algorithm selector failed for layer \"{}\"", layer.name);
    if (chosen == 0 && rejects_empty_) {
      fail(
          "the algorithm selector chose nothing for layer \"{}\", which REJECT_EMPTY_ALGORITHMS and STRICT_TYPES "
          "forbid",
          layer.name);
    }
    for (const int32_t index : std::span(selection).first(chosen)) {
      if (index < 0 || index >= count) {
        fail("the algorithm selector chose index {} for layer \"{}\", which has {} choices", index, layer.name, count);
      }
    }
    return {selection.begin(), selection.begin() + chosen};
  }

  void report(std::span<const LayerTactics> layers) override {
    std::vector<IAlgorithmContext> contexts;
    std::vector<IAlgorithm> choices;
    for (const LayerTactics& layer : layers) {
      contexts.push_back(context(layer));
      choices.push_back(algorithm(layer, layer.tactics.at(0)));
    }
    checked_callback("the algorithm selector's report_algorithms", [&] {
      selector_.reportAlgorithms(addresses(contexts).data(), addresses(choices).data(),
                                 static_cast<int32_t>(layers.size()));
    });
  }

 private:
  template <class Item>
  static std::vector<const Item*> addresses(const std::vector<Item>& items) {
    std::vector<const Item*> pointers;
    for (const Item& item : items) pointers.push_back(&item);
    return pointers;
  }

  static std::vector<OperandInfo> operands(const LayerTactics& layer) {
    std::vector<OperandInfo> all = layer.inputs;
    all.insert(all.end(), layer.outputs.begin(), layer.outputs.end());
    return all;
  }

  static Dims dims_of(const Ints& sizes) { return sizes.size() <= Dims::MAX_DIMS ? to_dims(sizes) : kInvalidDims; }

  static IAlgorithmContext context(const LayerTactics& layer) {
    std::vector<Dims> shapes;
    for (const OperandInfo& x : operands(layer)) {
      shapes.insert(shapes.end(), {dims_of(x.shapes.min), dims_of(x.shapes.opt), dims_of(x.shapes.max)});
    }
    return {layer.name, static_cast<int32_t>(layer.inputs.size()), shapes};
  }

  static IAlgorithm algorithm(const LayerTactics& layer, const TacticInfo& tactic) {
    std::vector<IAlgorithmIOInfo> tensors;
    for (const OperandInfo& x : operands(layer)) tensors.emplace_back(nearest_data_type(x.dtype), dims_of(x.strides));
    return {{static_cast<int64_t>(tactic.id.implementation), static_cast<int64_t>(tactic.id.tactic)},
            static_cast<float>(tactic.milliseconds),
            tactic.workspace_bytes,
            tensors};
  }

  IAlgorithmSelector& selector_;
  bool rejects_empty_;
};

void report_ignored(const IBuilderConfig& config, const Reporter& reporter) {
  using enum BuilderFlag;
  // STRICT_NANS is not among them, since no rewrite ever drops or makes a NaN.
  std::vector<std::string> ignored;
  for (const BuilderFlag flag :
       {kDEBUG, kGPU_FALLBACK, kSPARSE_WEIGHTS, kSAFETY_SCOPE, kDIRECT_IO, kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME,
        kFP8, kINT4, kFP4, kMONITOR_MEMORY, kEDITABLE_TIMING_CACHE, kENABLE_TACTIC_HEURISTIC}) {
    if (config.getFlag(flag)) ignored.push_back(name_of_enum(flag));
  }
  const IBuilderConfig usual(*reporter.getLogger());
#define CAMSHAFT_TRT_COMPARE(Kind, Type, Name, python, ...) \
  if (config.get##Name() != usual.get##Name()) ignored.emplace_back(#python);
  CAMSHAFT_TRT_IGNORED_CONFIG(CAMSHAFT_TRT_COMPARE)
  CAMSHAFT_TRT_COMPARE(, , TacticSources, tactic sources)
  CAMSHAFT_TRT_COMPARE(, , QuantizationFlags, quantization_flags)
  CAMSHAFT_TRT_COMPARE(, , ProfileStream, profile_stream)
#undef CAMSHAFT_TRT_COMPARE
  if (!config.poolLimits.empty()) ignored.emplace_back("memory pool limits");
  if (!config.layerDevices.empty() || config.getDefaultDeviceType() != DeviceType::kGPU || config.getDLACore() >= 0)
    ignored.emplace_back("the DLA");
  const auto has_target = [](const auto& profile) { return profile->getExtraMemoryTarget() != 1; };
  if (std::any_of(config.profiles.begin(), config.profiles.end(), has_target))
    ignored.emplace_back("extra_memory_target");
  if (config.previews != 0) ignored.emplace_back("preview features");
  if (!ignored.empty()) reporter.report(Level::kINFO, "these settings are ignored: " + joined(ignored, ", "));

  // The caller may be counting on these.
  if (!config.pluginLibraries.empty())
    reporter.report(Level::kWARNING, "plugins_to_serialize is ignored: a plan holds no code, so load the libraries");
  for (const BuilderFlag flag : {kSTRIP_PLAN, kWEIGHT_STREAMING, kDISTRIBUTIVE_INDEPENDENCE}) {
    if (config.getFlag(flag))
      reporter.report(Level::kWARNING, fmt::format("the flag {} is not supported, and is ignored", name_of_enum(flag)));
  }
}

}  // namespace

BuildOptions build_options(const IBuilderConfig& config, const Reporter& reporter) {
  using enum BuilderFlag;
  if (config.getEngineCapability() != EngineCapability::kSTANDARD ||
      (config.getDefaultDeviceType() == DeviceType::kDLA && !config.getFlag(kGPU_FALLBACK))) {
    fail("the DLA and the safety runtime are not supported");
  }
  report_ignored(config, reporter);
  BuildOptions options{load_options(reporter)};
  options.tune = config.getBuilderOptimizationLevel() > 0;
  if (config.getFlag(kDISABLE_TIMING_CACHE) || config.getFlag(kDISABLE_COMPILATION_CACHE)) options.cache_dir = "";
  if (config.getTimingCache() != nullptr && !config.getFlag(kDISABLE_TIMING_CACHE)) {
    options.timing_cache = config.getTimingCache()->entries;
  }
  if (config.getFlag(kERROR_ON_TIMING_CACHE_MISS)) {
    // A miss shows as an entry that this copy has gained.
    const auto copy = std::make_shared<TimingCache>();
    if (options.timing_cache) copy->merge(*options.timing_cache);
    options.timing_cache = copy;
  }
  if (IAlgorithmSelector* selector = config.getAlgorithmSelector()) {
    options.selector = std::make_shared<Selector>(
        *selector, config.getFlag(kREJECT_EMPTY_ALGORITHMS) || config.getFlag(kSTRICT_TYPES));
  }
  return options;
}

void require_timings_cached(const IBuilderConfig& config, const BuildOptions& options) {
  if (!config.getFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS)) return;
  const size_t given = config.getTimingCache() != nullptr ? config.getTimingCache()->entries->size() : 0;
  if (options.timing_cache->size() > given) {
    fail("the timing cache lacks {} entries, which ERROR_ON_TIMING_CACHE_MISS forbids",
         options.timing_cache->size() - given);
  }
}

}  // namespace camshaft::trt
