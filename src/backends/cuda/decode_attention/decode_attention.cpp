// Attention for a few queries, which takes as long as reading the keys and values does (decode_attention/stream.cuh).
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/decode_attention/describe.h"
#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace decode_attention {
namespace {

constexpr int kChunkKeys = 16, kPartBytes = 16, kBarrierBytes = 16, kMergeThreads = 128;

struct Tiling {
  int rows, warps, stages, splits;
  /// Whether the splits are a cluster, which merges its own results. If not, a second launch does.
  int is_cluster;

  bool merges_later() const { return splits > 1 && is_cluster == 0; }
  std::string name() const {
    const std::string split = splits > 1 ? fmt::format("_{}{}", is_cluster != 0 ? "cluster" : "split", splits) : "";
    return fmt::format("{}_w{}_s{}{}", rows, warps, stages, split);
  }
};

bool uses_mma(const Step& step, const Target& target) {
  return is_16_bit_float(step.keys.data.dtype) && target.has_mma(step.keys.data.dtype);
}

int pitch_of(const Step& step, int depth) {
  return static_cast<int>(round_up(depth, 16) * size_of(step.keys.data.dtype)) + 16;
}
int stage_bytes(const Step& step) {
  return kChunkKeys * (pitch_of(step, step.depth()) + pitch_of(step, step.value_depth()));
}
/// A block's results, in pairs of channels.
int items(const Step& step, const Tiling& tiling) { return tiling.rows * step.value_depth() / 2; }

int shared_bytes(const Step& step, const Tiling& tiling) {
  const int heads = (tiling.rows + 1) * pitch_of(step, step.depth()) + pitch_of(step, step.value_depth());
  const auto received = static_cast<int>(tiling.is_cluster * round_up(items(step, tiling), tiling.splits) * kPartBytes);
  return tiling.warps * tiling.stages * stage_bytes(step) + heads + kBarrierBytes + received;
}

int resident_blocks(const Step& step, const Tiling& tiling, const Target& target) {
  const int registers = 72 + step.value_depth() / (tiling.rows > 8 ? 2 : 4);
  return target.resident_blocks(32 * tiling.warps, registers, shared_bytes(step, tiling));
}

/// The sets of queries, each of which takes `splits` blocks.
Dim tasks(const Step& step, const Tiling& tiling) {
  return step.batches() * step.groups() * ceil_div(step.rows(), tiling.rows);
}

/// A cache is half full on average.
double usual_keys(const Step& step, Symbols symbols) {
  const double keys = static_cast<double>(step.capacity().eval(symbols)) * (step.lengths ? 0.5 : 1);
  return step.op.window > 0 ? std::min(keys, static_cast<double>(step.op.window)) : keys;
}

double cost_of(const Step& step, const Tiling& tiling, Symbols symbols, const Target& target) {
  const auto count = static_cast<double>(tasks(step, tiling).eval(symbols));
  const double chunks = std::ceil(usual_keys(step, symbols) / kChunkKeys);
  const double steps = std::ceil(chunks / tiling.splits / tiling.warps);
  const double blocks_each = std::ceil(count * tiling.splits / target.multiprocessors);
  const double waves = std::ceil(blocks_each / resident_blocks(step, tiling, target));
  const double dram = count * chunks * stage_bytes(step) * 0.9 / target.bytes_per_microsecond;
  // Blocks that start early fill whichever multiprocessors are free, so some get as many as fit.
  const double crowded =
      std::max<double>(blocks_each, std::min<double>(resident_blocks(step, tiling, target), 2 * blocks_each - 1));
  const double loads = crowded * chunks / tiling.splits * stage_bytes(step) / 45e3;
  const double arithmetic = (uses_mma(step, target) ? 0.12 : 0.5) * (1 + (step.depth() + step.value_depth()) / 128.);
  const double path = waves * (1 + steps * std::max(arithmetic, 0.8 / tiling.stages));
  const double merging = tiling.merges_later() ? kLaunchCost + 0.02 * tiling.splits : tiling.is_cluster * 0.5;
  // A block that leaves no room for another keeps the next kernel from loading its weights early.
  const double crowding = shared_bytes(step, tiling) * blocks_each * 2 > target.shared_per_multiprocessor ? 0.5 : 0;
  return kLaunchCost - 1 + std::max({dram, loads, path}) + 0.2 * (loads + path) + merging + crowding;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Step> step = Step::of(problem);
  if (!step || !target.chip.has(Chip::kTuringMma) || !std::isfinite(static_cast<float>(step->op.scale))) return {};
  const int most_rows = uses_mma(*step, target) ? 16 : 8;
  const int64_t rows = std::max<int64_t>(step->rows().eval(symbols), 1);
  if (rows > 2 * most_rows && step->query_count().eval(symbols) > 1) return {};
  const auto held = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(rows, most_rows)));
  const int64_t most_chunks = ceil_div(std::min(step->capacity().upper(), kUnbounded), kChunkKeys);
  std::vector<Tactic> all;
  for (const int splits : {1, 2, 4, 8, 16, 32, 64}) {
    const bool is_cluster = splits > 1 && splits <= 8 && target.chip.has(Chip::kClusters);
    std::vector<Tactic> of_split;
    for (const int warps : {2, 4, 8}) {
      for (int stages = 1; stages <= (target.has_async_copies() ? 4 : 1); ++stages) {
        const Tiling tiling{held, warps, stages, splits, is_cluster};
        const bool is_idle = splits * warps * stages > std::max<int64_t>(2 * most_chunks, 2);
        // A warp's ring must also hold its results.
        const bool is_small = stages * stage_bytes(*step) < held * (step->value_depth() + 2) * 4;
        if (is_idle || is_small || resident_blocks(*step, tiling, target) == 0) continue;
        of_split.push_back(tactic_with(tiling, tiling.name(), cost_of(*step, tiling, symbols, target)));
      }
    }
    std::ranges::move(cheapest(std::move(of_split), 2), std::back_inserter(all));
  }
  all = cheapest(std::move(all), 4);
  for (Tactic& tactic : all) tactic.must_be_timed = tactic.cost <= 1.2 * all[0].cost;
  return all;
}

Record record_of(const Heads& heads) {
  Record record;
  record.add("x", tensor(heads.x));
  record.constant("kDepth", heads.x.shape[3].value());
  record.constant("kRotates", heads.rotation.has_value());
  if (!heads.rotation) return record;
  const Heads::Rotation& rotation = *heads.rotation;
  record.constant("kRotated", rotation.op.rotated);
  record.constant("kInterleaved", rotation.op.interleaved);
  record.constant("kCosByPair", rotation.cos.shape[3] != rotation.op.rotated);
  record.constant("kSinByPair", rotation.sin.shape[3] != rotation.op.rotated);
  record.constant("kNormalises", rotation.op.normalizes);
  record.declare(fmt::format("static constexpr f32 kEpsilon = {:a}f;\n", static_cast<float>(rotation.op.epsilon)));
  record.add("cos", tensor(rotation.cos));
  record.add("sin", tensor(rotation.sin));
  record.add("gain", tensor(rotation.gain));
  record.add("epilogue", stored_expression(rotation.epilogue, {}));
  return record;
}

Record record_of(const Cache& cache) {
  Record record;
  record.add("all", tensor(cache.data));
  record.constant("kDepth", cache.data.shape[3].value());
  record.constant("kIsUpdated", cache.update.has_value());
  record.add("token", record_of(cache.update ? cache.update->heads : Heads{cache.data}));
  if (cache.update) record.add("position", tensor(cache.update->position));
  return record;
}

/// What both launches need.
KernelSpec spec_for(std::string skeleton, const Step& step, const Tiling& tiling) {
  KernelSpec spec(std::move(skeleton), "operands/four_axes.cuh");
  spec.define("kRows", tiling.rows);
  spec.define("kGroups", step.groups());
  spec.define("kGroupHeads", step.group_heads());
  spec.define("kValueDepth", step.value_depth());
  spec.define("kSplits", tiling.splits);
  spec.define("kZeroMaskedRows", step.op.zero_masked_rows);
  spec.define("kZeroNanRows", step.op.zero_nan_rows);
  spec.size("queries", step.query_count());
  spec.size("capacity", step.capacity());
  spec.add("out", tensor(step.output));
  spec.pointer("parts", "Vec<f32, 4>", BufferRef::workspace());
  if (tiling.merges_later()) spec.use_workspace(tasks(step, tiling) * tiling.splits * items(step, tiling) * kPartBytes);
  return spec;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  constexpr int64_t kMostPrefetchedBytes = 8 << 20;
  const Step step = Step::of(problem).value();
  const auto tiling = knobs_of<Tiling>(tactic);
  const ops::Attention& op = step.op;
  KernelSpec spec = spec_for("decode_attention/stream.cuh", step, tiling);
  spec.take_part_in_prefetching();
  spec.declare_global(cluster_macro(tiling.is_cluster != 0 ? tiling.splits : 1));
  spec.define_type("T", step.keys.data.dtype);
  spec.define("kUsesMma", uses_mma(step, target));
  spec.define("kWarps", tiling.warps);
  spec.define("kStages", tiling.stages);
  spec.define("kIsCluster", tiling.is_cluster);
  spec.define("kResidentBlocks", std::min(resident_blocks(step, tiling, target), 512 / 32 / tiling.warps));
  spec.define("kDepth", step.depth());
  spec.define("kCausal", op.causal);
  spec.define("kWindow", std::min<int64_t>(op.window, 1 << 30));
  spec.define_real("kScale", op.scale);
  spec.define_real("kSoftcap", op.softcap);
  spec.define("kHasBias", step.bias.has_value());
  spec.define("kHasLengths", step.lengths.has_value());
  spec.define("kHasMaskLevel", op.has_mask_level());
  spec.define("kMaskLevelBits", std::bit_cast<int32_t>(static_cast<float>(op.mask_level)));
  spec.add("q", record_of(step.queries));
  spec.add("k", record_of(step.keys));
  spec.add("v", record_of(step.values));
  spec.add("bias", tensor(step.bias.value_or(step.output)));
  spec.add("lengths", tensor(step.lengths.value_or(step.output)));
  spec.fault_report("faults");
  const Dim blocks = tasks(step, tiling) * tiling.splits;
  spec.size("prefetched_steps", floor_div(Dim(kMostPrefetchedBytes), blocks * tiling.warps * stage_bytes(step)));
  spec.add_stage({"decode_attention", blocks, 32 * tiling.warps, shared_bytes(step, tiling)});
  if (!tiling.merges_later()) return {spec};

  KernelSpec merge = spec_for("decode_attention/merge.cuh", step, tiling);
  merge.define("kThreads", kMergeThreads);
  merge.add_stage({"merge", tasks(step, tiling) * ceil_div(items(step, tiling), kMergeThreads), kMergeThreads});
  return {spec, merge};
}

}  // namespace
}  // namespace decode_attention

extern const Family decode_attention_family = {"decode_attention", decode_attention::tactics, decode_attention::specs,
                                               5};

}  // namespace camshaft::core::cuda
