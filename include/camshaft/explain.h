// Why an engine's layers are as they are, and what the device could do.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "camshaft/engine.h"

namespace camshaft {

struct LayerExplanation {
  /// The type that it multiplies in ("float16", "tf32", "int8"), or if it has no GEMM, the type of its result.
  std::string precision;
  /// The operations of its matrix products and convolutions at the tuning shapes, by the type that they multiply in.
  std::map<std::string, double> flops;
  /// False where its sizes, or how often it runs, depend on data.
  bool work_is_known = true;
  /// A sentence for each fusion that it could not have.
  std::vector<std::string> declined;
};

struct Explanation {
  /// For each input, the shape that the profile was tuned at.
  std::vector<std::vector<int64_t>> input_shapes;
  /// One for each of `Engine::layers`.
  std::vector<LayerExplanation> layers;
};

/// Fuses the model again, noting each refusal. Where layers could have been one kernel and are not, it quotes the times
/// of both: from the timing cache, else by tuning, or with `options.tune` off, from the cost model.
CAMSHAFT_API Explanation explain(const Engine& engine, size_t profile = 0, const LoadOptions& options = {});

/// The shape of each input at which a profile was tuned. Empty for an engine that is built on first use.
CAMSHAFT_API std::vector<std::vector<int64_t>> tuning_shapes(const Engine& engine, size_t profile = 0);

/// The most operations a second that a GPU ("cuda:0") can do in dense GEMMs, by `LayerExplanation::precision`.
/// They are calculated from its multiprocessors and top clock. Empty for any other device.
CAMSHAFT_API std::map<std::string, double> peak_flops(const std::string& device);

}  // namespace camshaft
