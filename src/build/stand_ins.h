// Tactics for the far parts of a dynamic range, where those chosen at the tuning shape would be slow.
#pragma once

#include <map>

#include "build/tuner.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// Shapes on either side of a variant's tuning shape, each about eight times the size of the one below.
/// Tactics text names them by step, so the way that they are found is part of that format.
class Ladder {
 public:
  explicit Ladder(const Variant& variant);

  /// By step, negative for the smaller shapes. Step zero is the tuning shape.
  const std::map<int, Ints>& steps() const { return steps_; }
  /// `tactic`, taking over halfway to `step` from the step before. Nothing if the layer is no other size there.
  std::optional<StandIn> stand_in(const Layer& layer, int step, const Tactic& tactic) const;

 private:
  std::map<int, Ints> steps_;
};

/// At each step, the cost model's favourite is timed against the tactic in use, and if it wins and is right, it
/// becomes one of the layer's stand-ins. Only the layers in `standings` are looked at.
void find_stand_ins(Variant& variant, const Standings& standings, const TunerSetup& setup);

}  // namespace camshaft::core
