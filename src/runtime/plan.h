#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "camshaft/options.h"
#include "runtime/backend.h"
#include "runtime/overflow_guard.h"
#include "runtime/program.h"

namespace camshaft::core {

/// A tactic that takes over where a layer is much smaller or larger than at the tuning shape.
struct BucketTactic {
  /// From this step on, the layer has longer sums rather than more results.
  static constexpr int kFirstDeepStep = 11;

  /// The bucket that it was chosen for, in steps from that shape. It is negative for smaller ones.
  int step = 0;
  /// It is used where the layer's `measure` is beyond this.
  double threshold = 0;
  Tactic tactic;
  std::shared_ptr<const Kernel> kernel = {};

  /// The number of results, or for a deep step, the work for each result over their number.
  double measure(const Layer& layer, Symbols symbols) const;
};

/// What was chosen for one layer.
struct ReadyLayer {
  Tactic tactic;
  double tuned_ms = 0;
  /// It runs on the reference back end in place of the device.
  bool fallback = false;
  std::shared_ptr<const Kernel> kernel = {};
  /// On each side, the nearest first.
  std::vector<BucketTactic> bucket_tactics = {};

  const Kernel& kernel_for(const Layer& layer, Symbols symbols) const;
};

/// The program as tuned for one profile.
struct ProfilePlan {
  Profile profile;
  /// The symbol values that it was tuned at.
  Ints tuning;
  Program program;
  /// By block, then by layer.
  std::vector<std::vector<ReadyLayer>> layers;
  /// By buffer: the constants that kernels read from the device.
  std::vector<std::shared_ptr<void>> constants;
  OverflowGuard guard = {};

  size_t activation_bytes() const;
};

/// Calls `visit(layer, ready_layer)` for each layer of a `ProfilePlan`, block by block.
void for_each_layer(auto& profile_plan, const auto& visit) {
  for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
    for (size_t i = 0; i < profile_plan.layers[b].size(); ++i)
      visit(profile_plan.program.blocks[b].layers[i], profile_plan.layers[b][i]);
  }
}

/// Everything that running needs. It is immutable, and contexts share it.
struct Plan {
  std::shared_ptr<const Backend> backend;
  /// At least one. They have the same inputs and outputs.
  std::vector<ProfilePlan> profile_plans;
  /// For a guarded plan: builds the model for the CPU as `passes::widen` leaves it, to judge an overflow by.
  std::function<std::shared_ptr<const Plan>()> in_fp32 = {};
  /// For a guarded plan: checkpoints that show any overflow, as the guard's do, but which the infinities and NaN that
  /// these layers give for other reasons do not trip, where that can be arranged.
  std::function<std::vector<Checkpoint>(const ProfilePlan&, const LayerSet&)> tolerant_checkpoints = {};

  const Program& program() const { return profile_plans.front().program; }
  /// Whether a block runs with no help from the host.
  bool stays_on_device(const std::vector<ReadyLayer>& block) const;
  bool capturable() const;
};

}  // namespace camshaft::core
