#pragma once

#include "build/realize.h"
#include "camshaft/explain.h"

namespace camshaft::core {

/// `variant` is one of those that `realize` made of `model` for `backend`.
Explanation explain(const Model& model, const Variant& variant, const Backend& backend, const LoadOptions& options);

}  // namespace camshaft::core
