#include "builder/options.h"

#include <algorithm>

#include "builder/selectors.h"
#include "engine/plan.h"

namespace camshaft::trt {
namespace {

void report_ignored(const IBuilderConfig& config, const Reporter& reporter) {
  using enum BuilderFlag;
  // STRICT_NANS is not among them, since no rewrite ever drops or makes a NaN.
  std::vector<std::string> ignored;
  for (const BuilderFlag flag : {kDEBUG, kGPU_FALLBACK, kSPARSE_WEIGHTS, kSAFETY_SCOPE, kDIRECT_IO, kVERSION_COMPATIBLE,
                                 kEXCLUDE_LEAN_RUNTIME, kFP8, kINT4, kFP4, kMONITOR_MEMORY, kENABLE_TACTIC_HEURISTIC}) {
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
  if (config.poolLimits.size() > config.poolLimits.count(MemoryPoolType::kWORKSPACE))
    ignored.emplace_back("limits on pools other than the workspace");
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

BuildOptions build_options(const IBuilderConfig& config, const IBuilder& builder) {
  using enum BuilderFlag;
  if (config.getEngineCapability() != EngineCapability::kSTANDARD ||
      (config.getDefaultDeviceType() == DeviceType::kDLA && !config.getFlag(kGPU_FALLBACK))) {
    fail("the DLA and the safety runtime are not supported");
  }
  report_ignored(config, builder);
  BuildOptions options{load_options(builder, builder.getGpuAllocator())};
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
  options.selector = tactic_selector(config, builder);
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
