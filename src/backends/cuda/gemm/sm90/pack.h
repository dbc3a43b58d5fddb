// Puts operands into the layouts that the GEMM kernel loads: constants on the host, and the rest by a launch.
#pragma once

#include "backends/cuda/gemm/sm90/args.h"
#include "backends/cuda/gemm/sm90/config.h"

namespace camshaft::core::cuda::wgmma {

// These append to `packed`.
void pack_weights(const GemmConfig& config, Constants constants, Symbols symbols, Bytes& packed);
void pack_second_gemm_weights(const GemmConfig& config, Constants constants, Bytes& packed);
/// As `OutputArgs::column_values`, for at least `columns` columns.
void pack_column_values(std::span<const Bound> operands, int64_t columns, Constants constants, Bytes& packed);

/// How to make the copy which the first source's `InputAccess` asks for.
GatherArgs gather_input(const GemmConfig& config, const View& rows, Symbols symbols);
/// How to pack the first source's weights.
GatherArgs gather_weights(const GemmConfig& config, Symbols symbols);

}  // namespace camshaft::core::cuda::wgmma
