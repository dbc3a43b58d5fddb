#include "compiler/lower/memory_plan.h"

#include <algorithm>
#include <map>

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

/// The lifetimes of a slot's buffers: the last position of each, by its first.
using Slot = std::map<size_t, size_t>;

bool has_room(const Slot& slot, const Lifetime& life) {
  const auto after = slot.upper_bound(life.last);
  return after == slot.begin() || std::prev(after)->second < life.first;
}

}  // namespace

void plan_memory(Program& program, Symbols tuning) {
  const std::vector<Lifetime> lives = lifetimes(program);
  std::vector<std::pair<double, size_t>> largest_first;
  for (size_t id = 0; id < lives.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.kind != Buffer::Kind::temporary || !lives[id].is_used()) continue;
    largest_first.emplace_back(
        -static_cast<double>(buffer.elements.eval(tuning)) * static_cast<double>(size_of(buffer.dtype)), id);
  }
  std::sort(largest_first.begin(), largest_first.end());

  constexpr size_t kMostProbes = 256;  // Keeps very wide graphs linear.
  std::vector<Slot> slots;
  for (const auto& [size, id] : largest_first) {
    size_t index = 0;
    while (index < slots.size() && !has_room(slots[index], lives[id])) {
      index = index + 1 == kMostProbes ? std::max(kMostProbes, slots.size() - kMostProbes) : index + 1;
    }
    if (index == slots.size()) slots.emplace_back();
    slots[index][lives[id].first] = lives[id].last;
    program.buffers[id].index = index;
  }
  program.slot_count = slots.size();
}

}  // namespace camshaft::core
