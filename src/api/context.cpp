#include <algorithm>

#include "api/state.h"
#include "base/error.h"
#include "runtime/input_check.h"

namespace camshaft {
namespace {

using core::fail;

/// Holds a context for one call, and refuses a second thread.
class Turn {
 public:
  explicit Turn(Context::Impl& state) : state_(state) {
    if (state.busy.exchange(true, std::memory_order_acquire)) {
      fail("this context is in use by another thread. Give each thread its own context, or call the engine's run");
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { state_.busy.store(false, std::memory_order_release); }

 private:
  Context::Impl& state_;
};

void bind_input(Context::Impl& state, std::string_view name, const TensorView& tensor) {
  const std::vector<core::Port>& ports = state.compiled->input_ports;
  const size_t index = core::find_port(ports, name, "input");
  state.is_bound[index] = false;
  core::check_input(ports[index], tensor);
  state.bindings.inputs[index] = tensor;
  state.is_bound[index] = true;
}

void require_all_bound(const std::vector<core::Port>& ports, const std::vector<bool>& is_bound) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    const core::Type& type = ports[i].type;
    if (!is_bound[i])
      missing.push_back(fmt::format("\"{}\" ({} {})", ports[i].name, name_of(type.dtype), to_string(type.shape)));
  }
  if (!missing.empty()) fail("missing input{}: {}", missing.size() > 1 ? "s" : "", core::join(missing));
}

size_t output_index(const Context::Impl& state, std::string_view name) {
  return core::find_port(state.compiled->output_ports, name, "output");
}

}  // namespace

Context::Impl::Impl(std::shared_ptr<const core::Compiled> engine)
    : compiled(std::move(engine)),
      bindings{std::vector<TensorView>(compiled->inputs.size()),
               std::vector<core::OutputBuffer>(compiled->outputs.size())},
      is_bound(compiled->inputs.size()),
      session(compiled->plan ? std::make_unique<core::Session>(compiled->plan) : nullptr),
      state(compiled->state_tensors.empty() ? nullptr : std::make_unique<core::StateBinding>(compiled)) {}

const core::Bindings& Context::Impl::with_state(const core::Bindings& given) {
  return state ? state->trial(given) : given;
}

void Context::Impl::run(core::Session& prepared, const core::Bindings& given, std::optional<void*> stream) {
  if (state) return state->run(prepared, given, stream);
  prepared.run(given, stream);
}

core::Session& Context::Impl::prepare(std::optional<void*> stream) {
  const std::vector<core::Port>& ports = compiled->input_ports;
  require_all_bound(ports, is_bound);
  const bool falls_back = compiled->size_fallback && compiled->size_fallback->is_needed(bindings.inputs);
  if (!compiled->specializer && !falls_back) return session_for(compiled->plan);

  // The model is built on first use, so these inputs may need another plan than the last did.
  const core::Backend& backend = *compiled->backends.device;
  const auto value_of = [&](size_t position) {
    const std::unique_ptr<core::Queue> queue = backend.queue();
    const core::QueueScope scope(*queue, stream);
    if (queue->capturing())
      fail("the host must read input \"{}\", so this engine cannot be captured", ports[position].name);
    return core::download(backend, *queue, bindings.inputs[position]);
  };
  const std::shared_ptr<const core::Plan> plan = falls_back
                                                     ? compiled->size_fallback->plan_for(bindings.inputs, value_of)
                                                     : compiled->specializer->plan_for(bindings.inputs, value_of);
  if (plan->program().inputs.size() != ports.size() || plan->program().outputs.size() != bindings.outputs.size()) {
    fail("the number of the model's outputs depends on the values of its inputs, which is not supported");
  }
  for (size_t i = 0; i < ports.size(); ++i) core::check_input(plan->program().inputs[i], bindings.inputs[i]);
  return session_for(plan);
}

core::Session& Context::Impl::session_for(const std::shared_ptr<const core::Plan>& plan) {
  if (!session || &session->plan() != plan.get()) {
    if (session) session->check();
    session = std::make_unique<core::Session>(plan);
  }
  return *session;
}

core::Session& Context::Impl::last() const {
  if (!session) fail("this context has not run yet");
  return *session;
}

Context::Context(std::unique_ptr<Impl> impl) : state_(std::move(impl)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::set_input(std::string_view name, const TensorView& tensor) {
  const Turn turn(*state_);
  if (state_->state && state_->state->lend(name, tensor)) return;
  bind_input(*state_, name, tensor);
}

void Context::set_state(const State& state) {
  const Turn turn(*state_);
  if (!state_->state) fail("this engine has no state");
  state_->state->set_state(state.impl());
}

void Context::set_output(std::string_view name, void* data, size_t bytes, Memory memory) {
  const Turn turn(*state_);
  state_->bindings.outputs[output_index(*state_, name)] = {data, bytes, memory};
}

std::vector<int64_t> Context::output_shape(std::string_view name) {
  const Turn turn(*state_);
  core::Session& session = state_->prepare();
  session.bind_shapes(state_->with_state(state_->bindings));
  return session.output_shape(output_index(*state_, name));
}

void Context::run() {
  const Turn turn(*state_);
  state_->run(state_->prepare(), state_->bindings);
}

void Context::enqueue(void* stream) {
  const Turn turn(*state_);
  state_->run(state_->prepare(stream), state_->bindings, stream);
}

void Context::check() {
  const Turn turn(*state_);
  if (state_->session) state_->session->check();
}

const TensorView& Context::output(std::string_view name) const {
  const Turn turn(*state_);
  return state_->last().output(output_index(*state_, name));
}

Tensor Context::copy_output(std::string_view name, Memory memory) {
  const Turn turn(*state_);
  return state_->last().copy_output(output_index(*state_, name), memory);
}

Outputs Context::run(const Inputs& inputs) {
  const Turn turn(*state_);
  Impl& s = *state_;
  s.is_bound.assign(s.is_bound.size(), false);
  Memory memory = Memory::host;
  for (const auto& [name, tensor] : inputs) {
    bind_input(s, name, tensor);
    if (tensor.memory == Memory::device && !s.compiled->backends.device->is_host()) memory = Memory::device;
  }
  core::Session& session = s.prepare();
  session.bind_shapes(s.with_state(s.bindings));

  // Results whose sizes are known go straight to the tensors that are returned.
  const auto ports = std::span(session.plan().program().outputs).first(s.bindings.outputs.size());
  core::Bindings bindings{s.bindings.inputs, std::vector<core::OutputBuffer>(ports.size())};
  Outputs outputs(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    auto& [name, tensor] = outputs[i];
    name = ports[i].name;
    core::Ints shape = session.output_shape(i);
    if (std::find(shape.begin(), shape.end(), -1) != shape.end()) continue;
    tensor = session.allocate_result(ports[i].type.dtype, std::move(shape), memory);
    bindings.outputs[i] = {tensor.data(), tensor.bytes(), memory};
  }
  s.run(session, bindings);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (bindings.outputs[i].data == nullptr) outputs[i].second = session.copy_output(i, memory);
  }
  return outputs;
}

std::vector<double> Context::time(int runs) {
  const Turn turn(*state_);
  core::Session& session = state_->prepare();
  return session.time(state_->with_state(state_->bindings), runs);
}

std::vector<double> Context::time_layers(int runs) {
  const Turn turn(*state_);
  core::Session& session = state_->prepare();
  return session.time_layers(state_->with_state(state_->bindings), runs);
}

void Context::lend_memory(void* data, size_t bytes) {
  const Turn turn(*state_);
  if (state_->session) state_->session->lend_memory({static_cast<std::byte*>(data), data != nullptr ? bytes : 0});
}

size_t Context::profile() const { return state_->session ? state_->session->profile() : 0; }
size_t Context::memory_bytes() const { return state_->session ? state_->session->memory_bytes() : 0; }

}  // namespace camshaft
