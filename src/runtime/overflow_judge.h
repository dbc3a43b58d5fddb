#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/overflow_trace.h"
#include "runtime/overflow_watch.h"

namespace camshaft::core {

class Session;

/// Decides whether an overflow spoiled a suspect run. It repeats the run, looking at each layer's result, and where
/// that leaves doubt it compares with the same model in FP32 on the CPU.
///
/// Where the model's own values have tripped a scan, it gives the watch other checkpoints, which pass those values and
/// still show any overflow.
class OverflowJudge {
 public:
  OverflowJudge(std::shared_ptr<const Plan> plan, OverflowWatch& watch);
  ~OverflowJudge();

  /// Throws `Overflow` if an answer is spoiled, or if that cannot be ruled out.
  void judge(const Suspicions& suspicions);

 private:
  /// One profile's checkpoints from `Plan::tolerant_checkpoints`.
  struct Tolerance {
    /// The latest to be planned, and for which layers.
    std::optional<std::vector<Checkpoint>> checkpoints;
    LayerSet layers;
    /// The layers of those that the watch is using, unless it uses the plan's.
    std::optional<LayerSet> in_use;
  };

  /// A run's outputs in FP32.
  struct Fp32Outputs {
    std::vector<Tensor> truth;
    /// With an infinity for each value that its 16-bit type cannot hold.
    std::vector<Tensor> overflowed;
  };

  void judge_run(size_t profile, const std::vector<Tensor>& inputs);
  /// Plans checkpoints that also tolerate these layers' infinities. It returns false if it already has them.
  bool tolerate(size_t profile, LayerSet layers);
  /// Whether the run trips none of the tolerant checkpoints, which proves it unspoiled. If so, the watch gets them.
  bool passes_tolerant_checkpoints(size_t profile, const std::vector<Tensor>& inputs);
  void use_plan_checkpoints(size_t profile);
  void compare_with_fp32(size_t profile, const std::vector<Tensor>& inputs, const OverflowTrace& trace);
  /// Of the tolerant checkpoints. Among layers that all give infinities, it is the likeliest to have overflowed.
  std::optional<size_t> first_layer_beyond_limit(size_t profile, const std::vector<Tensor>& inputs) const;
  /// Nothing if the model cannot run on the CPU.
  std::optional<Fp32Outputs> run_in_fp32(const std::vector<Tensor>& inputs);

  std::shared_ptr<const Plan> plan_;
  OverflowWatch& watch_;
  std::unique_ptr<Session> fp32_;
  std::vector<Tolerance> tolerances_;
};

}  // namespace camshaft::core
