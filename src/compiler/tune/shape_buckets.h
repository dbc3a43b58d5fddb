// The shapes, away from the tuning shape, for which a layer may get other tactics.
#pragma once

#include <map>
#include <optional>

#include "runtime/plan.h"

namespace camshaft::core {

/// Shapes by step, each about eight times the size of the one before it. Step zero is the tuning shape.
/// Tactics files name a bucket by its step, so the way that they are found is part of that format.
class ShapeBuckets {
 public:
  /// The symbols' values by step.
  using Steps = std::map<int, Ints>;

  explicit ShapeBuckets(const ProfilePlan& profile_plan);

  /// The likely shapes, which are the same for all layers: up to three steps down, and three up.
  const Steps& steps() const { return steps_; }
  /// Steps 4 to 9 go on from there, growing the sizes on which the layer's output depends.
  Steps wider(const Layer& layer) const;
  /// Steps from `BucketTactic::kFirstDeepStep` grow only the sizes that the layer sums over, from the tuning shape.
  Steps deeper(const Layer& layer) const;

  /// Nothing if the layer has no such step.
  std::optional<Ints> shape_at(const Layer& layer, int step) const;
  /// `tactic`, taking over halfway to `step` from the step before. Nothing if the layer's size does not change between
  /// the two.
  std::optional<BucketTactic> bucket_tactic(const Layer& layer, int step, const Tactic& tactic) const;

 private:
  /// A size of the inputs. It is likely to lie between `min` and `max`, and cannot pass `limit`.
  struct Axis {
    int32_t symbol;
    int64_t min, max, limit;
    bool is_batch;
  };

  void find_axes(const ProfilePlan& profile_plan);
  bool take_step(int direction, Ints& symbols) const;
  Steps grow(Ints symbols, const std::vector<Axis>& axes, int first_step, int last_step) const;
  /// The steps among which `step` lies, with the tuning shape.
  Steps steps_around(const Layer& layer, int step) const;

  const Program& program_;
  std::vector<Axis> axes_;
  Steps steps_;
};

}  // namespace camshaft::core
