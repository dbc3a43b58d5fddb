#include "runtime/session.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/input_check.h"
#include "runtime/plugins.h"

namespace camshaft::core {
namespace {

using Direction = Queue::Direction;

size_t bytes_of(const TensorView& tensor) { return static_cast<size_t>(product(tensor.shape)) * size_of(tensor.dtype); }

bool is_dense(const TensorView& tensor) {
  int64_t stride = 1;
  for (size_t i = tensor.strides.size(); i-- > 0; stride *= tensor.shape[i]) {
    if (tensor.shape[i] != 1 && tensor.strides[i] != stride) return false;
  }
  return true;
}

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const auto x = reinterpret_cast<uintptr_t>(a);
  const auto y = reinterpret_cast<uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && x < y + b_bytes && y < x + a_bytes;
}

}  // namespace

Tensor download(const Backend& backend, Queue& queue, const TensorView& tensor) {
  if (backend.is_host() || tensor.memory == Memory::host) {
    queue.synchronize();
    return Tensor::copy_of({tensor.dtype, tensor.shape, tensor.data, Memory::host, tensor.strides});
  }
  Tensor copy(tensor.dtype, tensor.shape);
  if (copy.bytes() == 0) return copy;
  const std::shared_ptr<void> dense = is_dense(tensor) ? nullptr : backend.allocate(copy.bytes());
  if (dense) queue.densify(dense.get(), tensor);
  queue.copy(copy.data(), dense ? dense.get() : tensor.data, copy.bytes(), Direction::to_host);
  queue.synchronize();
  return copy;
}

Tensor allocate_tensor(const Backend& backend, DType dtype, Ints shape, Memory memory) {
  if (memory == Memory::host || backend.is_host()) return {dtype, std::move(shape)};
  std::shared_ptr<void> data = backend.allocate(std::max<size_t>(product(shape) * size_of(dtype), 1));
  return {dtype, std::move(shape), std::move(data), memory};
}

Session::Session(std::shared_ptr<const Plan> plan)
    : plan_(std::move(plan)),
      backend_(*plan_->backend),
      queue_(backend_.queue()),
      activations_(backend_, *queue_),
      staging_(backend_, *queue_),
      watch_(*plan_, *queue_),
      judge_(plan_, watch_),
      start_symbols_(plan_->program().symbol_count),
      symbols_(start_symbols_),
      inputs_(plan_->program().inputs.size()),
      placed_(plan_->program().outputs.size()) {
  for (const ProfilePlan& profile_plan : plan_->profile_plans) {
    const auto place = [this](size_t output, size_t bytes) { return place_output(output, bytes); };
    executors_.push_back(std::make_unique<Executor>(*plan_, profile_plan, *queue_, activations_, place, &watch_));
  }
  for (const Port& port : plan_->program().outputs) results_.push_back({port.type.dtype, Ints(port.type.rank())});
  for (const Buffer& buffer : plan_->program().buffers) {
    if (buffer.is_state) inputs_in_place_.push_back(buffer.index);
  }
  plugin_attachments_ = attach_plugins(*plan_, *queue_);
}

Session::~Session() = default;

void Session::bind_shapes(const Bindings& bindings) {
  profile_plan_ = bind_symbols(*plan_, bindings.inputs, start_symbols_);
  check_guards(plan_->program().blocks.front().guards, start_symbols_);
}

Ints Session::output_shape(size_t output) const {
  const Program& program = plan_->program();
  Ints shape;
  for (const Dim& size : program.outputs[output].type.shape) {
    shape.push_back(program.known_at_start(size) ? size.eval(start_symbols_) : -1);
  }
  return shape;
}

bool Session::is_usable(const void* data, Memory memory, DType dtype) const {
  return data != nullptr && (backend_.is_host() || memory == Memory::device) &&
         reinterpret_cast<uintptr_t>(data) % std::max(backend_.alignment(), size_of(dtype)) == 0;
}

void* Session::stage_input(size_t index, const TensorView& tensor) {
  const size_t bytes = bytes_of(tensor);
  const bool dense = is_dense(tensor);
  // An earlier result that the session holds may be the next input, and this run would overwrite it.
  bool is_result = false;
  for (size_t i = 0; i < results_.size() && has_results_; ++i) {
    const bool is_own = results_[i].data == staging_.address(inputs_.size() + i);
    is_result = is_result || (is_own && overlap(tensor.data, bytes, results_[i].data, bytes_of(results_[i])));
  }
  if (dense && !is_result && is_usable(tensor.data, tensor.memory, tensor.dtype)) return tensor.data;
  void* staged = staging_.reserve(index, bytes);
  if (bytes == 0) return staged;
  if (backend_.is_host() || tensor.memory == Memory::device) {
    if (dense) {
      queue_->copy(staged, tensor.data, bytes, Direction::on_device);
    } else {
      queue_->densify(staged, tensor);
    }
    return staged;
  }
  if (queue_->capturing()) {
    fail("input \"{}\" is in host memory, which a captured run cannot read. Put it on the device",
         plan_->program().inputs[index].name);
  }
  if (!dense) {
    host_staging_.resize(std::max(host_staging_.size(), bytes));
    densify_on_threads(host_staging_.data(), tensor);
  }
  queue_->copy(staged, dense ? tensor.data : host_staging_.data(), bytes, Direction::to_device);
  return staged;
}

void* Session::place_output(size_t output, size_t bytes) {
  const OutputBuffer& buffer = bindings_->outputs[output];
  const std::vector<Port>& ports = plan_->program().outputs;
  const Port& port = ports[output];
  if (buffer.data != nullptr && buffer.bytes < bytes) {
    fail("output \"{}\" is {} {}, which needs {} bytes, but its buffer has {}", port.name, name_of(port.type.dtype),
         to_string(eval(port.type.shape, symbols_)), bytes, buffer.bytes);
  }
  bool direct = is_usable(buffer.data, buffer.memory, port.type.dtype);
  for (size_t i = 0; direct && i < inputs_.size(); ++i) {
    direct = !overlap(buffer.data, bytes, inputs_[i], bytes_of(bindings_->inputs[i]));
  }
  for (size_t i = 0; buffer.data != nullptr && i < ports.size(); ++i) {
    const void* other = bindings_->outputs[i].data;
    if (i == output || other == nullptr ||
        !overlap(buffer.data, bytes, other, std::min<size_t>(bindings_->outputs[i].bytes, 1)))
      continue;
    if (element_count(ports[i].type.shape).eval(symbols_) == 0) continue;
    fail("the buffers of outputs \"{}\" and \"{}\" overlap", port.name, ports[i].name);
  }
  placed_[output] = direct ? buffer.data : staging_.reserve(inputs_.size() + output, bytes);
  return placed_[output];
}

void Session::raise_errors() {
  const Suspicions suspicions = watch_.take();
  executors_[running_profile_plan_]->raise_fault();
  judge_.judge(suspicions);
}

void Session::finish() {
  queue_->synchronize();
  watch_.note_idle();
  raise_errors();
  activations_.release_outgrown();
  staging_.release_outgrown();
  watch_.release_outgrown();
}

void Session::start(const Bindings& bindings, bool only_enqueues) {
  if (queue_->capturing()) {
    activations_.pin();
    staging_.pin();
    watch_.pin();
  } else {
    raise_errors();
  }
  activations_.defer_frees(only_enqueues);
  staging_.defer_frees(only_enqueues);
  bind_shapes(bindings);
  watch_.make_room(start_symbols_);
  if (!queue_->capturing() && watch_.must_wait()) finish();
  running_profile_plan_ = profile_plan_;
  bindings_ = &bindings;
  for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = stage_input(i, bindings.inputs[i]);
  has_results_ = false;
}

void Session::execute(const Executor::Observer& observer) {
  symbols_ = start_symbols_;
  if (!queue_->capturing()) watch_.note_start(inputs_);
  try {
    executors_[profile_plan_]->run(inputs_, symbols_, observer);
  } catch (...) {
    if (queue_->capturing()) throw;
    watch_.abandon_run();  // It waits, so the caller may free what earlier layers were reading.
    throw;
  }
}

void Session::deliver() {
  for (const size_t input : inputs_in_place_) placed_[input + placed_.size() - inputs_.size()] = inputs_[input];
  for (size_t i = 0; i < results_.size(); ++i) {
    TensorView& result = results_[i];
    const Shape& shape = plan_->program().outputs[i].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) result.shape[axis] = shape[axis].eval(symbols_);
    const OutputBuffer& buffer = bindings_->outputs[i];
    result.data = buffer.data != nullptr ? buffer.data : placed_[i];
    result.memory = backend_.is_host() ? Memory::host : buffer.data != nullptr ? buffer.memory : Memory::device;
    if (result.data == placed_[i] || bytes_of(result) == 0) continue;
    queue_->copy(result.data, placed_[i], bytes_of(result),
                 result.memory == Memory::host ? Direction::to_host : Direction::on_device);
  }
  has_results_ = true;
}

void Session::run(const Bindings& bindings, std::optional<void*> stream) {
  const QueueScope scope(*queue_, stream);
  const bool only_enqueues = stream && !backend_.is_host();
  start(bindings, only_enqueues);
  execute();
  deliver();
  if (!only_enqueues) finish();
}

void Session::check() { finish(); }

void Session::run_ignoring_overflow(const Bindings& bindings) {
  const QueueScope scope(*queue_);
  finish();
  start(bindings);
  execute();
  deliver();
  watch_.discard();
  finish();
}

std::vector<Tensor> Session::replay(const std::vector<Tensor>& inputs, const Executor::Observer& observer,
                                    const OverflowWatch::Probe& probe) {
  watch_.set_probe(probe ? probe : [](const Checkpoint&, const Launch&) {});
  Bindings bindings{{}, std::vector<OutputBuffer>(results_.size())};
  for (const Tensor& input : inputs) bindings.inputs.push_back(input.view());
  const QueueScope scope(*queue_);
  start(bindings);
  execute(observer ? observer : [](size_t, const Call& call) { call.kernel->launch(call.launch); });
  deliver();
  finish();
  std::vector<Tensor> outputs;
  for (const TensorView& result : results_) outputs.push_back(download(backend_, *queue_, result));
  return outputs;
}

const TensorView& Session::output(size_t output) const {
  if (!has_results_) fail("output \"{}\" has no value: no run has finished", plan_->program().outputs[output].name);
  return results_[output];
}

Tensor Session::allocate_result(DType dtype, Ints shape, Memory memory) {
  if (memory == Memory::host && !backend_.is_host()) return host_results_.allocate(dtype, std::move(shape));
  return allocate_tensor(backend_, dtype, std::move(shape), memory);
}

Tensor Session::copy_output(size_t index, Memory memory) {
  const TensorView& result = output(index);
  const QueueScope scope(*queue_);
  if (backend_.is_host() || (memory == Memory::host && result.memory == Memory::host))
    return download(backend_, *queue_, result);
  Tensor copy = allocate_result(result.dtype, result.shape, memory);
  if (result.memory == Memory::host) queue_->synchronize();
  const Direction from_device = memory == Memory::host ? Direction::to_host : Direction::on_device;
  queue_->copy(copy.data(), result.data, copy.bytes(),
               result.memory == Memory::host ? Direction::to_device : from_device);
  queue_->synchronize();
  return copy;
}

std::vector<double> Session::time(const Bindings& bindings, int runs) {
  run_ignoring_overflow(bindings);
  const QueueScope scope(*queue_);
  start(bindings);
  std::vector<double> times(std::max(runs, 0));
  for (double& time : times) {
    queue_->start_timer();
    execute();
    time = queue_->stop_timer();
  }
  if (runs > 0) deliver();
  watch_.discard();
  return times;
}

std::vector<double> Session::time_layers(const Bindings& bindings, int runs) {
  run_ignoring_overflow(bindings);
  const QueueScope scope(*queue_);
  start(bindings);
  size_t layers = 0;
  for (const auto& block : plan_->profile_plans[profile_plan_].layers) layers += block.size();
  const auto time_launch = [&](const Call& call) {
    queue_->start_timer();
    call.kernel->launch(call.launch);
    return queue_->stop_timer();
  };
  // Timing one GPU launch adds a delay that a run does not have, and `measure` finds the caches hot. So a GPU layer
  // costs what `measure` gives, plus what its first launch takes over a second. Measuring may record the call, which a
  // plugin or a fallback to the host does not allow.
  const bool measures = !backend_.is_host() && plan_->capturable() && !has_plugin(plan_->program().blocks.front());
  std::vector<double> times(layers);
  if (measures) execute([&](size_t layer, const Call& call) { times[layer] += queue_->measure(call); });

  // Each sample comes from a whole run, so a layer finds in the caches only what the layers before it left there.
  std::vector<std::vector<double>> samples(layers, std::vector<double>(std::max(runs, 1)));
  for (int run = 0; run < std::max(runs, 1); ++run) {
    execute([&](size_t layer, const Call& call) {
      samples[layer][run] += time_launch(call);
      if (measures) samples[layer][run] -= time_launch(call);
    });
  }
  for (size_t layer = 0; layer < layers; ++layer) {
    std::ranges::sort(samples[layer]);
    times[layer] += std::max(samples[layer][samples[layer].size() / 2], 0.0);
  }
  deliver();
  watch_.discard();
  return times;
}

}  // namespace camshaft::core
