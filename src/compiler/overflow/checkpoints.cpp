#include "compiler/overflow/checkpoints.h"

#include <algorithm>
#include <numeric>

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

/// Whether the scan reads a slice with gaps, as of merged projections, from a buffer that one layer fills. It would
/// read the gaps anyway, so one scan of the whole serves all such slices.
bool is_slice_of_one_result(const Program& program, const Scan& scan) {
  const Buffer& buffer = program.buffers[scan.buffer];
  if (scan.operand.is_dense() || buffer.kind != Buffer::Kind::temporary || program.blocks.size() != 1) return false;
  const std::vector<Layer>& layers = program.blocks[0].layers;
  return std::ranges::count_if(layers, [&](const Layer& layer) { return writes(layer, scan.buffer); }) == 1;
}

Operand whole(const Buffer& buffer) { return {View::dense({buffer.elements}), buffer.dtype}; }

size_t temporary_bytes(const Program& program, Symbols symbols) {
  std::vector<size_t> slots(program.slot_count);
  for (const Layer& layer : program.blocks[0].layers) {
    for (const size_t id : layer.outputs) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.kind != Buffer::Kind::temporary) continue;
      slots[buffer.index] = std::max(slots[buffer.index], buffer.bytes(symbols));
    }
  }
  return std::accumulate(slots.begin(), slots.end(), size_t{0});
}

class Placer {
 public:
  explicit Placer(const Program& program) : program_(program) {}

  void add(Scan scan) {
    if (is_slice_of_one_result(program_, scan)) scan.operand = whole(program_.buffers[scan.buffer]);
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
  std::vector<Checkpoint>& checkpoints = placer.checkpoints;
  // A device tells where a run ends by its last checkpoint, and only the last block is sure to run once.
  const size_t last_block = program.blocks.size() - 1;
  if (!checkpoints.empty() && checkpoints.back().block != last_block) {
    checkpoints.push_back({last_block, program.blocks.back().layers.size()});
  }
  return std::move(checkpoints);
}

void keep_small_tensors(Program& program, const std::vector<Scan>& scans, Symbols tuning) {
  if (program.blocks.size() != 1) return;  // Each block ends with a checkpoint anyway.
  // Beyond this, the launches that it would save cost little beside the scans themselves.
  constexpr size_t kMostBytes = 8 << 20;
  // A decoder's step has next to no activations, and each checkpoint keeps a kernel from loading its weights early.
  constexpr size_t kWeightsPerByte = 128;
  size_t weight_bytes = 0;
  for (const Buffer& buffer : program.buffers)
    weight_bytes += buffer.kind == Buffer::Kind::constant ? buffer.constant.bytes() : 0;
  size_t room = std::min(kMostBytes, std::max(temporary_bytes(program, tuning), weight_bytes / kWeightsPerByte));
  for (const Scan& scan : scans) {
    Buffer& buffer = program.buffers[scan.buffer];
    if (!scan.reader || buffer.bytes(tuning) > room) continue;
    const std::span<const Layer> later = std::span(program.blocks[0].layers).subspan(*scan.reader);
    if (std::ranges::none_of(later, [&](const Layer& layer) { return evicts(program, layer, scan.buffer); })) continue;
    room -= buffer.bytes(tuning);
    buffer.index = program.slot_count++;
  }
}

}  // namespace camshaft::core
