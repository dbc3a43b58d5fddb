// The family of matrix products and convolutions on Hopper's tensor cores.
#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/kernel.h"
#include "backends/cuda/gemm/sm90/source.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!target.has_wgmma()) return {};
  const std::optional<Product> product = describe(problem, problem.links.size());
  // Depthwise convolutions have too little depth for tensor cores.
  if (!product || (product->sources[0].groups > 1 && product->sources[0].channels() == 1)) return {};
  return choose_tactics(*product, symbols, target);
}

GemmConfig plan_of(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<Product> product = describe(problem, problem.links.size());
  std::optional<GemmConfig> config = product ? make_config(*product, Tiling::of(tactic), target) : std::nullopt;
  if (!config) fail("tactic {} does not suit this layer", tactic.name());
  return std::move(*config);
}

std::vector<std::string> sources(const Problem& problem, const Tactic& tactic, const Target& target) {
  return sources_of(plan_of(problem, tactic, target));
}

std::unique_ptr<Kernel> kernel(const KernelRequest& request, const Device& device) {
  return make_kernel(plan_of(request.problem, request.tactic, device.target()), request, device);
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_products = {"wgmma", wgmma::tactics, wgmma::sources, wgmma::kernel, nullptr, 3};

}  // namespace camshaft::core::cuda
