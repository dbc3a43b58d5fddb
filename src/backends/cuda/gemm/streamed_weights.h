// A product's weights with K contiguous, as models store them. Kernels for any number of rows can read that layout, so
// a decoder's prompt and steps share one copy.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"
#include "backends/cuda/gemm/gemm_desc.h"

namespace camshaft::core::cuda {

/// Whether a kernel can copy rows of `weights`, [column, K], in pieces of 16 bytes.
bool has_streamable_rows(const Operand& weights);
/// `weights` if so. Otherwise they must be packable, and it gives a copy that has, which all kernels share.
Bound streamable(KernelSpec& spec, const Bound& weights);

/// The weights as [column, K], if they are one matrix of 16-bit floats that a GEMM cannot pack for itself, and
/// `streamable` takes.
std::optional<Bound> unpacked_matrix(const Source& source);

}  // namespace camshaft::core::cuda
