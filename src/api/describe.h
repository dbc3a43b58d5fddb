// The core's types as the public API shows them.
#pragma once

#include "camshaft/info.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// The reverse of `describe`. Its dynamic sizes serve only to be printed and to check tensors by.
Type type_of(const TensorInfo& info);

TensorInfo describe(const std::string& name, const Type& type);
std::vector<TensorInfo> describe(const std::vector<Port>& ports);
std::vector<LayerInfo> describe_layers(const ProfilePlan& profile_plan);

}  // namespace camshaft::core
