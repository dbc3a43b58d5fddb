// Rewrites of an `Expr`.
#pragma once

#include <optional>

#include "ir/expr.h"

namespace camshaft::core {

/// Gives the register that takes an instruction's place in the copy, or nothing to copy the instruction as it is.
/// The instruction's arguments are already those of the copy, and `position` is its place in the original.
using Replacement = std::function<std::optional<Reg>(Expr& copy, const Instruction& instruction, Reg position)>;
Expr transformed(const Expr& expr, const Replacement& replace);

/// The expression that gives `acc` as it is.
Expr bare_acc(DType type);
/// The expression that gives an operand as it is.
Expr bare_load(size_t operand, DType type);
/// `expr` with `acc` in the place of instruction `replaced`.
Expr with_acc_at(const Expr& expr, Reg replaced);
/// `expr` without the casts that a kernel gets for nothing: that of a 16-bit `acc` to FP32, in which it is held anyway,
/// and a last one from FP32 to 16 bits, which the store repeats.
Expr without_idle_casts(const Expr& expr);

/// An epilogue as rest(clamp(acc + addends)). Kernels do a bias, a residual and a clamp more cheaply than other maths.
struct EpilogueParts {
  /// The operands that are added, in order.
  Ints addends;
  std::optional<double> low, high;
  /// Its `acc` is the clamped sum.
  Expr rest;

  bool has_rest() const { return rest[rest.result()].opcode != Opcode::acc; }
};

/// Follows `acc` for as long as the kernel can do the steps. `takes_addend` is asked about each operand in turn.
EpilogueParts split_epilogue(const Expr& epilogue, const std::function<bool(int64_t operand)>& takes_addend,
                             bool takes_clamp);

}  // namespace camshaft::core
