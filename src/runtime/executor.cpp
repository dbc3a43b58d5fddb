#include "runtime/executor.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "camshaft/interrupt.h"
#include "ops/movement.h"
#include "runtime/padded_rows.h"
#include "runtime/plugins.h"

namespace camshaft::core {
namespace {

constexpr size_t kMostReplays = 64;
/// The `Launch::layer` of a checkpoint.
constexpr int64_t kNoLayer = 0;

bool same(const Ints& a, std::span<const int64_t> b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

/// Whether `next` does nothing but read the size that follows the one that `block` reads, in one list.
bool reads_on(const Program& program, const Block& block, const Block& next) {
  if (!next.read || !next.layers.empty() || next.read->buffer != block.read->buffer) return false;
  if (block.falls_through != 1 || !block.assignments.empty()) return false;
  if (program.buffers[next.read->buffer].dtype != DType::i64) return false;
  const Dim& offset = block.read->offset;
  return offset.is_static() && next.read->offset == offset.value() + 1;
}

int64_t in_range(const Block::Read& read, int64_t value) {
  if (value < read.symbol.min || value > read.symbol.max) {
    fail("node \"{}\": the value {} is outside the range [{}, {}]", read.node, value, read.symbol.min, read.symbol.max);
  }
  return value;
}

}  // namespace

Executor::Executor(const Plan& plan, const ProfilePlan& profile_plan, Queue& queue, Arena& activations,
                   OutputPlacer place_output, const OverflowWatch* watch)
    : profile_plan_(profile_plan),
      program_(profile_plan.program),
      queue_(queue),
      activations_(activations),
      place_output_(std::move(place_output)),
      watch_(watch),
      profile_(static_cast<size_t>(&profile_plan - plan.profile_plans.data())),
      blocks_(program_.blocks.size()),
      ports_(program_.inputs.size() + program_.outputs.size()) {
  for (size_t b = 0; b < blocks_.size(); ++b) {
    const Block& block = program_.blocks[b];
    BlockState& state = blocks_[b];
    state.first_layer = layers_.size();
    state.recordable = !plan.backend->is_host() && !block.in_loop && !has_plugin(block) &&
                       plan.stays_on_device(profile_plan.layers[b]);
    for (const Layer& layer : block.layers) {
      layers_.push_back(&layer);
      std::copy_if(layer.outputs.begin(), layer.outputs.end(), std::back_inserter(state.outputs),
                   [&](size_t id) { return program_.buffers[id].kind == Buffer::Kind::output; });
    }
  }
  reset_calls();
}

void Executor::reset_calls() {
  if (watch_ != nullptr) load_checkpoints();
  for (size_t b = 0; b < blocks_.size(); ++b) {
    BlockState& state = blocks_[b];
    const std::vector<Layer>& layers = program_.blocks[b].layers;
    size_t operands = 0;
    for (const ReadyCheckpoint& checkpoint : state.checkpoints) operands += checkpoint.buffers.size();
    for (const Layer& layer : layers) operands += layer.inputs.size() + layer.outputs.size();
    state.pointers.resize(operands);
    state.calls.reserve(layers.size() + state.checkpoints.size());
    state.port_uses.reserve(operands);
    state.generation = 0;
    for (Replay& replay : state.replays) replay.recording = nullptr;
  }
}

void Executor::load_checkpoints() {
  std::vector<size_t> inputs(program_.inputs.size());
  for (size_t id = 0; id < program_.buffers.size(); ++id) {
    if (program_.buffers[id].kind == Buffer::Kind::input) inputs[program_.buffers[id].index] = id;
  }
  for (BlockState& state : blocks_) state.checkpoints.clear();
  const std::vector<Checkpoint>& checkpoints = watch_->checkpoints(profile_);
  if (const std::optional<size_t> padding = PaddedRows(program_).count()) inputs.push_back(*padding);
  for (size_t i = 0; i < checkpoints.size(); ++i) {
    ReadyCheckpoint ready{checkpoints[i].position, &watch_->kernel(profile_, i), {}};
    for (const Scan& scan : checkpoints[i].scans) ready.buffers.push_back(scan.buffer);
    ready.buffers.insert(ready.buffers.end(), inputs.begin(), inputs.end());
    blocks_[checkpoints[i].block].checkpoints.push_back(std::move(ready));
  }
  watch_generation_ = watch_->generation();
}

void Executor::run(std::span<void* const> inputs, std::span<int64_t> symbols, const Observer& observer) {
  std::copy(inputs.begin(), inputs.end(), ports_.begin());
  symbols_ = symbols;
  if (watch_ != nullptr && watch_->generation() != watch_generation_) reset_calls();
  for (size_t index = 0; index < blocks_.size(); index = leave(index)) run_block(index, observer);
}

void Executor::run_block(size_t index, const Observer& observer) {
  InterruptScope::poll();
  BlockState& state = blocks_[index];
  const bool replays = state.recordable && !observer && !queue_.capturing();
  Replay* replay = replays ? find_replay(index) : nullptr;
  if (replay == nullptr) check_guards(program_.blocks[index].guards, symbols_);
  for (const size_t id : state.outputs) {
    const Buffer& buffer = program_.buffers[id];
    ports_[program_.inputs.size() + buffer.index] = place_output_(buffer.index, buffer.bytes(symbols_));
  }
  if (replay != nullptr && replay->recording) {
    if (replay->ports != ports_) repoint(index, *replay);
    return replay->recording->replay();
  }

  prepare(index);
  if (state.calls.empty()) return;
  if (replays) {
    // Recording costs more than a run, so it waits for a second sight where shapes may never repeat.
    const bool worthwhile = replay != nullptr || (index == 0 && state.replays.size() < kMostReplays);
    if (replay == nullptr) {
      const auto older = [](const Replay& a, const Replay& b) { return a.last_used < b.last_used; };
      replay = state.replays.size() < kMostReplays
                   ? &state.replays.emplace_back()
                   : &*std::min_element(state.replays.begin(), state.replays.end(), older);
    }
    replay->recording = nullptr;
    replay->symbols = state.symbols;
    replay->ports = ports_;
    replay->generation = state.generation;
    replay->last_used = ++clock_;
    if (worthwhile) replay->recording = queue_.record(state.calls);
    if (replay->recording) return replay->recording->replay();
  }
  for (const Call& call : state.calls) {
    if (call.launch.layer == kNoLayer) {
      call.kernel->launch(call.launch);
    } else if (observer) {
      observer(call.launch.layer - 1, call);
    } else {
      launch(call);
    }
  }
}

Executor::Replay* Executor::find_replay(size_t index) {
  for (Replay& replay : blocks_[index].replays) {
    if (!same(replay.symbols, symbols_)) continue;
    if (replay.generation != activations_.generation()) replay.recording = nullptr;
    replay.last_used = ++clock_;
    return &replay;
  }
  return nullptr;
}

void Executor::repoint(size_t index, Replay& replay) {
  prepare(index);
  // A recording that is half updated must not be replayed, should an update fail.
  std::unique_ptr<Recording> recording = std::move(replay.recording);
  const BlockState& state = blocks_[index];
  size_t updated = SIZE_MAX;
  for (const PortUse& use : state.port_uses) {
    if (use.call == updated || replay.ports[use.port] == ports_[use.port]) continue;
    updated = use.call;
    recording->update(use.call, state.calls[use.call]);
  }
  replay.ports = ports_;
  replay.recording = std::move(recording);
}

void Executor::reserve(size_t index) {
  const std::vector<Layer>& layers = program_.blocks[index].layers;
  const size_t workspace = program_.slot_count;
  needed_.assign(workspace + 1, 0);
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const size_t id : layers[i].outputs) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Buffer::Kind::temporary) continue;
      needed_[buffer.index] = std::max({needed_[buffer.index], buffer.bytes(symbols_), size_t{1}});
    }
    if (layers[i].is_empty(symbols_)) continue;
    const Kernel& kernel = profile_plan_.layers[index][i].kernel_for(layers[i], symbols_);
    needed_[workspace] = std::max(needed_[workspace], kernel.workspace_bytes(symbols_));
  }
  for (size_t slot = 0; slot <= workspace; ++slot) {
    // After the first block, a slot may hold a live tensor.
    if (needed_[slot] > 0) activations_.reserve(slot, needed_[slot], index > 0 && slot != workspace);
  }
}

void Executor::prepare(size_t index) {
  BlockState& state = blocks_[index];
  const bool sized = state.generation == activations_.generation() && same(state.symbols, symbols_);
  if (sized) {
    for (const PortUse& use : state.port_uses) state.pointers[use.pointer] = ports_[use.port];
    return;
  }
  state.generation = 0;
  reserve(index);
  state.calls.clear();
  state.port_uses.clear();
  size_t next = 0;
  const auto point_at = [&](size_t id) {
    if (const std::optional<size_t> port = port_of(id)) state.port_uses.push_back({state.calls.size(), next, *port});
    state.pointers[next++] = address(id);
  };
  auto checkpoint = state.checkpoints.begin();
  const auto add_checkpoints_at = [&](size_t position) {
    for (; checkpoint != state.checkpoints.end() && checkpoint->position == position; ++checkpoint) {
      const std::span<void*> buffers(state.pointers.data() + next, checkpoint->buffers.size());
      for (const size_t id : checkpoint->buffers) point_at(id);
      state.calls.push_back({checkpoint->kernel, {buffers, {}, symbols_, nullptr, &queue_, nullptr, kNoLayer}});
    }
  };
  const std::vector<Layer>& layers = program_.blocks[index].layers;
  for (size_t i = 0; i < layers.size(); ++i) {
    add_checkpoints_at(i);
    const Layer& layer = layers[i];
    if (layer.is_empty(symbols_)) continue;
    const Kernel& kernel = profile_plan_.layers[index][i].kernel_for(layer, symbols_);
    const std::span<void*> inputs(state.pointers.data() + next, layer.inputs.size());
    const std::span<void*> outputs(inputs.data() + inputs.size(), layer.outputs.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (kernel.packs(k)) {
        state.pointers[next++] = nullptr;
      } else {
        point_at(layer.inputs[k]);
      }
    }
    for (const size_t id : layer.outputs) point_at(id);
    state.calls.push_back({&kernel,
                           {inputs, outputs, symbols_, activations_.address(program_.slot_count), &queue_,
                            queue_.fault(), static_cast<int64_t>(state.first_layer + i + 1)}});
  }
  add_checkpoints_at(layers.size());
  state.symbols.assign(symbols_.begin(), symbols_.end());
  state.generation = activations_.generation();
}

void Executor::launch(const Call& call) const {
  InterruptScope::poll();
  try {
    call.kernel->launch(call.launch);
  } catch (const Error& error) {
    fail("node \"{}\": {}", layers_[call.launch.layer - 1]->name(), error.what());
  }
}

size_t Executor::leave(size_t index) {
  const std::vector<Block>& blocks = program_.blocks;
  if (const std::optional<Block::Read>& first = blocks[index].read) {
    symbols_[first->symbol.id] = read(*first);
    // The rest of a list of sizes comes in one copy, since each costs a wait for the device.
    size_t last = index;
    while (last + 1 < blocks.size() && blocks_[last + 1].checkpoints.empty() &&
           reads_on(program_, blocks[last], blocks[last + 1])) {
      ++last;
    }
    if (last > index) {
      assigned_.resize(last - index);
      const int64_t* rest = static_cast<const int64_t*>(address(first->buffer)) + first->offset.value() + 1;
      queue_.copy(assigned_.data(), rest, assigned_.size() * sizeof(int64_t), Queue::Direction::to_host);
      queue_.synchronize();
      for (const int64_t value : assigned_) {
        const Block& next = blocks[++index];
        check_guards(next.guards, symbols_);
        symbols_[next.read->symbol.id] = in_range(*next.read, value);
      }
    }
  }
  const Block& block = blocks[index];
  assigned_.clear();
  for (const auto& [symbol, value] : block.assignments) assigned_.push_back(value.eval(symbols_));
  for (size_t i = 0; i < assigned_.size(); ++i) symbols_[block.assignments[i].first] = assigned_[i];
  return block.falls_through.eval(symbols_) != 0 ? index + 1 : block.jump;
}

int64_t Executor::read(const Block::Read& read) {
  if (queue_.capturing()) {
    fail("node \"{}\" makes the host read a value mid-run, so this engine cannot be captured", read.node);
  }
  const size_t width = size_of(program_.buffers[read.buffer].dtype);
  int64_t value = 0;  // Little-endian, so a bool fits its first byte.
  queue_.copy(&value, static_cast<char*>(address(read.buffer)) + read.offset.eval(symbols_) * width, width,
              Queue::Direction::to_host);
  queue_.synchronize();
  raise_fault();
  if (width == 1) return value != 0 ? 1 : 0;
  return in_range(read, value);
}

void Executor::raise_fault() {
  Fault& fault = *queue_.fault();
  const int64_t layer = std::atomic_ref(fault.layer).load(std::memory_order_acquire);
  if (layer == 0) return;
  queue_.synchronize();  // Other threads of the kernel may still be reporting.
  const Fault seen = std::exchange(fault, {});
  const bool is_known = seen.layer > 0 && seen.layer <= std::ssize(layers_);
  fail("node \"{}\": {}", is_known ? layers_[seen.layer - 1]->name() : "",
       ops::index_fault_text(seen.index, seen.size));
}

std::optional<size_t> Executor::port_of(size_t id) const {
  const Buffer& buffer = program_.buffers[id];
  if (buffer.kind == Buffer::Kind::input) return buffer.index;
  return buffer.kind == Buffer::Kind::output ? std::optional(program_.inputs.size() + buffer.index) : std::nullopt;
}

void* Executor::address(size_t id) const {
  if (const std::optional<size_t> port = port_of(id)) return ports_[*port];
  const Buffer& buffer = program_.buffers[id];
  return buffer.kind == Buffer::Kind::constant ? profile_plan_.constants[id].get() : activations_.address(buffer.index);
}

}  // namespace camshaft::core
