#include "runtime/plan.h"

#include <algorithm>
#include <numeric>

#include "base/numeric.h"
#include "runtime/arena.h"

namespace camshaft::core {

double BucketTactic::measure(const Layer& layer, Symbols symbols) const {
  double results = 1;
  for (const Dim& size : layer.problem.outputs[0].shape) results *= static_cast<double>(size.eval(symbols));
  return step < kFirstDeepStep ? results : layer.problem.flops(symbols) / std::max(results * results, 1.);
}

const Kernel& ReadyLayer::kernel_for(const Layer& layer, Symbols symbols) const {
  const Kernel* chosen = kernel.get();
  for (const BucketTactic& other : bucket_tactics) {
    const double size = other.measure(layer, symbols);
    if (other.step < 0 ? size < other.threshold : size > other.threshold) chosen = other.kernel.get();
  }
  return *chosen;
}

size_t ProfilePlan::activation_bytes() const {
  std::vector<size_t> slots(program.slot_count + 1);  // The last is the workspace.
  for (size_t b = 0; b < layers.size(); ++b) {
    for (size_t i = 0; i < layers[b].size(); ++i) {
      const Layer& layer = program.blocks[b].layers[i];
      const auto is_sized = [&](size_t id) { return program.buffers[id].elements.eval(tuning) > 0; };
      if (!std::all_of(layer.outputs.begin(), layer.outputs.end(), is_sized)) continue;
      slots.back() = std::max(slots.back(), layers[b][i].kernel->workspace_bytes(tuning));
      for (const size_t id : layer.outputs) {
        const Buffer& buffer = program.buffers[id];
        if (buffer.kind == Buffer::Kind::temporary)
          slots[buffer.index] = std::max(slots[buffer.index], buffer.bytes(tuning));
      }
    }
  }
  for (size_t& bytes : slots) bytes = round_up(static_cast<int64_t>(bytes), Arena::kGrain);
  return std::accumulate(slots.begin(), slots.end(), size_t{0});
}

bool Plan::stays_on_device(const std::vector<ReadyLayer>& block) const {
  return backend->is_host() ||
         std::none_of(block.begin(), block.end(), [](const ReadyLayer& layer) { return layer.fallback; });
}

bool Plan::capturable() const {
  const std::vector<Block>& blocks = program().blocks;
  const auto& layers = profile_plans.front().layers;
  return std::none_of(blocks.begin(), blocks.end(), [](const Block& block) { return block.read.has_value(); }) &&
         std::all_of(layers.begin(), layers.end(), [&](const auto& block) { return stays_on_device(block); });
}

}  // namespace camshaft::core
