#pragma once

#include "lowering/lowering.h"

namespace camshaft::trt {

/// Checks a configuration's profiles against the network's inputs, and gathers what lowering needs of both.
BuildSettings build_settings(const INetworkDefinition& network, const IBuilderConfig& config);

}  // namespace camshaft::trt
