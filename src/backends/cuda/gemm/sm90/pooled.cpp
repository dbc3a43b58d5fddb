// A convolution with the 2 by 2 max pool after it. The epilogue never decreases, so the sums are pooled before it.
#include <algorithm>

#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/gemm/sm90/kernel.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

/// Whether it is the same for every pixel, and never gives less for a larger sum.
bool is_monotonic(const Epilogue& epilogue) {
  using enum Opcode;
  std::vector<bool> reads_sum;
  for (const Instruction& step : epilogue.expr.code()) {
    const auto arguments = std::span(step.args).first(info(step.opcode).arity);
    const auto reads = std::ranges::count_if(arguments, [&](Reg argument) -> bool { return reads_sum[argument]; });
    const bool keeps_order = std::ranges::count(std::array{cast, relu, add, min, max}, step.opcode) > 0;
    if (reads > 0 && (reads > 1 || !keeps_order || !is_common_float(step.type))) return false;
    if (step.opcode == load && !is_per_column(epilogue.operands[step.integer])) return false;
    reads_sum.push_back(reads > 0 || step.opcode == acc);
  }
  return true;
}

bool halves_image(const Problem& layer) {
  const auto* pool = layer.op.as<ops::Pool>();
  if (pool == nullptr || pool->kind != ops::Pool::Kind::max || layer.epilogue.code().size() != 1) return false;
  const ops::Window& window = pool->window;
  const Shape &in = layer.inputs[0].shape, &out = layer.outputs[0].shape;
  return pool->taps == Ints{2, 2} && window.strides == Ints{2, 2} && window.dilations == Ints{1, 1} &&
         window.before == Shape{0, 0} && in[1] == out[1] * 2 && in[2] == out[2] * 2;
}

bool is_centred(const WindowAxis& axis) {
  return axis.dilation == 1 && axis.taps % 2 == 1 && axis.taps > 1 && axis.before == axis.taps / 2 &&
         axis.after == axis.before;
}

std::optional<GemmDesc> describe_pooled(const Problem& chain) {
  if (chain.links.size() != 2 || chain.links[0].output >= 0 || !halves_image(chain.links[1].problem))
    return std::nullopt;
  std::optional<GemmDesc> gemm = adapted(GemmDesc::of(chain, 0));
  if (!gemm || !is_16_bit_float(gemm->element) || !is_monotonic(gemm->epilogue)) return std::nullopt;
  const Source& source = gemm->sources[0];
  const View& read = chain.links[1].problem.inputs[0];
  if (source.window.size() != 2 || source.groups > 1 || !std::ranges::all_of(source.window, is_centred) ||
      !chain.links[1].reads(0, 0) || read != gemm->epilogue.output.view()) {
    return std::nullopt;
  }
  const Bound output = bound_operands(chain, 1).back();
  gemm->epilogue.change_views([&](Bound& operand) { operand.shape = output.shape; });
  gemm->epilogue.output = output;
  gemm->pools = true;
  return gemm;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<GemmDesc> gemm = target.has_wgmma() ? describe_pooled(problem) : std::nullopt;
  return gemm ? choose_tactics(*gemm, symbols, target) : std::vector<Tactic>();
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  return gemm_specs(make_config(describe_pooled(problem).value(), Tiling::of(tactic), target).value());
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_pooled_family = {"wgmma_pooled", wgmma::tactics, wgmma::specs, 2};

}  // namespace camshaft::core::cuda
