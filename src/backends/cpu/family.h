// A family of CPU tactics. Each has a file in tactics/ and an entry in the list below.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/cpu/simd/simd.h"
#include "runtime/backend.h"

namespace camshaft::core::cpu {

struct Machine {
  const Simd& simd;
  int threads;

  // The cost model's rates for one thread, each per microsecond. Costs are divided by the threads only at the end, so
  // that the cheapest tactic, and with it the result's last bits, does not depend on their number.
  double flops() const { return 4.0 * 3000 * static_cast<double>(simd.lanes()); }
  static double cache_bytes() { return 40e3; }
  static double memory_bytes() { return 12e3; }
};

/// A tactic as a family offers it. The back end fills in the rest.
struct Offer {
  std::string variant;
  double work = 0;  ///< Microseconds on one thread.
  bool trusted = false;
  decltype(Tactic::knobs) knobs = {};
};
using Offers = std::vector<Offer>;

struct Family {
  std::string_view name;
  /// Nothing for a problem that is not its kind.
  Offers (*offers)(const Machine& machine, const Problem& problem, Symbols symbols);
  std::unique_ptr<Kernel> (*kernel)(const Machine& machine, const KernelRequest& request);
};

// clang-format off
#define CAMSHAFT_CPU_FAMILIES(X) \
  X(packed_matmul) X(few_rows) X(rotary) \
  X(pointwise) X(sequence) X(gemm) X(int8) X(bf16) X(winograd) X(depthwise) X(conv_transpose) X(pooling) \
  X(normalise) X(reduce) X(attention) X(gather) X(scatter) X(non_zero) X(ordering) X(bit_cast) X(non_max_suppression) \
  X(random_seed) X(sample) X(quantize_rows) X(byte_pooling) X(chain)
// clang-format on

#define CAMSHAFT_DECLARE(name) extern const Family name##_family;
CAMSHAFT_CPU_FAMILIES(CAMSHAFT_DECLARE)

template <class K>
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const KernelRequest& request) {
  return std::make_unique<K>(machine, request);
}

/// The only tactic of an op that is bound by memory traffic.
inline Offers streaming_offer(const Problem& problem, Symbols symbols) {
  return {{"plain", problem.bytes(symbols) / Machine::cache_bytes(), true}};
}

/// `Family::offers` for such ops.
template <class... Ops>
Offers offer_for(const Machine& /*machine*/, const Problem& problem, Symbols symbols) {
  return (problem.op.is<Ops>() || ...) ? streaming_offer(problem, symbols) : Offers{};
}

}  // namespace camshaft::core::cpu
