#include <algorithm>
#include <chrono>
#include <cmath>
#include <new>

#include "api/backends.h"
#include "api/describe.h"
#include "api/graph_state.h"
#include "api/state.h"
#include "base/error.h"
#include "camshaft/files.h"
#include "camshaft/refit.h"
#include "compiler/optimizer.h"
#include "compiler/profiles.h"
#include "passes/layout/images.h"
#include "passes/pipeline.h"

namespace camshaft {
namespace {

using core::Blob;
using core::Compiled;
using core::Monitor;

/// One build or load, from opening the device to the finished engine.
struct EngineBuild {
  const LoadOptions& options;
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  Monitor monitor;
  std::shared_ptr<Compiled> compiled = std::make_shared<Compiled>();

  explicit EngineBuild(const LoadOptions& given) : options(given), monitor(given) {
    compiled->backends = core::open_backends(options, monitor);
  }

  void build(core::Graph graph, const BuildOptions& build_options, core::ResultNames results = {}) {
    core::Optimizer optimizer(build_options, compiled->backends, monitor);
    compiled->file.model = optimizer.optimize(std::move(graph), std::move(results));
    compiled->ranges = optimizer.ranges();
    prepare();
    compiled->file.accuracy = optimizer.measure(compiled->plan);
  }

  void build(const Graph& graph, const BuildOptions& build_options) {
    core::Graph finished = graph.state().builder.finish();
    compiled->written = core::WrittenModel(finished);
    compiled->file.metadata = graph.state().metadata;
    build(std::move(finished), build_options);
  }

  /// Readies `compiled->file` for the device.
  void prepare() {
    Compiled& c = *compiled;
    if (c.file.onnx.empty()) {
      c.plan = core::compile_plan(c.file.model, c.file.tuning, c.backends, options, monitor);
      c.input_ports = c.plan->program().inputs;
      c.inputs = core::describe(c.input_ports);
      c.outputs = core::describe(c.plan->program().outputs);
    } else {
      c.specializer = std::make_unique<core::Specializer>(c.file, options, c.backends);
      c.input_ports = c.specializer->input_ports();
      c.inputs = c.specializer->interface().inputs;
      c.outputs = c.specializer->interface().outputs;
    }
    for (const TensorInfo& output : c.outputs) c.output_ports.push_back({output.name});
  }

  Engine finish(std::string_view verb) {
    compiled->notes = monitor.notes();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    monitor.log(Severity::info, fmt::format("{} the engine for {} in {:.2f} s", verb,
                                            compiled->backends.device->device().name, elapsed.count()));
    auto state = std::make_shared<Engine::State>();
    state->compiled = compiled;
    return Engine(std::move(state));
  }
};

Engine make_engine(std::string_view verb, const LoadOptions& options,
                   const std::function<void(EngineBuild&)>& steps) try {
  EngineBuild engine_build(options);
  steps(engine_build);
  return engine_build.finish(verb);
} catch (const std::bad_alloc&) {
  core::fail("out of host memory while making the engine. Use smaller shapes, or free some memory");
}

/// The caller fixes sizes in the layout that it asks for, and only an import shows the model's own. One without the
/// sizes comes first. A model that needs them is tried with each reading of them.
core::onnx::ImportOptions in_model_layout(core::onnx::ImportOptions import, const Blob& model,
                                          const ImageOptions& images) {
  if (images.input_layout.empty() || import.fixed_sizes.empty()) return import;
  const auto probe = [&](void (*change)(core::Ints&)) {
    core::onnx::ImportOptions changed = import;
    for (auto& [name, sizes] : changed.fixed_sizes) {
      const bool is_meant =
          images.input_layout.contains(name) || (images.input_layout.contains("") && sizes.size() > 3);
      if (is_meant && sizes.size() >= 3) change(sizes);
    }
    return core::onnx::import_model(model, changed);
  };
  bool is_guessed = false;
  const auto any_import = [&] {
    try {
      return probe([](core::Ints& sizes) { std::fill(sizes.begin() + 1, sizes.end(), -1); });
    } catch (const core::onnx::NeedsValues&) {
      is_guessed = true;
      for (const auto reading : {+[](core::Ints& s) { std::rotate(s.begin() + 1, s.end() - 1, s.end()); },
                                 +[](core::Ints& s) { std::rotate(s.begin() + 1, s.begin() + 2, s.end()); }}) {
        try {
          return probe(reading);
        } catch (const Cancelled&) {
          throw;
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the last reading reports what is wrong.
        }
      }
      return core::onnx::import_model(model, import);
    }
  };
  const core::Graph graph = any_import();
  import.fixed_sizes = core::in_model_layout(import.fixed_sizes, graph, images, is_guessed);
  return import;
}

/// `path` is empty if the model is not a file.
Engine build_onnx(const Blob& model, const std::string& path, const std::string& folder, const BuildOptions& options,
                  const ImageOptions& images) {
  const std::string name = path.empty() ? "the model" : fmt::format("\"{}\"", path);
  if (core::begins_as_plan(model.bytes())) core::fail("{} is a plan, not a model: load it", name);
  return make_engine("built", options, [&](EngineBuild& engine_build) {
    if (!path.empty()) engine_build.compiled->model_files = files_of_model(path);
    const std::vector<Profile> profiles = core::profiles_of(options);
    const auto tick = [&](size_t done, size_t total) { engine_build.monitor.tick("import", done, total); };
    const bool has_ranges = options.samples || !options.ranges.empty();
    try {
      const auto import = in_model_layout({name, folder, core::fixed_sizes(profiles), tick}, model, images);
      core::ResultNames results = has_ranges ? std::optional(core::onnx::result_names(model, import)) : std::nullopt;
      core::Graph graph = core::import_with_images(model, import, images);
      engine_build.compiled->written = {model, path, import, images};
      engine_build.build(std::move(graph), options, std::move(results));
    } catch (const core::onnx::NeedsValues& needs) {
      const bool by_size = needs.inputs().empty();
      if (has_ranges || std::isfinite(options.tolerance.value_or(INFINITY)) || !options.layer_precisions.empty() ||
          options.selector || options.tactics || !core::changes_nothing(images)) {
        core::fail(
            "{}, so samples, ranges, layer precisions, chosen tactics, layouts and preprocessing cannot apply. {}",
            needs.what(), by_size ? "Fix the shapes" : "Make those inputs constants");
      }
      engine_build.monitor.log(
          by_size ? Severity::warning : Severity::info,
          fmt::format("{}, so it is built on first use of each {}", needs.what(), by_size ? "shape" : "value"));
      engine_build.compiled->file = {{{}, options.precision, options.disabled_passes, profiles},
                                     {},
                                     std::string(model.bytes()),
                                     options.io_precision,
                                     core::onnx::copy_external_data(model, {name, folder})};
      engine_build.prepare();
    }
  });
}

Blob borrow(std::span<const std::byte> bytes) {
  return Blob::borrow({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

std::vector<std::string> pass_names() { return core::passes::names(); }

Engine build(const std::string& path, const BuildOptions& options) { return build(path, options, ImageOptions{}); }

Engine build(const std::string& path, const BuildOptions& options, const ImageOptions& images) {
  const size_t slash = path.rfind('/');
  return build_onnx(Blob::map(path), path, slash == std::string::npos ? "." : path.substr(0, slash + 1), options,
                    images);
}

Engine build(std::span<const std::byte> onnx, const BuildOptions& options, const std::string& folder) {
  return build(onnx, options, folder, {});
}

Engine build(std::span<const std::byte> onnx, const BuildOptions& options, const std::string& folder,
             const ImageOptions& images) {
  return build_onnx(borrow(onnx), "", folder, options, images);
}

Engine build(const Graph& graph, const BuildOptions& options) {
  return make_engine("built", options, [&](EngineBuild& engine_build) { engine_build.build(graph, options); });
}

Engine rebuild(const Engine& earlier, const Graph& graph, const BuildOptions& options) {
  return make_engine("rebuilt", options, [&](EngineBuild& engine_build) {
    engine_build.compiled->backends = earlier.state().compiled->backends;
    engine_build.compiled->file.tuning = earlier.state().compiled->file.tuning;
    engine_build.build(graph, options);
  });
}

Engine load(const std::string& path, const LoadOptions& options) {
  return make_engine("loaded", options, [&](EngineBuild& engine_build) {
    Compiled& compiled = *engine_build.compiled;
    compiled.source = Blob::map(path);
    compiled.file = core::read_plan(compiled.source, fmt::format("\"{}\"", path));
    if (!compiled.file.onnx.empty()) compiled.source = {};  // All of it has been copied.
    engine_build.prepare();
  });
}

Engine load(std::span<const std::byte> plan, const LoadOptions& options) {
  return make_engine("loaded", options, [&](EngineBuild& engine_build) {
    core::PlanFile& file = engine_build.compiled->file = core::read_plan(borrow(plan), "the plan");
    file.model.graph = core::own_weights(file.model.graph);
    engine_build.prepare();
  });
}

bool is_plan(const std::string& path) { return core::begins_as_plan(Blob::map(path).bytes()); }

}  // namespace camshaft
