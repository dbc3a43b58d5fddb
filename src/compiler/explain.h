#pragma once

#include "camshaft/explain.h"
#include "compiler/compile_plan.h"

namespace camshaft::core {

/// `variant` is one of those that `realize` made of `model` for `backend`.
Explanation explain(const Model& model, const Variant& variant, const Backend& backend, const LoadOptions& options);

}  // namespace camshaft::core
