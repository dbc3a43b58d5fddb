// The families of GEMMs, convolutions and transposed convolutions on Hopper's tensor cores.
#include <algorithm>

#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/gemm/sm90/kernel.h"
#include "backends/cuda/gemm/sm90/transposed.h"
#include "backends/cuda/gemm/sm90/volume.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

std::optional<GemmConfig> config_of(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<GemmDesc> gemm = describe(problem, problem.links.size());
  return gemm ? make_config(*gemm, Tiling::of(tactic), target) : std::nullopt;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<GemmDesc> gemm = target.has_wgmma() ? describe(problem, problem.links.size()) : std::nullopt;
  // A depthwise convolution's K is too small for tensor cores.
  if (!gemm || (gemm->sources[0].groups > 1 && gemm->sources[0].channels() == 1)) return {};
  if (gemm->is_too_small_to_split(symbols)) return {};
  return choose_tactics(*gemm, symbols, target);
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<GemmConfig> config = config_of(problem, tactic, target);
  if (!config) fail("tactic {} does not suit this layer", tactic.name());
  return gemm_specs(std::move(*config));
}

std::vector<Tactic> gated_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<GemmDesc> gemm = target.has_wgmma() ? describe_gated(problem) : std::nullopt;
  return gemm ? choose_tactics(*gemm, symbols, target) : std::vector<Tactic>();
}

KernelSpecs gated_specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  return gemm_specs(make_config(describe_gated(problem).value(), Tiling::of(tactic), target).value());
}

std::vector<Tactic> transposed_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::vector<Problem> phases = phases_of(problem);
  if (phases.empty()) return {};
  std::vector<Tactic> all = tactics(phases[0], symbols, target);
  for (const Problem& phase : phases)
    std::erase_if(all, [&](const Tactic& tactic) { return !config_of(phase, tactic, target); });
  for (Tactic& tactic : all) tactic.cost *= static_cast<double>(phases.size());
  return all;
}

KernelSpecs transposed_specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  KernelSpecs all;
  for (const Problem& phase : phases_of(problem))
    std::ranges::move(specs(phase, tactic, target), std::back_inserter(all));
  return all;
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_gemm_family = {"wgmma", wgmma::tactics, wgmma::specs, 3, wgmma::keeps_volume};
extern const Family wgmma_gated_family = {"wgmma_gated", wgmma::gated_tactics, wgmma::gated_specs, 2};
extern const Family wgmma_transposed_family = {"wgmma_transposed", wgmma::transposed_tactics, wgmma::transposed_specs};

}  // namespace camshaft::core::cuda
