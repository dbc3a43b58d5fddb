#include "compiler/overflow/checkpoints.h"

#include <algorithm>

namespace camshaft::core {
namespace {

bool writes(const Layer& layer, size_t buffer) {
  return std::find(layer.outputs.begin(), layer.outputs.end(), buffer) != layer.outputs.end();
}

/// Whether the layer gives the buffer's memory to another.
bool evicts(const Program& program, const Layer& layer, size_t buffer) {
  const Buffer& held = program.buffers[buffer];
  return held.kind == Buffer::Kind::temporary &&
         std::any_of(layer.outputs.begin(), layer.outputs.end(), [&](size_t id) {
           return id != buffer && program.buffers[id].kind == held.kind && program.buffers[id].index == held.index;
         });
}

/// Whether the layer writes over what the scan is for, rather than beside it as the parts of a concatenation do.
bool overwrites(const Layer& layer, const Scan& scan, const Buffer& buffer) {
  return writes(layer, scan.buffer) && element_count(scan.operand.shape) == buffer.elements;
}

class Placer {
 public:
  explicit Placer(const Program& program) : program_(program) {}

  void add(const Scan& scan) {
    for (Scan& other : waiting_) {
      const bool is_same = other.buffer == scan.buffer && static_cast<const View&>(other.operand) == scan.operand;
      if (!is_same || other.limit != scan.limit) continue;
      other.suspects |= scan.suspects;
      return;
    }
    waiting_.push_back(scan);
  }

  void before_layer(size_t block, size_t position) {
    const std::span<const Layer> rest = std::span(program_.blocks[block].layers).subspan(position);
    const auto is_due = [&](const Scan& scan) {
      return evicts(program_, rest[0], scan.buffer) || overwrites(rest[0], scan, program_.buffers[scan.buffer]);
    };
    if (std::none_of(waiting_.begin(), waiting_.end(), is_due)) return;
    // A scan also reads the gaps in its operand, so it waits until they are filled.
    const auto is_ready = [&](const Scan& scan) {
      const auto fills = [&](const Layer& layer) { return writes(layer, scan.buffer); };
      return is_due(scan) || element_count(scan.operand.shape) == program_.buffers[scan.buffer].elements ||
             std::none_of(rest.begin(), rest.end(), fills);
    };
    emit(block, position, std::stable_partition(waiting_.begin(), waiting_.end(), is_ready));
  }

  void end_block(size_t block) { emit(block, program_.blocks[block].layers.size(), waiting_.end()); }

  std::vector<Checkpoint> checkpoints;

 private:
  void emit(size_t block, size_t position, std::vector<Scan>::iterator end) {
    for (auto first = waiting_.begin(); first != end;) {
      const auto last = first + std::min<ptrdiff_t>(end - first, Checkpoint::kMostScans);
      checkpoints.push_back({block, position, {first, last}});
      first = last;
    }
    waiting_.erase(waiting_.begin(), end);
  }

  const Program& program_;
  std::vector<Scan> waiting_;
};

}  // namespace

std::vector<Checkpoint> place_checkpoints(const Program& program, const std::vector<Scan>& scans) {
  Placer placer(program);
  auto next = scans.begin();
  size_t layer = 0;
  for (size_t block = 0; block < program.blocks.size(); ++block) {
    for (size_t position = 0; position < program.blocks[block].layers.size(); ++position, ++layer) {
      for (; next != scans.end() && next->reader == layer; ++next) placer.add(*next);
      placer.before_layer(block, position);
    }
    for (; next != scans.end() && block + 1 == program.blocks.size(); ++next) placer.add(*next);
    placer.end_block(block);
  }
  return std::move(placer.checkpoints);
}

}  // namespace camshaft::core
