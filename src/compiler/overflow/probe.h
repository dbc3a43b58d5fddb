#pragma once

#include <map>

#include "compiler/compile_plan.h"
#include "passes/pipeline.h"

namespace camshaft::core {

/// Runs a miniature of `graph` in FP32 on made-up inputs, which shows the overflow and underflow that its weights
/// cause. It gives the stored FP32 values' magnitudes, by their origin. `faintest` is set only for a small value that
/// later weights magnify. It runs on the host whatever the device, gives the same each time, and does work in
/// proportion to the weights. What it cannot run is made up too, so it throws only if the caller cancels.
std::map<Origin, passes::Range> probe_magnitudes(const Graph& graph, const Backends& backends, const Monitor& monitor);

/// From the same run: for each linear layer, by its first name, how much an error matters in each column of its
/// weights. A few channels of a language model's activations are far larger than the rest, whatever the text.
std::map<std::string, std::vector<float>> probe_importance(const Graph& graph, const Backends& backends,
                                                           const Monitor& monitor);

}  // namespace camshaft::core
