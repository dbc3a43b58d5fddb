// Moving a norm's gain, shift and centring into the weights of the GEMM that reads it.
#pragma once

#include <vector>

#include "backends/cuda/gemm/sm90/pack.h"

namespace camshaft::core::cuda::wgmma {

/// Whether a norm's epilogue is `acc * gain + shift`, with constants that differ only from column to column.
bool is_affine(const Problem& norm);
/// False if the shift is zero whatever the constants hold.
bool may_shift(const Problem& norm);

/// For each column.
struct Affine {
  std::vector<float> gain, shift;
};

Affine affine_of(const Problem& norm, Constants constants);

/// With these, norm(x) W is (x weights) * unscale / deviation(x) + shift.
struct FoldedWeights {
  Tensor weights;  ///< [K, column], in W's type.
  Tensor shift;    ///< [column], in FP32.
  float unscale = 1;
};

/// `weights` is [column, 1, 1, K], in a 16-bit float.
FoldedWeights fold(const Affine& affine, bool centers, const Operand& weights, const Tensor& buffer);

}  // namespace camshaft::core::cuda::wgmma
