#include <algorithm>

#include "builder/calibration.h"
#include "builder/options.h"
#include "builder/precision.h"
#include "builder/selectors.h"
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

ShapeRange range_of(const std::array<Dims, 3>& given) {
  return {to_ints(given[0]), to_ints(given[1]), to_ints(given[2])};
}

/// What one profile says of one input, checked.
ShapeRange input_range(const ITensor& input, const IOptimizationProfile* profile, const BuildSettings& settings) {
  const std::string& name = input.record.name;
  const Ints dims = to_ints(input.getDimensions());
  if (settings.shape_inputs.contains(&input)) {
    ShapeRange values = range_of(profile->values.at(name));
    if (std::ssize(values.opt) != volume(dims))
      fail("it holds {} values, but its profile gives {}", volume(dims), values.opt.size());
    return values;
  }
  const bool is_given = profile != nullptr && profile->shapes.contains(name);
  if (!is_given && std::count(dims.begin(), dims.end(), -1) > 0) {
    fail("its shape {} is dynamic, so every optimization profile must give its range, and there must be one",
         to_text(dims));
  }
  ShapeRange range = is_given ? range_of(profile->shapes.at(name)) : ShapeRange::fixed(dims);
  bool fits = range.min.size() == dims.size();
  for (size_t i = 0; fits && i < dims.size(); ++i)
    fits = dims[i] < 0 || (range.min[i] == dims[i] && range.max[i] == dims[i]);
  if (!fits)
    fail("its shape is {}, so it cannot be from {} to {}", to_text(dims), to_text(range.min), to_text(range.max));
  if (settings.max_batch > 0) {
    if (range.min != range.max) fail("a dynamic shape needs an explicit batch. Create the network with EXPLICIT_BATCH");
    range.min.insert(range.min.begin(), 1);
    range.max.insert(range.max.begin(), settings.max_batch);
    range.opt = range.max;
  }
  return range;
}

Profile checked_profile(const INetworkDefinition& network, const IOptimizationProfile* given,
                        const BuildSettings& settings) {
  Profile profile;
  std::vector<std::string> names;
  for (const ITensor* input : network.state().inputs) try {
      names.emplace_back(input->getName());
      if (!profile.emplace(names.back(), input_range(*input, given, settings)).second)
        fail("two inputs have this name");
    } catch (const Error& error) {
      fail("input \"{}\": {}", input->getName(), error.what());
    }
  if (given == nullptr) return profile;
  for (const auto* ranges : {&given->shapes, &given->values}) {
    for (const auto& [name, range] : *ranges) {
      if (profile.contains(name)) continue;
      fail(R"(a profile names "{}", which is not an input; the inputs are "{}")", name, joined(names, R"(", ")"));
    }
  }
  return profile;
}

/// Whether every floating-point input and output is FP32 to the layers, and bound as linear FP16.
bool all_io_is_half(const INetworkDefinition& network) {
  bool any = false;
  for (const auto* tensors : {&network.state().inputs, &network.state().outputs}) {
    for (const ITensor* tensor : *tensors) {
      const DType computed = info_of(*tensor).dtype;
      if (!is_float(computed)) continue;
      if (computed != DType::f32 || tensor->getType() != DataType::kHALF) return false;
      any = true;
    }
  }
  return any;
}

/// Refuses the placements that would have the caller bind memory that the engine cannot use.
void check_placement(const ITensor& tensor, const BuildSettings& settings) {
  if (tensor.record.asks_for_host && !settings.shape_inputs.contains(&tensor) && !tensor.record.is_shape_output)
    fail("\"{}\" is to be on the host, where only shape tensors can be", tensor.getName());
  if (tensor.record.asks_for_broadcast && tensor.isNetworkInput() && settings.max_batch > 0)
    fail("broadcast_across_batch is not supported for \"{}\". Give it values for each item", tensor.getName());
}

BuildSettings build_settings(const INetworkDefinition& network, const IBuilderConfig& config) {
  if (network.getNbOutputs() == 0) fail("the network has no outputs. Call mark_output");
  BuildSettings settings{&config, network.hasImplicitBatchDimension() ? *network.state().max_batch : 0};
  for (const auto& profile : config.profiles) {
    if (!profile->isValid()) fail("an optimization profile has been changed, and is no longer valid");
  }
  for (const ITensor* input : network.state().inputs) {
    const auto has_values = [&](const auto& profile) { return profile->values.contains(input->getName()); };
    if (input->isShapeTensor()) {
      if (config.profiles.empty() || !std::all_of(config.profiles.begin(), config.profiles.end(), has_values)) {
        fail("input \"{}\" is a shape tensor, so every optimization profile must give its values with set_shape_input",
             input->getName());
      }
      settings.shape_inputs.insert(input);
    }
    const auto& outputs = network.state().outputs;
    if (std::any_of(outputs.begin(), outputs.end(),
                    [&](const ITensor* y) { return y->record.name == input->record.name; })) {
      fail("\"{}\" names both an input and an output. Add an identity layer, and give its output another name",
           input->getName());
    }
  }
  for (const ITensor* input : network.state().inputs) check_placement(*input, settings);
  for (const ITensor* output : network.state().outputs) check_placement(*output, settings);
  for (const auto& profile : config.profiles)
    settings.profiles.push_back(checked_profile(network, profile.get(), settings));
  if (settings.profiles.empty()) settings.profiles.push_back(checked_profile(network, nullptr, settings));
  settings.core_converts_io = all_io_is_half(network);
  using enum BuilderFlag;
  if ((config.getFlags() & (bit(kREFIT) | bit(kREFIT_IDENTICAL) | bit(kREFIT_INDIVIDUAL) | bit(kSTRIP_PLAN))) != 0)
    settings.unrefittable = structural_tensors(network);
  return settings;
}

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
      const auto* update = dynamic_cast<const IKVCacheUpdateLayer*>(tensor->record.producer);
      if (update != nullptr && update->getInput(0)->isNetworkInput())
        interface.bindings.back().aliased_input = update->getInput(0)->getName();
    }
  }
  for (const ITensor& tensor : network.state().tensors) {
    if (tensor.record.is_debug) interface.debug_tensors.emplace_back(tensor.getName());
  }
  return interface;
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
                                       const Reporter& reporter) {
  BuildOptions options = build_options(config, reporter);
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
