#pragma once

#include "compiler/plan/kernel_maker.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// Makes the kernel of every tactic that the plan has chosen, and returns their compiled code. Equal layers with the
/// same weights share a kernel, across profiles too. Fallback layers get theirs from `reference`.
CodeTable make_kernels(Plan& plan, const Backend& reference, bool allow_fallback, KernelMaker& maker, Monitor& monitor);

/// Copies to the device the constants that those kernels read, once for all profiles.
void upload_constants(Plan& plan);

}  // namespace camshaft::core
