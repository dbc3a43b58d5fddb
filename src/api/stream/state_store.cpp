#include "api/stream/state_store.h"

#include <algorithm>

#include "api/describe.h"
#include "api/state.h"
#include "base/error.h"
#include "base/memory.h"
#include "runtime/input_check.h"

namespace camshaft {
namespace core {

std::vector<Port> given_inputs(const Program& program, const StateLayout& layout) {
  std::vector<Port> ports = program.inputs;
  ports.resize(ports.size() - layout.count());
  for (const auto& [name, axis] : layout.padded_inputs)
    ports[find_port(ports, name, "input")].type.shape[axis] = Dim(Symbol{0, "length"});
  return ports;
}

std::vector<StateInfo> describe_state(const Program& program, const StateLayout& layout) {
  const size_t count = layout.count();
  std::vector<StateInfo> infos;
  for (size_t i = 0; i < count - (layout.grows() ? 1 : 0); ++i) {
    const Port& input = std::span(program.inputs).last(count)[i];
    const Port& output = std::span(program.outputs).last(count)[i];
    infos.push_back({describe(input.name, input.type), output.name, layout.growing_axes[i]});
  }
  return infos;
}

}  // namespace core

namespace {

using core::fail;
using core::Ints;
using Direction = core::Queue::Direction;

size_t bytes_of(const TensorView& tensor) { return core::product(tensor.shape) * size_of(tensor.dtype); }

size_t room_for(const TensorView& tensor) {
  return core::round_up(std::max<int64_t>(static_cast<int64_t>(bytes_of(tensor)), 1), core::Arena::kGrain);
}

/// The front of `tensor` along one axis, or that and then zeros.
Tensor resized(const Tensor& tensor, int64_t axis, int64_t size) {
  Ints shape = tensor.shape();
  Ints shared = shape;
  shape[axis] = size;
  shared[axis] = std::min(shared[axis], size);
  Tensor result(tensor.dtype(), shape);
  core::copy_strided(shared, size_of(tensor.dtype()), tensor.data(), core::dense_strides(tensor.shape()), result.data(),
                     core::dense_strides(shape));
  return result;
}

/// Learns symbols from a tensor that the state holds, and throws where it has other sizes than the inputs.
void learn_sizes(const core::Port& port, const Ints& shape, Ints& symbols) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const core::Symbol* symbol = port.type.shape[axis].symbol();
    if (symbol == nullptr) continue;
    int64_t& size = symbols[symbol->id];
    if (size >= 0 && size != shape[axis]) {
      fail("the size \"{}\" is {} in this run, but {} in the state's \"{}\". Reset the state, or use another",
           symbol->name, size, shape[axis], port.name);
    }
    size = shape[axis];
  }
}

}  // namespace

State::Impl::Turn::Turn(Impl& state) : state_(state) {
  if (state.busy_.exchange(true, std::memory_order_acquire))
    fail("this state is in use by another thread. Give each stream its own");
}

State::Impl::Impl(std::shared_ptr<const core::Compiled> engine)
    : engine_(std::move(engine)), backend_(*engine_->backends.device), layout_(engine_->file.model.state) {
  if (layout_.count() == 0) fail("this engine has no state. Build it with the outputs that feed its inputs as state");
  const core::Program& program = engine_->plan->program();
  ports_ = std::span(program.inputs).last(layout_.count());
  is_in_place_.resize(ports_.size());
  for (const core::Buffer& buffer : program.buffers) {
    if (buffer.is_state) is_in_place_[buffer.index + ports_.size() - program.inputs.size()] = true;
  }
}

core::Queue& State::Impl::queue() {
  if (!queue_) queue_ = backend_.queue();
  return *queue_;
}

size_t State::Impl::find(std::string_view name) const {
  const auto shown = ports_.first(engine_->state_tensors.size());
  return core::find_port({shown.begin(), shown.end()}, name, "state tensor");
}

void State::Impl::zero(size_t first, size_t last) {
  constexpr size_t kSeedBytes = 1 << 16;
  static const std::vector<char> zeros(kSeedBytes);
  char* data = static_cast<char*>(memory_.get()) + first;
  const size_t bytes = last - first;
  const core::QueueScope scope(queue());
  queue().copy(data, zeros.data(), std::min(bytes, kSeedBytes), Direction::to_device);
  for (size_t done = kSeedBytes; done < bytes; done *= 2)
    queue().copy(data + done, data, std::min(done, bytes - done), Direction::on_device);
  queue().synchronize();
}

void State::Impl::lay_out(core::Symbols symbols) {
  std::vector<TensorView> tensors;
  size_t in_place_bytes = 0;
  size_t copied_bytes = 0;
  for (size_t i = 0; i < ports_.size(); ++i) {
    tensors.push_back({ports_[i].type.dtype, eval(ports_[i].type.shape, symbols), nullptr, Memory::device});
    (is_in_place_[i] ? in_place_bytes : copied_bytes) += room_for(tensors.back());
  }
  const size_t bytes = in_place_bytes + 2 * copied_bytes;
  const bool is_fresh = bytes > allocated_bytes_;
  if (is_fresh) {
    memory_ = backend_.is_host() ? core::allocate_sparse(bytes) : backend_.allocate(bytes);
    allocated_bytes_ = bytes;
  }
  char* in_place = static_cast<char*>(memory_.get());
  char* copied = in_place + in_place_bytes;
  for (size_t i = 0; i < tensors.size(); ++i) {
    char*& next = is_in_place_[i] ? in_place : copied;
    tensors[i].data = next;
    next += room_for(tensors[i]);
  }
  tensors_ = std::move(tensors);
  in_place_bytes_ = in_place_bytes;
  copied_bytes_ = copied_bytes;
  if (!is_fresh || !backend_.is_host()) zero(keeps_caches_ && !is_fresh ? in_place_bytes : 0, bytes);
}

void State::Impl::fit(Ints& symbols) {
  for (size_t i = 0; has_begun_ && i < ports_.size(); ++i) learn_sizes(ports_[i], tensors_[i].shape, symbols);
  for (const auto& [pair, tensor] : waiting_) learn_sizes(ports_[pair], tensor.shape(), symbols);
  bool has_shapes = !tensors_.empty();
  for (size_t i = 0; i < ports_.size(); ++i) {
    const core::Shape& shape = ports_[i].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = shape[axis].eval(symbols);
      if (size < 0) {
        fail(
            "no input gives the size of the state's \"{}\" on axis {}. Fix it in the build's shapes, or set that "
            "tensor",
            ports_[i].name, axis);
      }
      has_shapes = has_shapes && tensors_[i].shape[axis] == size;
    }
  }
  if (!has_shapes) lay_out(symbols);
  for (const auto& [pair, tensor] : waiting_) upload(pair, tensor);
  waiting_.clear();
}

core::OutputBuffer State::Impl::next(size_t pair) const {
  if (is_in_place_[pair]) return {};
  return {static_cast<char*>(tensors_[pair].data) + copied_bytes_, bytes_of(tensors_[pair]), Memory::device};
}

void State::Impl::commit(core::Queue& queue, int64_t added) {
  char* copied = static_cast<char*>(memory_.get()) + in_place_bytes_;
  queue.copy(copied, copied + copied_bytes_, copied_bytes_, Direction::on_device);
  length_ += added;
  has_begun_ = true;
}

void State::Impl::reset(bool keeps_caches) {
  keeps_caches_ = keeps_caches;
  waiting_.clear();
  has_begun_ = false;
  length_ = 0;
  if (tensors_.empty()) return;
  if (backend_.is_host() && !keeps_caches) {
    // New pages cost nothing until they are written.
    tensors_.clear();
    allocated_bytes_ = 0;
    memory_.reset();
  } else {
    zero(keeps_caches ? in_place_bytes_ : 0, in_place_bytes_ + copied_bytes_);
  }
}

int64_t State::Impl::length() {
  if (!layout_.grows() || tensors_.empty() || !waiting_.empty()) return length_;
  // Replays of a graph that the caller captured have gone uncounted.
  const core::QueueScope scope(queue());
  length_ = core::to_ints(core::download(backend_, queue(), tensors_.back()))[0];
  return length_;
}

Tensor State::Impl::get(std::string_view name) {
  const size_t pair = find(name);
  Tensor whole;
  if (waiting_.contains(pair)) {
    whole = Tensor::copy_of(waiting_.at(pair).view());
  } else if (!tensors_.empty()) {
    const core::QueueScope scope(queue());
    whole = core::download(backend_, queue(), tensors_[pair]);
  } else {
    const core::Type& type = ports_[pair].type;
    whole = Tensor(type.dtype, eval(type.shape, Ints(engine_->plan->program().symbol_count)));
  }
  const int64_t axis = layout_.growing_axes[pair];
  return axis < 0 ? whole : resized(whole, axis, std::min(length(), layout_.capacity));
}

void State::Impl::upload(size_t pair, const Tensor& tensor) {
  const core::QueueScope scope(queue());
  queue().copy(tensors_[pair].data, tensor.data(), tensor.bytes(), Direction::to_device);
  queue().synchronize();
  has_begun_ = true;
}

void State::Impl::set(std::string_view name, const TensorView& tensor) {
  const size_t pair = find(name);
  const int64_t axis = layout_.growing_axes[pair];
  core::Port port = ports_[pair];
  const DType dtype = port.type.dtype;
  if (has_begun_) port.type.shape = core::shape_of(tensors_[pair].shape);
  if (axis >= 0) port.type.shape[axis] = core::Dim(core::Symbol{0, "length"});
  if (core::is_float(dtype) && core::is_float(tensor.dtype)) port.type.dtype = tensor.dtype;
  core::check_input(port, tensor);
  if (axis >= 0 && tensor.shape[axis] > layout_.capacity)
    fail("\"{}\" is given {} positions, but holds at most {}", name, tensor.shape[axis], layout_.capacity);

  const core::QueueScope scope(queue());
  const auto store = [&](size_t index, const Tensor& value) {
    if (has_begun_) return upload(index, value);
    waiting_[index] = value;
  };
  const Tensor given = core::convert(core::download(backend_, queue(), tensor), dtype);
  store(pair, axis < 0 ? given : resized(given, axis, layout_.capacity));
  if (axis < 0) return;
  length_ = tensor.shape[axis];
  store(ports_.size() - 1, core::tensor_of_ints(DType::i32, {1}, Ints{length_}));
}

void State::reset() const {
  const Impl::Turn turn(*impl_);
  impl_->reset();
}

int64_t State::length() const {
  const Impl::Turn turn(*impl_);
  return impl_->length();
}

Tensor State::get(std::string_view name) const {
  const Impl::Turn turn(*impl_);
  return impl_->get(name);
}

void State::set(std::string_view name, const TensorView& tensor) const {
  const Impl::Turn turn(*impl_);
  impl_->set(name, tensor);
}

}  // namespace camshaft
