#include <algorithm>

#include "builder/calibration.h"
#include "builder/options.h"
#include "builder/precision.h"
#include "builder/selectors.h"
#include "builder/settings.h"
#include "camshaft/calibration.h"
#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

/// Shows the core's progress as phases inside one.
class ProgressPhases {
 public:
  explicit ProgressPhases(IProgressMonitor& monitor) : monitor_(monitor) {
    monitor_.phaseStart(kWhole, nullptr, std::size(kSteps));
  }
  ProgressPhases(const ProgressPhases&) = delete;
  ProgressPhases& operator=(const ProgressPhases&) = delete;
  ~ProgressPhases() {
    if (!phase_.empty()) monitor_.phaseFinish(phase_.c_str());
    monitor_.phaseFinish(kWhole);
  }

  bool update(const Progress& progress) {
    if (progress.phase != phase_ || progress.total != total_ || progress.done < done_) {
      if (!phase_.empty()) monitor_.phaseFinish(phase_.c_str());
      phase_.clear();
      const auto step = std::find(std::begin(kSteps), std::end(kSteps), progress.phase) - kSteps;
      for (; step < std::ssize(kSteps) && steps_done_ < step; ++steps_done_) {
        if (!monitor_.stepComplete(kWhole, steps_done_)) return false;
      }
      phase_ = progress.phase;
      total_ = progress.total;
      done_ = 0;
      monitor_.phaseStart(phase_.c_str(), kWhole, static_cast<int32_t>(total_));
    }
    for (; done_ < std::min(progress.done, total_); ++done_) {
      if (!monitor_.stepComplete(phase_.c_str(), static_cast<int32_t>(done_))) return false;
    }
    return true;
  }

 private:
  static constexpr const char* kWhole = "Building engine";
  static constexpr std::string_view kSteps[] = {"optimise", "compile", "tune", "prepare"};

  IProgressMonitor& monitor_;
  std::string phase_;
  size_t total_ = 0, done_ = 0;
  int32_t steps_done_ = 0;
};

/// The profile for the graph's own inputs, which are padded, and stand in for shape tensors.
Profile core_profile(const Profile& profile, const Lowering& lowering, const Interface& interface) {
  Profile converted;
  for (const Binding& input : std::span(interface.bindings).first(lowering.network.getNbInputs())) {
    const ShapeRange& range = profile.at(input.name);
    const Format& format = Format::of(input.format);
    if (!input.is_shape)
      converted[input.name] = {format.padded(range.min), format.padded(range.opt), format.padded(range.max)};
    for (size_t i = 0; input.is_shape && i < range.opt.size(); ++i) {
      converted[shape_element_name(input.name, i)] = {{0, range.min[i]}, {0, range.opt[i]}, {0, range.max[i]}};
    }
  }
  return converted;
}

bool updates_cache(const ILayer& layer) {
  const ParsedNode* parsed = layer.record.parsed.get();
  if (parsed == nullptr || !parsed->index) return layer.getType() == LayerType::kKVCACHE_UPDATE;
  return parsed->node().type == "TensorScatter" || parsed->node().type.ends_with("TRT_KVCacheUpdate");
}

Interface interface_of(Lowering& lowering) {
  const INetworkDefinition& network = lowering.network;
  Interface interface {
    network.getName(), lowering.settings->max_batch, lowering.settings->config->getProfilingVerbosity()
  };
  for (const bool is_input : {true, false}) {
    for (const ITensor* tensor : is_input ? network.state().inputs : network.state().outputs) {
      const TensorInfo info = lowering.graph.info(lowering.value(*tensor));
      const bool is_shape = lowering.settings->shape_inputs.contains(tensor) || tensor->record.is_shape_output;
      interface.bindings.push_back({tensor->getName(), is_input, is_shape, tensor->getType(),
                                    lowering.storage(*tensor, info.dtype, info.shape).format,
                                    Ints(info.shape.begin() + lowering.batch_axes(), info.shape.end())});
      const ILayer* layer = tensor->record.producer;
      if (layer != nullptr && updates_cache(*layer) && layer->getInput(0)->isNetworkInput())
        interface.bindings.back().aliased_input = layer->getInput(0)->getName();
    }
  }
  for (const ITensor& tensor : network.state().tensors) {
    if (tensor.record.is_debug) interface.debug_tensors.emplace_back(tensor.getName());
  }
  return interface;
}

/// Makes the caches state, which the core updates in place. One that it would hold in another type is copied.
void keep_caches_in_place(BuildOptions& options, const Interface& interface) {
  const bool narrows = options.precision != Precision::fp32 && options.precision != Precision::tf32;
  for (const Binding& output : interface.bindings) {
    const auto input = std::ranges::find(interface.bindings, output.aliased_input, &Binding::name);
    if (output.aliased_input.empty() || input->type != output.type || input->format != output.format) continue;
    if (!options.io_precision && !(narrows && output.type == DataType::kFLOAT))
      options.state.emplace(input->name, output.name);
  }
}

/// The core may have fixed sizes that the layers left open.
void adopt_sizes(Interface& interface, const Engine& engine) {
  for (const Binding& built : Interface::of(engine).bindings) {
    for (Binding& binding : interface.bindings) {
      for (size_t i = 0; binding.name == built.name && interface.max_batch == 0 && i < binding.dims.size(); ++i) {
        if (binding.dims[i] < 0) binding.dims[i] = built.dims.at(i);
      }
    }
  }
}

/// A selector keeps the tuner from choosing fusions by timing, so one is used only if the usual build is over the
/// limit.
Engine build_within_workspace(const Graph& graph, BuildOptions options, const IBuilderConfig& config,
                              const Reporter& reporter) {
  Engine engine = build(graph, options);
  if (!config.poolLimits.contains(MemoryPoolType::kWORKSPACE)) return engine;
  const size_t limit = config.getMaxWorkspaceSize();
  if (workspace_bytes(engine) <= limit) return engine;

  reporter.report(Level::kINFO, "choosing tactics again, within the workspace limit");
  options.selector = tactic_selector(config, reporter, limit);
  options.tune = true;  // A tactic's workspace is known only once it has been tried.
  if (options.samples) {
    // The calibrator's batches have been used up.
    options.samples = {};
    options.tolerance.reset();
    options.ranges = ranges_of(engine);
  }
  engine = build(graph, options);
  if (const size_t needed = workspace_bytes(engine); needed > limit) {
    reporter.report(Level::kWARNING,
                    fmt::format("the workspace limit is {} bytes, but a layer has no tactic that needs less than {}",
                                limit, needed));
  }
  return engine;
}

std::shared_ptr<const Plan> build_plan(const INetworkDefinition& network, const IBuilderConfig& config,
                                       const IBuilder& builder) {
  const Reporter& reporter = builder;
  BuildOptions options = build_options(config, builder);
  require_cuda_context(target_device().id);
  const BuildSettings settings = build_settings(network, config);
  Lowering lowering(network, &settings);
  lowering.add_outputs();
  Interface interface = interface_of(lowering);
  for (const Profile& profile : settings.profiles)
    options.profiles.push_back(core_profile(profile, lowering, interface));
  const bool declares_batch = network.getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH) ||
                              network.state().is_parsed || !config.profiles.empty() || settings.max_batch > 0;
  std::optional<Graph> filled;
  Graph& graph =
      settings.unrefittable ? filled.emplace(filled_in(lowering.graph, lowering.refittable)) : lowering.graph;
  if (!declares_batch) set_metadata(graph, kUndeclaredBatch, "1");
  if (settings.core_converts_io) options.io_precision = Precision::fp16;
  choose_precision(options, lowering, interface, reporter);
  keep_caches_in_place(options, interface);
  std::optional<ProgressPhases> phases;
  if (IProgressMonitor* monitor = config.getProgressMonitor()) {
    options.progress = [&phases = phases.emplace(*monitor)](const Progress& progress) {
      return phases.update(progress);
    };
  }
  const Engine engine = build_within_workspace(graph, options, config, reporter);
  require_timings_cached(config, options);
  if (options.samples) write_calibration(lowering, engine);
  report_large_errors(engine, reporter);
  if (interface.verbosity == ProfilingVerbosity::kDETAILED) interface.parameters = describe_parameters(network, engine);
  adopt_sizes(interface, engine);
  std::string listing = "Engine Layer Information:";
  for (const LayerInfo& layer : engine.layers()) listing += "\n" + describe_layer(layer);
  reporter.report(Level::kVERBOSE, listing);
  EngineState state{engine, {}};
  if (settings.unrefittable)
    state.refit_source.emplace(lowering.graph, std::move(lowering.refittable), options, engine);
  return std::make_shared<Plan>(std::move(state), std::move(interface));
}

}  // namespace
}  // namespace camshaft::trt

namespace nvinfer1 {

using namespace camshaft::trt;

INetworkDefinition* IBuilder::createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
  auto* network = new INetworkDefinition(*this, flags);
  network->state().max_batch = mMaxBatch;
  return network;
}

IOptimizationProfile* IBuilder::createOptimizationProfile() noexcept {
  return mProfiles.emplace_back(std::make_shared<IOptimizationProfile>()).get();
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return guarded<ICudaEngine*>(*this, "build", nullptr,
                               [&] { return new ICudaEngine(*this, build_plan(network, config, *this), mAllocator); });
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
  return engine ? engine->serialize() : nullptr;
}

bool IBuilder::buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept {
  const std::unique_ptr<IHostMemory> plan(buildSerializedNetwork(network, config));
  if (!plan) return false;
  return succeeds(*this, "buildSerializedNetworkToStream", [&] {
    const auto size = static_cast<int64_t>(plan->size());
    const int64_t written = writer.write(plan->data(), size);
    if (written != size) fail("the writer took {} of {} bytes", written, size);
  });
}

bool IBuilder::isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept {
  return succeeds(*this, "isNetworkSupported", [&] {
    const BuildSettings settings = build_settings(network, config);
    Lowering(network, &settings).add_outputs();
  });
}

bool IBuilder::platformHasFastFp16() const noexcept {
  return guarded(*this, "platformHasFastFp16", false, [] { return target_device().id.starts_with("cuda"); });
}

bool IBuilder::platformHasTf32() const noexcept {
  constexpr int kAmpere = 80;
  return platformHasFastFp16() && std::atoi(target_device().architecture.c_str() + std::size("sm")) >= kAmpere;
}

}  // namespace nvinfer1
