#include <chrono>
#include <new>

#include "api/backends.h"
#include "api/describe.h"
#include "api/graph_state.h"
#include "api/state.h"
#include "base/error.h"
#include "build/profiles.h"
#include "passes/pipeline.h"

namespace camshaft {
namespace {

using core::Blob;
using core::Compiled;
using core::Monitor;

/// Opens the device, has `fill` supply the plan file's contents, and makes an engine of them.
Engine make_engine(std::string_view verb, const LoadOptions& options, const std::string& folder,
                   const std::function<void(Compiled&, Monitor&)>& fill) try {
  const auto started = std::chrono::steady_clock::now();
  Monitor monitor(options);
  auto compiled = std::make_shared<Compiled>();
  Compiled& c = *compiled;
  c.backends = core::open_backends(options, monitor);
  fill(c, monitor);
  if (c.file.onnx.empty()) {
    c.plan = core::realize(c.file.model, c.file.tuning, c.backends, options, monitor);
    c.input_ports = c.plan->program().inputs;
    c.inputs = core::describe(c.input_ports);
    c.outputs = core::describe(c.plan->program().outputs);
  } else {
    c.specializer = std::make_unique<core::Specializer>(c.file, folder, options, c.backends);
    c.input_ports = c.specializer->input_ports();
    c.inputs = c.specializer->interface().inputs;
    c.outputs = c.specializer->interface().outputs;
  }
  for (const TensorInfo& output : c.outputs) c.output_ports.push_back({output.name});
  c.notes = monitor.warnings();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  monitor.log(Severity::info,
              fmt::format("{} the engine for {} in {:.2f} s", verb, c.backends.device->device().name, elapsed.count()));
  auto state = std::make_shared<Engine::State>();
  state->compiled = std::move(compiled);
  return Engine(std::move(state));
} catch (const std::bad_alloc&) {
  core::fail("out of host memory while making the engine. Use smaller shapes, or free some memory");
}

Engine build_onnx(const Blob& model, const std::string& name, const std::string& folder, const BuildOptions& options) {
  if (core::begins_as_plan(model.bytes())) core::fail("{} is a plan, not a model: load it", name);
  return make_engine("built", options, folder, [&](Compiled& c, Monitor& monitor) {
    const std::vector<Profile> profiles = core::profiles_of(options);
    const auto tick = [&](size_t done, size_t total) { monitor.tick("import", done, total); };
    try {
      c.file.model = core::make_model(
          core::onnx::import_model(model, {name, folder, core::fixed_sizes(profiles), tick}), options, monitor);
      model.evict(model.bytes());
    } catch (const core::onnx::NeedsValues& needs) {
      monitor.log(
          Severity::info,
          fmt::format("the model's structure depends on the values of {}, so it is built on first use of each value",
                      core::join(needs.inputs())));
      c.file = {{{}, options.precision, options.disabled_passes, profiles},
                {},
                std::string(model.bytes()),
                options.io_precision};
    }
  });
}

Blob borrow(std::span<const std::byte> bytes) {
  return Blob::borrow({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

std::vector<std::string> pass_names() { return core::passes::names(); }

Engine build(const std::string& path, const BuildOptions& options) {
  const size_t slash = path.rfind('/');
  return build_onnx(Blob::map(path), fmt::format("\"{}\"", path),
                    slash == std::string::npos ? "." : path.substr(0, slash + 1), options);
}

Engine build(std::span<const std::byte> onnx, const BuildOptions& options, const std::string& folder) {
  return build_onnx(borrow(onnx), "the model", folder, options);
}

Engine build(const Graph& graph, const BuildOptions& options) {
  return make_engine("built", options, "", [&](Compiled& c, Monitor& monitor) {
    c.file.model = core::make_model(graph.state().builder.finish(), options, monitor);
  });
}

Engine load(const std::string& path, const LoadOptions& options) {
  return make_engine("loaded", options, "", [&](Compiled& c, Monitor&) {
    c.source = Blob::map(path);
    c.file = core::read_plan(c.source, fmt::format("\"{}\"", path));
  });
}

Engine load(std::span<const std::byte> plan, const LoadOptions& options) {
  return make_engine("loaded", options, "", [&](Compiled& c, Monitor&) {
    c.file = core::read_plan(borrow(plan), "the plan");
    c.file.model.graph = core::own_weights(c.file.model.graph);
  });
}

bool is_plan(const std::string& path) { return core::begins_as_plan(Blob::map(path).bytes()); }

}  // namespace camshaft
