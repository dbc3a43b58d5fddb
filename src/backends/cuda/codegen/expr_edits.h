// Small rewrites of an `Expr` that let a skeleton take over part of it.
#pragma once

#include "ir/expr.h"

namespace camshaft::core::cuda {

inline Expr plain_acc(DType type) {
  Expr expr;
  return expr.finish(expr.acc(type));
}

/// `expr` with `acc` in the place of instruction `replaced`.
Expr with_acc_at(const Expr& expr, Reg replaced);

/// `expr` without the casts that a kernel gets for nothing: that of a 16-bit `acc` to FP32, in which it is held anyway,
/// and a last one from FP32 to 16 bits, which the store repeats.
Expr without_idle_casts(const Expr& expr);

}  // namespace camshaft::core::cuda
