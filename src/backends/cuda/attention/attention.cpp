// Fused attention: on tensor cores (attention/tiles.cuh), and the plain form (attention/plain.cuh).
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/family.h"
#include "backends/cuda/operands/post_op.h"
#include "base/error.h"
#include "ops/matmul.h"

namespace camshaft::core::cuda {
namespace {

/// The largest head size.
constexpr int64_t kMaxDepth = 256;

bool takes_attention(const Op& op, std::span<const Type> inputs, const Target& /*target*/) {
  const auto* attention = op.as<ops::Attention>();
  if (attention == nullptr || !attention->is_plain() || !std::isfinite(static_cast<float>(attention->scale)))
    return false;
  const auto fits = [](const Dim& depth) {
    return depth.is_static() && depth.value() > 0 && depth.value() <= kMaxDepth;
  };
  return fits(inputs[0].shape[3]) && fits(inputs[2].shape[3]) &&
         std::all_of(inputs.begin(), inputs.end(), [](const Type& type) { return is_common_float(type.dtype); });
}

bool takes(const Problem& problem, const Target& target) {
  if (!problem.op.is<ops::Attention>()) return false;
  Types types;
  for (const Operand& input : problem.inputs) types.push_back(input.type());
  return takes_attention(problem.op, types, target);
}

struct Sizes {
  Dim heads;  ///< Over the whole batch.
  Dim queries, keys;
  int depth, value_depth;

  explicit Sizes(const Problem& problem)
      : heads(problem.outputs[0].shape[0] * problem.outputs[0].shape[1]),
        queries(problem.outputs[0].shape[2]),
        keys(problem.inputs[1].shape[2]),
        depth(static_cast<int>(problem.inputs[0].shape[3].value())),
        value_depth(static_cast<int>(problem.inputs[2].shape[3].value())) {}
};

/// What the tensor-core kernels and the plain one share.
KernelSpec common_spec(const PostOp& layer, std::string skeleton) {
  const Problem& problem = layer.head;
  const auto& attention = *problem.op.as<ops::Attention>();
  const std::vector<Bound> operands = bound_operands(problem);
  const Sizes sizes(problem);
  const bool has_bias = problem.inputs.size() > 3;
  KernelSpec spec = four_axes_spec(std::move(skeleton));
  spec.define_type("T", operands[0].dtype);
  spec.define("kDepth", sizes.depth);
  spec.define("kValueDepth", sizes.value_depth);
  spec.define("kCausal", attention.causal);
  spec.define("kZeroMaskedRows", attention.zero_masked_rows);
  spec.define("kZeroNanRows", attention.zero_nan_rows);
  spec.define("kHasBias", has_bias);
  spec.define("kHasMaskLevel", attention.has_mask_level());
  spec.define("kMaskLevelBits", std::bit_cast<int32_t>(static_cast<float>(attention.mask_level)));
  spec.define_real("kScale", attention.scale);
  spec.add("q", tensor(operands[0]));
  spec.add("k", tensor(operands[1]));
  spec.add("v", tensor(operands[2]));
  spec.add("bias", tensor(operands[has_bias ? 3 : 0]));
  layer.describe(spec, operands.back(), layer.output);
  spec.size("heads", operands[0].shape[1]);
  spec.size("heads_per_group", floor_div(operands[0].shape[1], operands[1].shape[1]));
  spec.size("queries", sizes.queries);
  spec.size("keys", sizes.keys);
  return spec;
}

std::vector<Tactic> plain_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!takes(problem, target)) return {};
  Tactic tactic;
  tactic.variant = "fp32";
  tactic.cost = kLaunchCost + 10 + 5 * problem.flops(symbols) / target.fp32_flops_per_microsecond;
  tactic.trusted = true;
  return {tactic};
}

KernelSpecs plain_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  const Sizes sizes(problem);
  // Deep heads leave room for few queries in 48 KB of shared memory.
  const int warp_queries = std::max(sizes.depth, sizes.value_depth) > 128 ? 2 : 8;
  KernelSpec spec = common_spec({problem}, "attention/plain.cuh");
  spec.define("kWarpQueries", warp_queries);
  spec.define("kManyKeys", sizes.keys.upper() > 2048);
  spec.add_stage({"attention", sizes.heads * ceil_div(sizes.queries, 4 * warp_queries), 128});
  return {spec};
}

/// The constants of attention/tiles.cuh.
struct Tiling {
  int query_warps, key_warps, tiles, keys, stages;
  int uses_wgmma = 0;

  int threads() const { return 32 * query_warps * key_warps; }
  int block_queries() const { return 16 * tiles * query_warps; }
  int step_keys() const { return keys * key_warps; }

  int shared_bytes(const Sizes& sizes) const {
    const int key_pitch = round_up(sizes.depth, 16) * 2 + 16, value_pitch = round_up(sizes.value_depth, 16) * 2 + 16;
    const int staged = block_queries() * std::max(key_pitch, value_pitch) +
                       stages * step_keys() * (key_pitch + value_pitch - (uses_wgmma != 0 ? 32 : 0));
    return std::max(staged, key_warps > 1 ? key_warps * block_queries() * 2 * value_pitch : 0);
  }

  /// An estimate of what a thread needs to avoid spills.
  int registers(const Problem& problem) const {
    int count = 56 + tiles * (static_cast<int>(round_up(Sizes(problem).value_depth, 16)) + keys) / 2;
    if (problem.inputs.size() > 3) {
      const Operand& bias = problem.inputs[3];
      const int rows = bias.strides[2] == 0 ? 1 : 2 * tiles;
      count += rows * keys / (bias.dtype != DType::f32 && vector_width(bias) > 1 ? 8 : 4);
    }
    return count;
  }

  int resident_blocks(const Problem& problem, const Target& target) const {
    return target.resident_blocks(threads(), registers(problem), shared_bytes(Sizes(problem)));
  }
};

double mma_cost(const Problem& problem, const Tiling& tiling, Symbols symbols, const Target& target) {
  const Sizes sizes(problem);
  const int64_t queries = sizes.queries.eval(symbols), keys = sizes.keys.eval(symbols);
  const int64_t blocks = sizes.heads.eval(symbols) * ceil_div(queries, tiling.block_queries());
  const double depth = sizes.depth + sizes.value_depth, share = problem.op.as<ops::Attention>()->causal ? 0.6 : 1;
  const double steps = share * ceil_div(keys, tiling.step_keys());
  // In cycles: one warp's step on its quarter of a multiprocessor, and one block's loads.
  const double products = tiling.uses_wgmma != 0 ? 0.022 : tiling.tiles * 0.035 + 0.025;
  const double step = tiling.keys * (depth * products + tiling.tiles * 3) + tiling.tiles * depth * 0.3;
  const double loads = (share * keys + tiling.block_queries()) * depth * 2 / 48;
  const double rounds = ceil_div(blocks, target.multiprocessors);
  const double waves = std::ceil(rounds / tiling.resident_blocks(problem, target));
  const double busy = std::max(std::ceil(rounds * tiling.threads() / 128) * steps * step, rounds * loads);
  // A block's warps move in step, so only other blocks fill its gaps.
  const double gaps = busy * 0.4 / std::min<double>(std::max(rounds, 1.), tiling.resident_blocks(problem, target));
  const double stalled = gaps + waves * (500 + steps * (step * 0.2 + 200));
  return kLaunchCost + std::max((busy + stalled) / 1700, problem.bytes(symbols) / target.bytes_per_microsecond) +
         (busy + stalled) / 17000;
}

std::vector<Tactic> mma_tactics(const Problem& whole, Symbols symbols, const Target& target) {
  const std::optional<PostOp> layer = PostOp::of(whole);
  if (!layer) return {};
  const Problem& problem = layer->head;
  if (!takes(problem, target)) return {};
  const DType element = problem.inputs[0].dtype;
  if (!is_16_bit_float(element) || !target.has_mma(element)) return {};
  const Sizes sizes(problem);
  const int64_t queries = std::max<int64_t>(sizes.queries.eval(symbols), 1), keys = sizes.keys.eval(symbols);
  constexpr Tiling kTilings[] = {{4, 1, 1, 64, 2},    {8, 1, 1, 64, 2},     {4, 1, 2, 64, 2},    {8, 1, 2, 64, 2},
                                 {4, 1, 2, 32, 3},    {8, 1, 2, 32, 4},     {4, 1, 1, 32, 2},    {2, 2, 1, 64, 2},
                                 {2, 4, 1, 32, 2},    {2, 4, 1, 64, 2},     {1, 4, 1, 32, 2},    {1, 4, 1, 64, 2},
                                 {1, 8, 1, 16, 2},    {1, 8, 1, 32, 2},     {1, 4, 1, 16, 2},    {4, 1, 1, 64, 2, 1},
                                 {8, 1, 1, 64, 4, 1}, {8, 1, 1, 128, 2, 1}, {4, 1, 1, 64, 3, 1}, {4, 1, 1, 128, 2, 1}};
  const bool suits_wgmma = target.has_wgmma() && sizes.depth % 64 == 0 && sizes.value_depth % 64 == 0;
  std::vector<Tactic> tactics;
  for (Tiling tiling : kTilings) {
    if ((tiling.key_warps > 1 && keys * 2 <= tiling.step_keys()) || (tiling.uses_wgmma != 0 && !suits_wgmma)) continue;
    // Spread the queries evenly over the blocks, and keep no stage that can never be filled.
    const int64_t warps = ceil_div(queries, 16 * tiling.tiles);
    tiling.query_warps = static_cast<int>(
        round_up(ceil_div(warps, ceil_div(warps, tiling.query_warps)), tiling.uses_wgmma != 0 ? 4 : 1));
    // Without asynchronous copies a second stage hides nothing, and other blocks do.
    if (!target.has_async_copies()) tiling.stages = 1;
    tiling.stages = static_cast<int>(
        std::clamp<int64_t>(ceil_div(std::min(sizes.keys.upper(), kUnbounded), tiling.step_keys()), 1, tiling.stages));
    if (tiling.resident_blocks(problem, target) == 0) continue;
    const std::string variant =
        fmt::format("q{}x{}_k{}x{}_s{}{}", tiling.query_warps, 16 * tiling.tiles, tiling.key_warps, tiling.keys,
                    tiling.stages, tiling.uses_wgmma != 0 ? "_wgmma" : "");
    tactics.push_back(tactic_with(tiling, variant, mma_cost(problem, tiling, symbols, target)));
  }
  return cheapest(std::move(tactics), 8);
}

KernelSpecs mma_specs(const Problem& whole, const Tactic& tactic, const Target& target) {
  const PostOp layer = PostOp::of(whole).value();
  const Problem& problem = layer.head;
  const auto tiling = knobs_of<Tiling>(tactic);
  const Sizes sizes(problem);
  KernelSpec spec = common_spec(layer, tiling.uses_wgmma != 0 ? "attention/wgmma.cuh" : "attention/mma.cuh");
  spec.define("kQueryWarps", tiling.query_warps);
  spec.define("kKeyWarps", tiling.key_warps);
  spec.define("kTiles", tiling.tiles);
  spec.define("kKeys", tiling.keys);
  spec.define("kStages", tiling.stages);
  spec.define("kFewKeys", sizes.keys.upper() <= 32);
  spec.define("kManyKeys", sizes.keys.upper() > kLongestTensorCoreSum);
  spec.define("kResidentBlocks", tiling.resident_blocks(problem, target));
  spec.add_stage({"attention", sizes.heads * ceil_div(sizes.queries, tiling.block_queries()), tiling.threads(),
                  tiling.shared_bytes(sizes)});
  return {spec};
}

}  // namespace

extern const Family attention_mma_family = {"attention_mma", mma_tactics, mma_specs, 2};
extern const Family attention_plain_family = {"attention_plain", plain_tactics, plain_specs, 1, takes_attention};

}  // namespace camshaft::core::cuda
