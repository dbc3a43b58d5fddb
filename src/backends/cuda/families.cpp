#include "backends/cuda/family.h"

// One line for each `const Family`, so that adding one touches nothing else.
// clang-format off
#define CAMSHAFT_FAMILIES(X) \
  /* Tensor cores through wgmma. */ \
  X(wgmma_products) \
  X(wgmma_stems) \
  X(wgmma_transposed) \
  X(wgmma_norms) \
  \
  /* Attention, rows, depthwise, pooling and mma.sync. */ \
  X(attention_mma) \
  X(attention_plain) \
  X(register_rows) \
  X(channel_reduce) \
  X(sliding_window) \
  X(inverted_residual) \
  X(mma_product) \
  X(gathered_maths) \
  \
  /* General kernels. */ \
  X(pointwise_family) X(from_dims_family) X(product_family) X(pooling_family) X(reduction_family) X(scan_family) \
  X(top_k_family) X(indexing_family) X(special_family) X(matrix_vector_family) \
  /* The end. */
// clang-format on

namespace camshaft::core::cuda {

#define CAMSHAFT_DECLARE(name) extern const Family name;
CAMSHAFT_FAMILIES(CAMSHAFT_DECLARE)

std::span<const Family* const> families() {
#define CAMSHAFT_ADDRESS(name) &name,
  static const std::vector<const Family*> all = {CAMSHAFT_FAMILIES(CAMSHAFT_ADDRESS)};
  return all;
}

}  // namespace camshaft::core::cuda
