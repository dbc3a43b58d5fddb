#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "runtime/overflow_watch.h"

namespace camshaft::core {

class Session;

/// Decides whether an overflow spoiled a suspect run. It repeats the run, looking at each layer's result, and where
/// that leaves doubt it compares with the same model in FP32 on the CPU.
class OverflowJudge {
 public:
  OverflowJudge(std::shared_ptr<const Plan> plan, OverflowWatch& watch);
  ~OverflowJudge();

  /// Throws `Overflow` if the answer is spoiled. Otherwise it returns whether it has muted a scan, which it does once
  /// the model's own values have tripped that scan repeatedly.
  bool judge(const Suspicion& suspicion);

 private:
  /// The outputs in FP32, then a flag for whether any value was too large for its narrow type. Nothing if the model
  /// cannot run on the CPU.
  std::optional<std::vector<Tensor>> run_in_fp32(const std::vector<Tensor>& inputs);

  std::shared_ptr<const Plan> plan_;
  OverflowWatch& watch_;
  std::unique_ptr<Session> fp32_;
  /// By profile, checkpoint and scan: what the model's own values have tripped it with.
  std::map<std::tuple<size_t, size_t, size_t>, Suspects> false_alarms_;
};

}  // namespace camshaft::core
