// Whether an overflow has harmed one output of a run. `allowed` is the relative error that rounding can explain.
#pragma once

#include "camshaft/tensor.h"

namespace camshaft::core {

/// `truth` is the output in FP32, and `overflowed` the same but with an infinity for each value that its 16-bit type
/// cannot hold. Those two differ by no rounding, so they show which elements the overflow reaches. Each of those is
/// judged by its own size, however large or many the others are.
bool has_spoiled_element(const Tensor& result, const Tensor& truth, const Tensor& overflowed, double allowed);

/// Judges by the whole output's norm. It serves for an overflow inside a kernel, of a value that the graph lacks.
bool differs_overall(const Tensor& result, const Tensor& truth, double allowed);

}  // namespace camshaft::core
