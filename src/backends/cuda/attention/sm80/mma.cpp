// Attention on the warp-wide tensor-core instructions (attention/sm80/mma.cuh).
#include <algorithm>
#include <cmath>

#include "backends/cuda/attention/attention_desc.h"
#include "backends/cuda/family.h"
#include "base/error.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace {

/// The columns of the values that one block takes. More would not fit its registers.
int value_columns(const AttentionDesc& desc) {
  return static_cast<int>(round_up(ceil_div(desc.value_depth, ceil_div(desc.value_depth, 256)), 16));
}

/// Whether the queries, keys and values all have their rows side by side in memory, as in attention across channels.
bool reads_across(const AttentionDesc& desc) {
  const auto is_transposed = [](const Bound& input) {
    return input.strides[3] != 1 && moves_in_vectors(input.transposed(Ints{0, 1, 3, 2}), 8);
  };
  return desc.op.packed.empty() && std::all_of(desc.inputs.begin(), desc.inputs.begin() + 3, is_transposed);
}

/// Also takes the chain of such attention and the copy that transposes its result back.
std::optional<AttentionDesc> describe(const Problem& problem, const Target& target) {
  std::optional<AttentionDesc> usual = AttentionDesc::of(problem, target);
  if (usual || problem.links.size() != 2 || problem.links[0].output >= 0) return usual;
  std::optional<AttentionDesc> desc = AttentionDesc::of(problem.links[0].problem, target);
  const Problem& copy = problem.links[1].problem;
  if (!desc || !reads_across(*desc) || !copy.is_pointwise() || copy.epilogue != bare_load(0, desc->output.dtype))
    return std::nullopt;
  const Ints order = in_memory_order(copy.inputs[0], axis_range(0, copy.inputs[0].rank()));
  if (copy.inputs[0].transposed(order).reshaped(desc->output.shape) != desc->output.view()) return std::nullopt;
  const std::optional<View> target_view = copy.outputs[0].transposed(order).reshaped(desc->output.shape);
  if (!target_view) return std::nullopt;
  desc->output.set_view(*target_view);
  return desc;
}

/// The constants of the kernel.
struct Tiling {
  int query_warps, key_warps, tiles, keys, stages;

  int threads() const { return 32 * query_warps * key_warps; }
  int block_queries() const { return 16 * tiles * query_warps; }
  int step_keys() const { return keys * key_warps; }

  Dim blocks(const AttentionDesc& desc) const {
    const int64_t parts = ceil_div(desc.value_depth, value_columns(desc));
    return desc.batches * desc.heads * ceil_div(desc.queries, block_queries()) * parts;
  }

  int shared_bytes(const AttentionDesc& desc) const {
    const int key_pitch = static_cast<int>(round_up(desc.depth, 16)) * 2 + 16;
    const int value_pitch = value_columns(desc) * 2 + 16;
    const int staged =
        block_queries() * std::max(key_pitch, value_pitch) + stages * step_keys() * (key_pitch + value_pitch);
    return std::max(staged, key_warps > 1 ? key_warps * block_queries() * 2 * value_pitch : 0);
  }

  int resident_blocks(const AttentionDesc& desc, const Target& target) const {
    // An estimate of what a thread needs to avoid spills.
    const int registers = 56 + tiles * ((value_columns(desc) + keys) / 2 + 4 + desc.score_registers(keys));
    return target.resident_blocks(threads(), registers, shared_bytes(desc));
  }
};

double cost_of(const Problem& problem, const AttentionDesc& desc, const Tiling& tiling, Symbols symbols,
               const Target& target) {
  const double keys = desc.visited_keys(symbols, tiling.block_queries()), depth = desc.depth + value_columns(desc);
  const double steps = std::ceil(keys / tiling.step_keys());
  const int resident = tiling.resident_blocks(desc, target);
  // In cycles: one warp's step on its quarter of a multiprocessor, and one block's loads.
  const double products = tiling.tiles * 0.035 + 0.025;
  const double step = tiling.keys * (depth * products + tiling.tiles * 3) + tiling.tiles * depth * 0.3;
  const double loads = (keys + tiling.block_queries()) * depth * 2 / 48;
  const auto rounds = static_cast<double>(ceil_div(tiling.blocks(desc).eval(symbols), target.multiprocessors));
  const double waves = std::ceil(rounds / resident);
  const double busy = std::max(std::ceil(rounds * tiling.threads() / 128) * steps * step, rounds * loads);
  // A block's warps move in step, so only other blocks fill its gaps.
  const double gaps = busy * 0.4 / std::min<double>(std::max(rounds, 1.), resident);
  const double stalled = gaps + waves * (500 + steps * (step * 0.2 + 200));
  return kLaunchCost + std::max((busy + stalled) / 1700, problem.bytes(symbols) / target.bytes_per_microsecond) +
         (busy + stalled) / 17000;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<AttentionDesc> desc = describe(problem, target);
  if (!desc || !is_16_bit_float(desc->inputs[0].dtype) || !target.has_mma(desc->inputs[0].dtype)) return {};
  const int64_t queries = std::max<int64_t>(desc->queries.eval(symbols), 1), keys = desc->keys.eval(symbols);
  constexpr Tiling kTilings[] = {
      {4, 1, 1, 64, 2}, {8, 1, 1, 64, 2}, {4, 1, 2, 64, 2}, {8, 1, 2, 64, 2}, {4, 1, 2, 32, 3}, {8, 1, 2, 32, 4},
      {4, 1, 1, 32, 2}, {2, 2, 1, 64, 2}, {2, 4, 1, 32, 2}, {2, 4, 1, 64, 2}, {1, 4, 1, 32, 2}, {1, 4, 1, 64, 2},
      {1, 8, 1, 16, 2}, {1, 8, 1, 32, 2}, {1, 4, 1, 16, 2}, {4, 1, 1, 16, 2}, {2, 1, 1, 16, 1}};
  std::vector<Tactic> tactics;
  for (Tiling tiling : kTilings) {
    if (tiling.key_warps > 1 && keys * 2 <= tiling.step_keys()) continue;
    // The smallest tilings are for heads so deep that nothing else fits.
    if (tiling.step_keys() == 16 && desc->depth <= 256) continue;
    // Spread the queries evenly over the blocks, and keep no stage that can never be filled.
    const int64_t warps = ceil_div(queries, 16 * tiling.tiles);
    tiling.query_warps = static_cast<int>(ceil_div(warps, ceil_div(warps, tiling.query_warps)));
    // Without asynchronous copies a second stage hides nothing, and other blocks do.
    if (!target.has_async_copies()) tiling.stages = 1;
    const int64_t most_steps = ceil_div(std::min(desc->keys.upper(), kUnbounded), tiling.step_keys());
    tiling.stages = static_cast<int>(std::clamp<int64_t>(most_steps, 1, tiling.stages));
    if (tiling.resident_blocks(*desc, target) == 0) continue;
    const std::string variant = fmt::format("q{}x{}_k{}x{}_s{}", tiling.query_warps, 16 * tiling.tiles,
                                            tiling.key_warps, tiling.keys, tiling.stages);
    tactics.push_back(tactic_with(tiling, variant, cost_of(problem, *desc, tiling, symbols, target)));
  }
  return cheapest(std::move(tactics), 8);
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const AttentionDesc desc = describe(problem, target).value();
  const auto tiling = knobs_of<Tiling>(tactic);
  KernelSpec spec = desc.spec("attention/sm80/mma.cuh", tiling.keys);
  desc.declare_softmax(spec, tiling.keys, value_columns(desc), tiling.key_warps);
  spec.define("kQueryWarps", tiling.query_warps);
  spec.define("kReadsAcross", reads_across(desc));
  spec.define("kWritesAcross", desc.output.strides[2] == 1 && desc.output.strides[3] != 1);
  spec.define("kTiles", tiling.tiles);
  spec.define("kStages", tiling.stages);
  spec.define("kResidentBlocks", tiling.resident_blocks(desc, target));
  spec.add_stage({"attention", tiling.blocks(desc), tiling.threads(), tiling.shared_bytes(desc)});
  return {spec};
}

}  // namespace

extern const Family attention_mma_family = {"attention_mma", tactics, specs, 2};

}  // namespace camshaft::core::cuda
