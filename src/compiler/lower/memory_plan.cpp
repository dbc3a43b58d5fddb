#include "compiler/lower/memory_plan.h"

#include <algorithm>
#include <map>

#include "runtime/ancestry.h"

namespace camshaft::core {
namespace {

/// From a buffer's first use to its last, counting layers and the ends of blocks.
struct Lifetime {
  size_t first = SIZE_MAX, last = 0;

  bool is_used() const { return first <= last; }
};

std::vector<Lifetime> lifetimes(const Program& program) {
  std::vector<Lifetime> lives(program.buffers.size());
  std::vector<size_t> block_starts;
  size_t position = 0;
  const auto touch = [&](size_t id) { lives[id] = {std::min(lives[id].first, position), position}; };
  for (const Block& block : program.blocks) {
    block_starts.push_back(position);
    for (const Layer& layer : block.layers) {
      std::for_each(layer.inputs.begin(), layer.inputs.end(), touch);
      std::for_each(layer.outputs.begin(), layer.outputs.end(), touch);
      ++position;
    }
    if (block.read) touch(block.read->buffer);
    if (block.falls_through != 1 && block.jump < block_starts.size()) {
      // What a loop uses from before it must last through every trip.
      const size_t head = block_starts[block.jump];
      for (Lifetime& life : lives) {
        if (life.first < head && life.last >= head) life.last = position;
      }
    }
    ++position;
  }
  for (size_t id = 0; id < lives.size(); ++id) {
    if (program.buffers[id].accumulates && lives[id].is_used()) lives[id] = {0, position};
  }
  return lives;
}

double bytes_of(const Buffer& buffer, Symbols tuning) {
  return static_cast<double>(buffer.elements.eval(tuning)) * static_cast<double>(size_of(buffer.dtype));
}

/// Which buffers could follow each other in a slot without making one branch of a one-block program wait for another.
class Branches {
 public:
  Branches(const Program& program, Symbols tuning)
      : program_(program),
        tuning_(tuning),
        ancestry_(program.blocks[0].layers.size()),
        writers_(program.buffers.size()),
        readers_(program.buffers.size()) {
    const std::vector<Layer>& layers = program.blocks[0].layers;
    for (size_t i = 0; i < layers.size(); ++i) {
      for (const size_t id : layers[i].inputs) {
        for (const size_t writer : writers_[id]) ancestry_.add(i, writer);
        readers_[id].push_back(i);
      }
      for (const size_t id : layers[i].outputs) writers_[id].push_back(i);
    }
  }

  bool may_follow(size_t later, size_t earlier) const {
    // Layers with larger tensors fill the GPU by themselves, and memory matters more there.
    constexpr double kMostBytes = 8 << 20;
    const auto is_large = [&](size_t id) { return bytes_of(program_.buffers[id], tuning_) > kMostBytes; };
    if (is_large(later) && is_large(earlier)) return true;
    return std::ranges::all_of(writers_[later], [&](size_t writer) {
      return std::ranges::all_of(readers_[earlier], [&](size_t reader) { return ancestry_.follows(writer, reader); });
    });
  }

 private:
  const Program& program_;
  Symbols tuning_;
  Ancestry ancestry_;
  /// By buffer: the layers that write it, and those that read it.
  std::vector<std::vector<size_t>> writers_, readers_;
};

/// A slot's buffers, by the first position of each.
using Slot = std::map<size_t, size_t>;

bool has_room(const Slot& slot, size_t id, std::span<const Lifetime> lives, const std::optional<Branches>& branches) {
  const auto after = slot.upper_bound(lives[id].last);
  if (after != slot.begin()) {
    const size_t before = std::prev(after)->second;
    if (lives[before].last >= lives[id].first || (branches && !branches->may_follow(id, before))) return false;
  }
  return after == slot.end() || !branches || branches->may_follow(after->second, id);
}

}  // namespace

void plan_memory(Program& program, Symbols tuning, bool has_branches) {
  const std::vector<Lifetime> lives = lifetimes(program);
  std::optional<Branches> branches;
  if (has_branches && program.blocks.size() == 1 && program.blocks[0].layers.size() <= Ancestry::kMostSteps)
    branches.emplace(program, tuning);
  std::vector<std::pair<double, size_t>> largest_first;
  for (size_t id = 0; id < lives.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.kind != Buffer::Kind::temporary || !lives[id].is_used()) continue;
    largest_first.emplace_back(-bytes_of(buffer, tuning), id);
  }
  std::sort(largest_first.begin(), largest_first.end());

  constexpr size_t kMostProbes = 256;  // Keeps very wide graphs linear.
  std::vector<Slot> slots;
  for (const auto& [size, id] : largest_first) {
    size_t index = 0;
    while (index < slots.size() && !has_room(slots[index], id, lives, branches)) {
      index = index + 1 == kMostProbes ? std::max(kMostProbes, slots.size() - kMostProbes) : index + 1;
    }
    if (index == slots.size()) slots.emplace_back();
    slots[index][lives[id].first] = id;
    program.buffers[id].index = index;
  }
  program.slot_count = slots.size();
}

void plan_memory_on(const Backend& device, ProfilePlan& profile_plan) {
  plan_memory(profile_plan.program, profile_plan.tuning, /*has_branches=*/!device.is_host());
}

}  // namespace camshaft::core
