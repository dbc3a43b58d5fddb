// Floating-point arithmetic on sizes, as in `floor(height * 0.7)`. A real number is a `Dim` that holds the bits of a
// double, so the host rounds each step as a kernel would, and nothing is read back from the device.
#pragma once

#include <optional>

#include "ir/dim.h"
#include "ir/expr.h"

namespace camshaft::core {

Dim real_constant(double value);

/// An instruction whose arguments, of type `from`, or whose result are floats. Nothing if it has no formula.
std::optional<Dim> real_formula(const Instruction& instruction, DType from, const Dim& a, const Dim& b);

}  // namespace camshaft::core
