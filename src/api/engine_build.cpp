#include "api/engine_build.h"

#include <new>

#include "api/backends.h"
#include "api/deferred/sample_study.h"
#include "api/describe.h"
#include "compiler/accuracy/tolerance.h"
#include "compiler/optimizer.h"
#include "compiler/profiles.h"
#include "compiler/stateful.h"
#include "passes/state/bound_caches.h"

namespace camshaft::core {

Engine EngineBuild::run(std::string_view verb, const LoadOptions& options,
                        const std::function<void(EngineBuild&)>& steps) try {
  EngineBuild engine_build(options);
  steps(engine_build);
  return engine_build.finish(verb);
} catch (const std::bad_alloc&) {
  fail("out of host memory while making the engine. Use smaller shapes, or free some memory");
}

EngineBuild::EngineBuild(const LoadOptions& options) : options_(options), monitor_(options) {
  compiled_->backends = open_backends(options, monitor_);
}

void EngineBuild::start_from(const Compiled& earlier) {
  compiled_->backends = earlier.backends;
  compiled_->file.tuning = earlier.file.tuning;
}

void EngineBuild::build(const ModelSource& source, const BuildOptions& options) {
  Specialization fixed{fixed_sizes(profiles_of(options))};
  if (asks_for_state(options)) fixed.values[std::string(kUsesCache)] = tensor_of_ints(DType::boolean, {1}, Ints{1});
  compiled_->model_files = source.files();
  compiled_->file.metadata = source.metadata();
  Graph graph;
  try {
    graph = source.import_graph(fixed, monitor_);
    if (SizeFallback::squeezes_an_optimum(graph, profiles_of(options)))
      graph = source.import_graph({.sizes = fixed.sizes, .values = fixed.values, .guards_squeezes = false}, monitor_);
  } catch (const onnx::NeedsValues& why) {
    if (asks_for_state(options))
      fail("{}, so it cannot have state. Fix its shapes, or make those inputs constants", why.what());
    return defer(why, source, options);
  }
  compiled_->written = source.written(fixed, graph);
  build_now(std::move(graph), source, options);
}

void EngineBuild::build_now(Graph graph, const ModelSource& source, const BuildOptions& options) {
  require_layers(graph, options.layer_precisions);
  StatefulBuild stateful = prepare_state(std::move(graph), options);
  Optimizer optimizer(stateful.options, compiled_->backends, monitor_);
  const ResultNames names = RangeFinder::needs_names(options) ? source.result_names() : std::nullopt;
  compiled_->file.model = optimizer.optimize(std::move(stateful.graph), names);
  attach_state(compiled_->file.model, stateful.layout);
  compiled_->ranges = optimizer.ranges();
  prepare();
  compiled_->file.accuracy = optimizer.measure(compiled_->plan);
  compiled_->file.accuracy.erase(std::string(passes::kLengthOutput));
  if (asks_for_state(options)) return;  // Its sizes cannot change from one plan to another.

  std::optional<DeferredModel>& fallback = compiled_->file.size_fallback;
  if (const std::optional<size_t> most_bytes = SizeFallback::bytes_to_keep(compiled_->plan->program()))
    fallback = source.size_fallback(options, *most_bytes);
  if (!fallback) return;
  // It has no samples, so it takes over what they have shown.
  fallback->ranges = compiled_->ranges;
  for (const auto& [layer, precision] : optimizer.widened()) {
    if (precision == Precision::fp32) fallback->layer_precisions[layer] = precision;
  }
  prepare_size_fallback();
}

void EngineBuild::defer(const onnx::NeedsValues& why, const ModelSource& source, const BuildOptions& options) {
  const bool sizes_decide = why.inputs().empty();
  if (options.selector || options.tactics) {
    fail("{}, so its layers are not known yet, and their tactics cannot be chosen. {}", why.what(),
         sizes_decide ? "Fix the shapes" : "Make those inputs constants");
  }
  require_valid_accuracy_options(options);
  monitor_.log(sizes_decide ? Severity::warning : Severity::info,
               fmt::format("{}, so it is built on first use of each {}", why.what(), sizes_decide ? "shape" : "value"));
  PlanFile& file = compiled_->file;
  file.model = {{}, options.precision, options.disabled_passes, profiles_of(options)};
  DeferredModel& model = file.deferred.emplace(source.defer(options));
  prepare();
  file.accuracy = study_samples(model, *compiled_->specializer, options, compiled_->backends, monitor_);
  compiled_->ranges = model.ranges;
}

void EngineBuild::load(PlanFile file) {
  compiled_->file = std::move(file);
  prepare();
  prepare_size_fallback();
}

void EngineBuild::prepare_size_fallback() {
  Compiled& c = *compiled_;
  if (c.file.size_fallback)
    c.size_fallback = std::make_unique<SizeFallback>(c.plan, c.file, c.written, options_, c.backends);
}

void EngineBuild::prepare() {
  Compiled& c = *compiled_;
  if (c.file.deferred) {
    c.specializer = std::make_unique<Specializer>(c.file, options_, c.backends);
    c.input_ports = c.specializer->input_ports();
    c.inputs = c.specializer->interface().inputs;
    c.outputs = c.specializer->interface().outputs;
  } else {
    c.plan = compile_plan(c.file.model, c.file.tuning, c.backends, options_, monitor_);
    const Program& program = c.plan->program();
    const StateLayout& state = c.file.model.state;
    c.input_ports = given_inputs(program, state);
    c.inputs = describe(c.input_ports);
    c.outputs = describe(program.outputs);
    c.outputs.resize(c.outputs.size() - state.count());
    c.state_tensors = describe_state(program, state);
  }
  for (const TensorInfo& output : c.outputs) c.output_ports.push_back({output.name});
}

Engine EngineBuild::finish(std::string_view verb) {
  compiled_->notes = monitor_.notes();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
  const std::string& device = compiled_->backends.device->device().name;
  monitor_.log(Severity::info, fmt::format("{} the engine for {} in {:.2f} s", verb, device, elapsed.count()));
  auto state = std::make_shared<Engine::Impl>();
  state->compiled = compiled_;
  return Engine(std::move(state));
}

}  // namespace camshaft::core
