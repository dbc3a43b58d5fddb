#pragma once

#include "ir/expr_edit.h"

namespace camshaft::core::passes {

/// `expr` with constant instructions computed, identities such as x * 1 removed, and small powers as products.
/// Results are the same but for the sign of a zero and the last bit of a power.
Expr simplified(const Expr& expr);

/// Whether every value of `from` is also one of `to`.
bool is_lossless(DType from, DType to);

}  // namespace camshaft::core::passes
