#pragma once

#include <cstring>

#include "backends/cuda/codegen/kernel_spec.h"

namespace camshaft::core::cuda {

/// One kind of kernel with its tactics. families.cpp lists them all.
struct Family {
  /// Becomes each tactic's `implementation`.
  std::string_view name;
  /// Sees every problem, and gives nothing for those that it cannot take.
  std::vector<Tactic> (*tactics)(const Problem& problem, Symbols symbols, const Target& target) = nullptr;
  /// The kernels that a tactic launches, in order.
  KernelSpecs (*specs)(const Problem& problem, const Tactic& tactic, const Target& target) = nullptr;
  /// The most consecutive layers that it may fuse into one kernel, as a chain.
  size_t longest_chain = 1;
  /// Optional. Whether it has a kernel for a composite op, which then is not decomposed: `Backend::keeps_whole`.
  bool (*keeps_whole)(const Op& op, std::span<const Type> inputs, const Target& target) = nullptr;
  /// Makes the kernel from the specs. The device's context is current.
  std::unique_ptr<Kernel> (*kernel)(KernelSpecs specs, const KernelRequest& request,
                                    const Device& device) = make_kernel;
};

std::span<const Family* const> families();

/// The cost model's microseconds for a kernel that does next to nothing. Every tactic's cost includes it.
constexpr double kLaunchCost = 1.5;
/// Tensor cores truncate as they accumulate. Past this many terms, that error nears FP16's own rounding.
constexpr int64_t kLongestTensorCoreSum = 1 << 15;

/// The microseconds of a launch that moves the layer's bytes at `efficiency` times the GPU's peak.
double streaming_cost(const Problem& problem, Symbols symbols, const Target& target, double efficiency);
/// Keeps the `count` cheapest of `tactics` that have different variants.
std::vector<Tactic> cheapest(std::vector<Tactic> tactics, size_t count);

/// A tactic that stores its tuning parameters, `knobs`: a struct of nothing but `int`s.
template <class Knobs>
Tactic tactic_with(const Knobs& knobs, std::string variant, double cost, bool trusted = false) {
  static_assert(sizeof(Knobs) <= sizeof(Tactic::knobs));
  Tactic tactic{.variant = std::move(variant), .cost = cost, .trusted = trusted};
  std::memcpy(tactic.knobs.data(), &knobs, sizeof(Knobs));
  return tactic;
}

template <class Knobs>
Knobs knobs_of(const Tactic& tactic) {
  Knobs knobs;
  std::memcpy(static_cast<void*>(&knobs), tactic.knobs.data(), sizeof(Knobs));
  return knobs;
}

}  // namespace camshaft::core::cuda
