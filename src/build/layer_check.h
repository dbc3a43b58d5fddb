#pragma once

#include "build/realize.h"
#include "camshaft/check.h"

namespace camshaft::core {

/// Runs `plan` a layer at a time, and beside it the same layers on the reference back end with every 16-bit float
/// widened to FP32. One entry for each layer that ran, in the order of the profile's layers.
std::vector<LayerCheck> check_layers(const Model& model, const Plan& plan, const Backends& backends,
                                     const Sample& sample);

}  // namespace camshaft::core
