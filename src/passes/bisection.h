// $CAMSHAFT_STOP_AFTER_STEP=N runs only the first N steps of the pipeline, and prints the graph that they leave.
// The engine is still built, so a binary search on N finds the pass that makes a result wrong.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace camshaft::core::passes {

class Bisection {
 public:
  /// Throws if the variable is set to anything but a number from 0 to `step_count`.
  explicit Bisection(size_t step_count);

  /// Steps count from 1.
  bool skips(size_t step) const { return step > last_step_; }
  /// Prints `graph` on standard error if this is the step to stop after. Step 0 is the import.
  void after(size_t step, std::string_view name, const Graph& graph) const;

 private:
  size_t step_count_;
  size_t last_step_ = SIZE_MAX;
};

}  // namespace camshaft::core::passes
