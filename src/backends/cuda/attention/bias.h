#pragma once

#include "backends/cuda/operands/tensors.h"

namespace camshaft::core::cuda {

/// An attention's bias expression with its operands, as attention/bias.cuh reads it. `expr` may be empty.
/// `ops::FlexAttention` says what shapes the operands have.
Record bias_expression(const Expr& expr, std::span<const Bound> operands, int64_t key_columns);

/// About how many registers the operands take for a tile of 16 queries and `keys` keys.
int bias_registers(const Expr& expr, std::span<const Bound> operands, int64_t key_columns, int keys);

}  // namespace camshaft::core::cuda
