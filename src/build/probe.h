#pragma once

#include <map>

#include "build/realize.h"

namespace camshaft::core {

/// Runs a miniature of `graph` in FP32 on made-up inputs, which shows the overflow that its weights cause. It gives the
/// largest finite magnitude of the stored FP32 values, by their origin.
/// It runs on the host whatever the device, gives the same each time, and does work in proportion to the weights. What
/// it cannot run is made up too, so it throws only if the caller cancels.
std::map<Origin, double> probe_magnitudes(const Graph& graph, const Backends& backends, const Monitor& monitor);

}  // namespace camshaft::core
