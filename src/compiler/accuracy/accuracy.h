// How far a plan's outputs are from the right ones.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "camshaft/engine.h"
#include "compiler/accuracy/sample_runner.h"

namespace camshaft::core {

/// ||actual - right|| / ||right|| for floats, and for other types the share of elements that differ. It is infinite if
/// the shapes differ, or if only one side is finite somewhere.
double error_of(const Tensor& actual, const Tensor& right);

/// By output: whether it depends on unseeded random numbers, so that no two runs agree.
std::vector<bool> random_outputs(const Graph& graph);

struct Measurement {
  /// For a float output, its error on the worst sample. For others, the share that differ over all samples.
  Accuracy errors;
  /// Why a run failed, as one spoiled by overflow does. Every error is then infinite.
  std::string failure = {};
  /// The mean over samples and outputs. It tells two plans apart more surely than the worst does.
  double mean = 0;

  double worst() const;
};

/// Samples with their right outputs, against which plans are measured.
class AccuracyMeter {
 public:
  /// `exact` gives the right outputs. Those that are random are not measured.
  AccuracyMeter(std::vector<Sample> samples, const Model& exact, const Backends& backends, const LoadOptions& options,
                const Monitor& monitor);

  size_t sample_count() const { return samples_.size(); }
  const std::vector<std::string>& unmeasured() const { return unmeasured_; }
  /// It stops at the sample that takes an error past `enough`.
  Measurement measure(SampleRunner runner, double enough = INFINITY) const;

 private:
  struct Output {
    size_t index;
    std::string name;
    /// By sample.
    std::vector<Tensor> right = {};
    int64_t elements = 0;
  };

  std::vector<Sample> samples_;
  std::vector<Output> outputs_;
  std::vector<std::string> unmeasured_;
};

}  // namespace camshaft::core
