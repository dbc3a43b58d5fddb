// The two halves of a build: from an imported graph to a portable model, and from that to a plan for one device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/weight_store.h"
#include "compiler/plan/kernel_maker.h"
#include "passes/state/state_layout.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// The 8-bit precisions use FP16 between their products.
constexpr bool may_use_halves(Precision precision) {
  return precision != Precision::fp32 && precision != Precision::tf32;
}

/// What holds on every device.
struct Model {
  Graph graph;
  Precision precision = Precision::fp32;
  std::vector<std::string> disabled_passes = {};
  std::vector<Profile> profiles = std::vector<Profile>(1);
  /// The build chose its FP16 or BF16, so an overflow of them is an error and not the model's own arithmetic.
  bool is_narrowed = false;
  StateLayout state = {};
};

/// What was worked out for one device.
struct Tuning {
  /// The device's name and architecture. Tactics carry over where this is the same.
  std::string device;
  /// Code carries over where this is the same.
  std::string fingerprint;
  /// As `choices_text` writes them. It holds no timings, so the same choices give the same plan.
  std::string tactics;
  CodeTable code;
};

/// `graph`, with weights of its own in place of those that point into a file or the caller's bytes.
Graph own_weights(const Graph& graph, Tensor (*copy)(const Tensor&) = stored);

struct Backends {
  std::shared_ptr<const Backend> device;
  /// Runs the layers for which the device has no tactic. Its kernels may outlive it.
  std::shared_ptr<const Backend> reference;
  /// The CPU, for the builder's own small runs, which must not wait for a compiler.
  std::shared_ptr<const Backend> host = reference;
};

/// Fuses, lowers and tunes. What `tuning` already holds is used where it still applies, and it is brought up to date.
std::shared_ptr<const Plan> compile_plan(const Model& model, Tuning& tuning, const Backends& backends,
                                         const LoadOptions& options, Monitor& monitor);

/// The model as layers, before tuning. With `diagnoses`, each says why it was fused no further.
Program lower_for(const Model& model, const Backend& backend, bool diagnoses = false);

}  // namespace camshaft::core
