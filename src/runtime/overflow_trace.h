#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/plan.h"

namespace camshaft::core {

/// Why a tensor holds infinities or NaN, the gravest last. `own` covers the model's maths and the caller's inputs.
enum class Cause : uint8_t { own, unknown, overflow };

/// What a scan found, and where that arose.
struct Find {
  Cause cause = Cause::own;
  /// A layer's position among all of the program's.
  size_t culprit = 0;
  bool is_output = false;
};

struct OverflowTrace {
  /// Nothing if no scan found anything.
  std::optional<Find> gravest;
  /// The layers whose results were not all finite.
  LayerSet non_finite_layers;
  /// Whether some of those values may come from the model's maths or the caller's inputs.
  bool may_have_own_infinities = false;
  std::vector<Tensor> outputs;
};

/// Runs host inputs a layer at a time, and follows infinities and NaN from where they arise to the plan's scans.
OverflowTrace trace_overflow(const std::shared_ptr<const Plan>& plan, size_t profile,
                             const std::vector<Tensor>& inputs);

/// Runs host inputs with these checkpoints in place of the plan's, and gives the first scan to find one of `suspects`.
std::optional<Scan> first_tripped(const std::shared_ptr<const Plan>& plan, size_t profile,
                                  const std::vector<Checkpoint>& checkpoints, const std::vector<Tensor>& inputs,
                                  Suspects suspects = kNonFinite | kTooLarge);

/// Whether a host tensor holds any of `suspects`.
bool holds(const Tensor& tensor, Suspects suspects);

}  // namespace camshaft::core
