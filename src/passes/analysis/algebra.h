#pragma once

#include <optional>

#include "ir/expr.h"

namespace camshaft::core::passes {

/// Copies `expr`, offering `replace` each instruction with its arguments already in the copy.
Expr transformed(const Expr& expr, const std::function<std::optional<Reg>(Expr&, const Instruction&)>& replace);

/// `expr` with constant instructions computed, identities such as x * 1 removed, and small powers as products.
/// Results are the same but for the sign of a zero and the last bit of a power.
Expr simplified(const Expr& expr);

/// Whether every value of `from` is also one of `to`.
bool is_lossless(DType from, DType to);

}  // namespace camshaft::core::passes
