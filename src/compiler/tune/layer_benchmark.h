#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "runtime/session.h"

namespace camshaft::core {

/// Whether it rounds a sum to an 8-bit integer. Another order of summing then moves a few values by one.
bool rounds_to_bytes(const Problem& problem);
/// The relative error that such moves explain.
constexpr double kRoundedByteAllowance = 5e-3;

/// Runs candidate kernels for one layer at a time, on its real weights and seeded random activations.
class LayerBenchmark {
 public:
  struct Step {
    const Layer* layer;
    const Kernel* kernel;
  };

  LayerBenchmark(const Backend& backend, const Program& program, Symbols symbols);

  /// Takes up `layer`. The `trusted` steps compute what its outputs should be.
  void begin(const Layer& layer, const std::vector<Step>& trusted);
  double milliseconds(const Kernel& kernel);
  /// The relative error of the kernel's outputs, over what rounding can explain: at most 1 passes.
  double error(const Kernel& kernel);

 private:
  Call call(const Step& step);
  void fill(size_t buffer);
  std::optional<double> milliseconds_from_dram(const Call& usual);
  std::vector<Tensor> sample_outputs();

  const Backend& backend_;
  const Program& program_;
  Symbols symbols_;
  std::unique_ptr<Queue> queue_;
  QueueScope scope_;
  Arena memory_;
  const Layer* layer_ = nullptr;
  std::map<size_t, size_t> regions_;  // By buffer.
  std::map<size_t, std::shared_ptr<void>> constants_;
  std::map<std::pair<size_t, int64_t>, std::shared_ptr<void>> weight_copies_;  // By buffer and copy.
  std::array<Tensor, kDTypeCount> noise_;
  std::vector<void*> pointers_;
  std::vector<Tensor> expected_;
};

}  // namespace camshaft::core
