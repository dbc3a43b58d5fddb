// The summary of an attention mask (attention/block_mask.cuh).
#include <bit>

#include "backends/cuda/attention/bias.h"
#include "backends/cuda/family.h"
#include "ops/flex_attention.h"

namespace camshaft::core::cuda {
namespace {

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::BlockMask>()) return {};
  return {{.variant = "rows", .cost = streaming_cost(problem, symbols, target, 0.2), .trusted = true}};
}

KernelSpecs specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  const auto& mask = *problem.op.as<ops::BlockMask>();
  KernelSpec spec = four_axes_spec("attention/block_mask.cuh");
  spec.define("kKeyAlignment", 1);
  spec.include("attention/bias.cuh");
  spec.define("kLevelBits", std::bit_cast<int32_t>(static_cast<float>(mask.level)));
  spec.add("mask", bias_expression(mask.expr, bound_operands(problem), 0));
  spec.add("spans", tensor(bound_output(problem, 0)));
  spec.add("bits", tensor(bound_output(problem, 1)));
  spec.size("heads", mask.shape[1]);
  spec.size("queries", mask.shape[2]);
  spec.size("keys", mask.shape[3]);
  const Dim groups = element_count(std::span(problem.outputs[0].shape).first(3));
  spec.add_stage({"block_mask", groups, ops::BlockMask::kRows * 32});
  return {spec};
}

}  // namespace

extern const Family block_mask_family = {"block_mask", tactics, specs};

}  // namespace camshaft::core::cuda
