#pragma once

#include <optional>

#include "camshaft/check.h"
#include "compiler/compile_plan.h"

namespace camshaft::core {

/// Runs `plan`, which was made from `model`, a layer at a time, and compares it with plain loops in FP32. `written` is
/// the imported graph that `model` came from, if that is at hand. The layers are in the order of the profile's.
CheckReport check_layers(const Model& model, const std::shared_ptr<const Plan>& plan,
                         const std::optional<Graph>& written, const Backends& backends, const Sample& sample);

}  // namespace camshaft::core
