#pragma once

#include "camshaft/explain.h"
#include "compiler/compile_plan.h"

namespace camshaft::core {

/// `profile_plan` is one of those that `compile_plan` made of `model` for `backend`.
Explanation explain(const Model& model, const ProfilePlan& profile_plan, const Backend& backend,
                    const LoadOptions& options);

}  // namespace camshaft::core
