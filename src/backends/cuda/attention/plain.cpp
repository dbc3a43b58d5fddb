// Attention in FP32 arithmetic (attention/plain.cuh).
#include <algorithm>

#include "backends/cuda/attention/attention_desc.h"
#include "backends/cuda/family.h"

namespace camshaft::core::cuda {
namespace {

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.links.empty() || !AttentionDesc::of(problem, target)) return {};
  const double cost = kLaunchCost + 10 + 5 * problem.flops(symbols) / target.fp32_flops_per_microsecond;
  return {{.variant = "fp32", .cost = cost, .trusted = true}};
}

KernelSpecs specs(const Problem& problem, const Tactic& /*tactic*/, const Target& target) {
  const AttentionDesc desc = AttentionDesc::of(problem, target).value();
  // Deep heads leave room for few queries in 48 KB of shared memory.
  const int deepest = std::max(desc.depth, desc.value_depth);
  const int warp_queries = deepest > 256 ? 1 : deepest > 128 ? 2 : 8;
  KernelSpec spec = desc.spec("attention/plain.cuh", 32);
  spec.define("kWarpQueries", warp_queries);
  spec.define("kManyKeys", desc.keys.upper() > 2048);
  spec.add_stage({"attention", desc.batches * desc.heads * ceil_div(desc.queries, 4 * warp_queries), 128});
  return {spec};
}

}  // namespace

extern const Family attention_plain_family = {"attention_plain", tactics, specs, 1, AttentionDesc::is_supported};

}  // namespace camshaft::core::cuda
