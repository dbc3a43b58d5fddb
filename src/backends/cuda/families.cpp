#include <algorithm>

#include "backends/cuda/family.h"

// One entry for each `const Family`, so that adding one touches nothing else.
// clang-format off
#define CAMSHAFT_FAMILIES(X) \
  /* Attention on Hopper, and what goes with attention. */ \
  X(attention_wgmma) X(attention_projected) X(block_mask) X(pack_tokens) X(rotary) \
  /* Tensor cores through wgmma. */ \
  X(wgmma_gemm) X(wgmma_stem) X(wgmma_transposed) X(wgmma_upsampled) X(wgmma_norm) X(wgmma_gated) \
  X(wgmma_pooled) X(wgmma_rotated) \
  /* Other kernels that have a layer's static sizes compiled in. */ \
  X(attention_mma) X(attention_plain) X(register_rows) X(channel_reduce) X(sliding_window) X(inverted_residual) \
  X(mma_gemm) X(recurrent) X(gathered_maths) X(quantize_rows) \
  /* For the steps of a decoder. */ \
  X(decode_attention) X(few_rows) X(unpacked_product) X(quantized_plain) X(sample) \
  /* General kernels. */ \
  X(pointwise) X(from_dims) X(general_gemm) X(pooling) X(reduction) X(scan) X(top_k) X(indexing) X(special) \
  X(matrix_vector)
// clang-format on

namespace camshaft::core::cuda {

#define CAMSHAFT_DECLARE(name) extern const Family name##_family;
CAMSHAFT_FAMILIES(CAMSHAFT_DECLARE)

std::span<const Family* const> families() {
#define CAMSHAFT_ADDRESS(name) &name##_family,
  static const std::vector<const Family*> all = {CAMSHAFT_FAMILIES(CAMSHAFT_ADDRESS)};
  return all;
}

double streaming_cost(const Problem& problem, Symbols symbols, const Target& target, double efficiency) {
  return kLaunchCost + problem.bytes(symbols) / target.bytes_per_microsecond / efficiency;
}

std::vector<Tactic> cheapest(std::vector<Tactic> tactics, size_t count) {
  std::vector<Tactic> kept;
  while (kept.size() < count && !tactics.empty()) {
    kept.push_back(*std::ranges::min_element(tactics, {}, &Tactic::cost));
    std::erase_if(tactics, [&](const Tactic& tactic) { return tactic.variant == kept.back().variant; });
  }
  return kept;
}

}  // namespace camshaft::core::cuda
