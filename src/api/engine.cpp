#include "api/describe.h"
#include "api/state.h"
#include "base/error.h"
#include "camshaft/files.h"
#include "compiler/explain.h"
#include "compiler/plan/mapped_weights.h"
#include "compiler/stateful.h"
#include "runtime/input_check.h"

namespace camshaft {
namespace {

void write(const core::Compiled& compiled, const std::function<void(std::string_view)>& sink) {
  core::require_unchanged_weights(compiled.file.model.graph);
  core::write_plan(compiled.file, sink);
  core::require_unchanged_weights(compiled.file.model.graph);
}

/// Null for an engine that is built on first use.
const core::ProfilePlan* profile_plan(const core::Compiled& compiled, size_t profile) {
  const size_t count = compiled.file.model.profiles.size();
  if (profile >= count) core::fail("there is no profile {}: the engine has {}", profile, count);
  return compiled.plan ? &compiled.plan->profile_plans[profile] : nullptr;
}

}  // namespace

Context Engine::context() const { return Context(std::make_unique<Context::Impl>(state_->compiled)); }

State Engine::state() const { return State(std::make_shared<State::Impl>(state_->compiled)); }

Outputs Engine::run(const Inputs& inputs) const {
  if (!state_tensors().empty())
    core::fail("this engine has state, so a run needs one. Make it with the engine's state(), and pass it");
  return run(inputs, State(nullptr));
}

Outputs Engine::run(const Inputs& inputs, const State& state) const {
  std::unique_lock lock(state_->mutex);
  if (state_->idle.empty()) state_->idle.push_back(context());
  Context borrowed = std::move(state_->idle.back());
  state_->idle.pop_back();
  lock.unlock();
  if (state.impl()) borrowed.set_state(state);
  Outputs outputs = borrowed.run(inputs);
  if (state.impl()) borrowed.set_state(State(nullptr));
  lock.lock();
  state_->idle.push_back(std::move(borrowed));
  return outputs;
}

Tensor Engine::allocate(DType dtype, std::vector<int64_t> shape) const {
  return core::allocate_tensor(*state_->compiled->backends.device, dtype, std::move(shape), Memory::device);
}

void Engine::save(const std::string& path) const {
  require_separate_files({path}, state_->compiled->model_files);
  core::AtomicFile file(path);
  write(*state_->compiled, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

std::string Engine::serialize() const {
  std::string plan;
  write(*state_->compiled, [&](std::string_view bytes) { plan.append(bytes); });
  return plan;
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->compiled->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->compiled->outputs; }
const std::vector<StateInfo>& Engine::state_tensors() const { return state_->compiled->state_tensors; }
const std::vector<Profile>& Engine::profiles() const { return state_->compiled->file.model.profiles; }
const DeviceInfo& Engine::device() const { return state_->compiled->backends.device->device(); }
Precision Engine::precision() const { return state_->compiled->file.model.precision; }
bool Engine::capturable() const { return state_->compiled->plan && state_->compiled->plan->capturable(); }
const std::vector<std::string>& Engine::notes() const { return state_->compiled->notes; }
const Accuracy& Engine::accuracy() const { return state_->compiled->file.accuracy; }
const Metadata& Engine::metadata() const { return state_->compiled->file.metadata; }
const std::string& Engine::tactics() const { return state_->compiled->file.tuning.tactics; }
std::string Engine::graph_text() const {
  const core::Graph& graph = state_->compiled->file.model.graph;
  return core::reading_weights(graph, [&] { return graph.str(); });
}

std::vector<int64_t> Engine::largest_shape(std::string_view output) const {
  const core::Compiled& compiled = *state_->compiled;
  const size_t index = core::find_port(compiled.output_ports, output, "output");
  std::vector<int64_t> shape = compiled.outputs[index].shape;
  for (size_t axis = 0; compiled.plan && axis < shape.size(); ++axis) {
    const int64_t most = compiled.plan->program().outputs[index].type.shape[axis].upper();
    if (most <= INT32_MAX) shape[axis] = most;
  }
  return shape;
}

size_t Engine::weight_bytes() const {
  const core::PlanFile& file = state_->compiled->file;
  if (!file.deferred) return core::weight_bytes(file.model.graph);
  size_t total = file.deferred->onnx.size();
  for (const auto& [key, data] : file.deferred->external_data) total += data.bytes();
  return total;
}

std::vector<LayerInfo> Engine::layers(size_t profile) const {
  const core::ProfilePlan* tuned = profile_plan(*state_->compiled, profile);
  return tuned != nullptr ? core::describe_layers(*tuned) : std::vector<LayerInfo>{};
}

size_t Engine::activation_bytes(size_t profile) const {
  const core::ProfilePlan* tuned = profile_plan(*state_->compiled, profile);
  return tuned != nullptr ? tuned->activation_bytes() : 0;
}

std::vector<std::vector<int64_t>> tuning_shapes(const Engine& engine, size_t profile) {
  const core::ProfilePlan* tuned = profile_plan(*engine.impl().compiled, profile);
  if (tuned == nullptr) return {};
  std::vector<std::vector<int64_t>> shapes;
  for (const core::Port& input : tuned->program.inputs) shapes.push_back(core::eval(input.type.shape, tuned->tuning));
  shapes.resize(engine.inputs().size());
  return shapes;
}

Explanation explain(const Engine& engine, size_t profile, const LoadOptions& options) {
  const core::Compiled& compiled = *engine.impl().compiled;
  const core::ProfilePlan* tuned = profile_plan(compiled, profile);
  if (tuned == nullptr)
    core::fail("this engine is built on first use of each shape or value, so it has no layers to show");
  core::require_unchanged_weights(compiled.file.model.graph);
  Explanation explanation =
      core::explain(core::for_profile(compiled.file.model, tuned->profile), *tuned, *compiled.backends.device, options);
  explanation.input_shapes.resize(engine.inputs().size());
  return explanation;
}

}  // namespace camshaft
