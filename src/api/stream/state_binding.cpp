#include "api/stream/state_binding.h"

#include <algorithm>
#include <utility>

#include "api/state.h"
#include "base/error.h"
#include "runtime/input_check.h"

namespace camshaft::core {

StateBinding::StateBinding(std::shared_ptr<const Compiled> engine)
    : engine_(std::move(engine)), layout_(engine_->file.model.state) {
  const Program& program = engine_->plan->program();
  bindings_ = {std::vector<TensorView>(program.inputs.size()), std::vector<OutputBuffer>(program.outputs.size())};
  for (const auto& [name, axis] : layout_.padded_inputs)
    padded_.push_back({find_port(program.inputs, name, "input"), axis});
}

void StateBinding::set_state(std::shared_ptr<State::Impl> state) {
  if (state && &state->engine() != engine_.get()) fail("this state belongs to another engine");
  state_ = std::move(state);
  lent_.clear();
}

void StateBinding::bind(State::Impl& state, const Bindings& given) {
  const Program& program = engine_->plan->program();
  symbols_.assign(program.symbol_count, -1);
  for (size_t i = 0; i < given.inputs.size(); ++i) {
    const Shape& shape = program.inputs[i].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Symbol* symbol = shape[axis].symbol();
      if (symbol == nullptr) continue;
      const int64_t size = given.inputs[i].shape[axis];
      symbols_[symbol->id] = size;
      // The state is not to be allocated for sizes that the run would refuse. Too many positions have their own error.
      if ((size >= symbol->min && size <= symbol->max) || (size > 0 && shape[axis] == layout_.growth)) continue;
      fail("input \"{}\" has size {} on axis {}, outside the range [{}, {}]", program.inputs[i].name, size, axis,
           symbol->min, symbol->max);
    }
  }
  const int64_t added = layout_.growth.eval(symbols_);
  if (layout_.grows() && state.known_length() + added > layout_.capacity) {
    fail(
        "the state holds {} positions, and {} more would pass its capacity of {}. Reset it, or build with a larger "
        "max_length",
        state.known_length(), added, layout_.capacity);
  }
  state.fit(symbols_);
  std::ranges::copy(given.inputs, bindings_.inputs.begin());
  std::ranges::copy(given.outputs, bindings_.outputs.begin());
  for (size_t pair = 0; pair < layout_.count(); ++pair) {
    bindings_.inputs[given.inputs.size() + pair] = state.tensors()[pair];
    bindings_.outputs[given.outputs.size() + pair] = state.next(pair);
  }
}

bool StateBinding::lend(std::string_view name, const TensorView& tensor) {
  const auto ports = std::span(engine_->plan->program().inputs).last(layout_.count());
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port == ports.end()) return false;
  check_input(*port, tensor);
  if (layout_.grows() || (!tensor.strides.empty() && tensor.strides != dense_strides(tensor.shape)))
    fail("\"{}\" is state. It can lie in the caller's memory only if that is dense, and no state grows", name);
  lent_[port - ports.begin()] = tensor;
  state_ = nullptr;
  return true;
}

void StateBinding::bind_lent(const Bindings& given) {
  std::ranges::copy(given.inputs, bindings_.inputs.begin());
  std::ranges::copy(given.outputs, bindings_.outputs.begin());
  for (size_t pair = 0; pair < layout_.count(); ++pair) {
    if (!lent_.contains(pair)) fail("missing input: \"{}\"", engine_->state_tensors[pair].name);
    const TensorView& tensor = lent_.at(pair);
    const size_t bytes = product(tensor.shape) * size_of(tensor.dtype);
    bindings_.inputs[given.inputs.size() + pair] = tensor;
    bindings_.outputs[given.outputs.size() + pair] = {tensor.data, bytes, tensor.memory};
  }
}

int64_t StateBinding::lengthen(Padded& padded) {
  TensorView& input = bindings_.inputs[padded.input];
  const int64_t size = std::exchange(input.shape[padded.axis], layout_.capacity);
  if (size == layout_.capacity) return size;
  const Backend& backend = *engine_->backends.device;
  const bool stays_on_device = !backend.is_host() && input.memory == Memory::device && input.strides.empty();
  const Memory memory = stays_on_device ? Memory::device : Memory::host;
  if (padded.whole.shape() != input.shape || padded.whole.memory() != memory)
    padded.whole = allocate_tensor(backend, input.dtype, input.shape, memory);
  input.data = padded.whole.data();
  input.memory = memory;
  input.strides.clear();
  return size;
}

void StateBinding::pad(Padded& padded, const TensorView& given, Queue& queue, int64_t length) {
  const int64_t size = lengthen(padded);
  if (size == layout_.capacity) return;
  if (size != length) {
    fail("input \"{}\" has size {} on axis {}, but must have the {} positions that this run reaches, or all {}",
         engine_->input_ports[padded.input].name, size, padded.axis, length, layout_.capacity);
  }
  const bool is_on_device = padded.whole.memory() == Memory::device;
  const Tensor on_host =
      is_on_device || given.strides.empty() ? Tensor() : download(*engine_->backends.device, queue, given);
  const auto* source = static_cast<const char*>(on_host.data() != nullptr ? on_host.data() : given.data);
  const std::span<const int64_t> shape = given.shape;
  const size_t position_bytes = product(shape.subspan(padded.axis + 1)) * size_of(given.dtype);
  for (int64_t row = 0; row < product(shape.first(padded.axis)); ++row) {
    char* target = static_cast<char*>(padded.whole.data()) + row * layout_.capacity * position_bytes;
    if (is_on_device) {
      queue.copy(target, source + row * size * position_bytes, size * position_bytes, Queue::Direction::on_device);
    } else {
      std::copy_n(source + row * size * position_bytes, size * position_bytes, target);
    }
  }
}

const Bindings& StateBinding::trial(const Bindings& given) {
  if (!lent_.empty()) {
    bind_lent(given);
    return bindings_;
  }
  if (!state_ && !scratch_) scratch_ = std::make_shared<State::Impl>(engine_);
  State::Impl& state = state_ ? *state_ : *scratch_;
  const State::Impl::Turn turn(state);
  bind(state, given);
  for (Padded& padded : padded_) lengthen(padded);
  return bindings_;
}

void StateBinding::run(Session& session, const Bindings& given, std::optional<void*> stream) {
  if (!lent_.empty()) return session.run(trial(given), stream);
  if (!state_) fail("this engine has state, so a run needs one. Make it with the engine's state(), and pass it");
  const State::Impl::Turn turn(*state_);
  const bool is_guarded = static_cast<bool>(engine_->plan->in_fp32);
  if (is_guarded && memory_in_flight_ && memory_in_flight_ != state_->memory()) session.check();
  bind(*state_, given);
  Queue& queue = session.queue();
  const QueueScope scope(queue, stream);
  const int64_t added = layout_.growth.eval(symbols_);
  for (Padded& padded : padded_) pad(padded, given.inputs[padded.input], queue, state_->known_length() + added);
  memory_in_flight_ = stream && !queue.capturing() ? state_->memory() : nullptr;
  session.run(bindings_, stream);
  state_->commit(queue, queue.capturing() ? 0 : added);
  if (!stream) queue.synchronize();
}

}  // namespace camshaft::core
