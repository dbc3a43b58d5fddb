#include "compiler/accuracy/accuracy.h"

#include <algorithm>

#include "base/difference.h"
#include "base/error.h"
#include "base/memory.h"
#include "ir/rewrite.h"
#include "ops/special.h"

namespace camshaft::core {
namespace {

double share_that_differs(const Tensor& actual, const Tensor& right) {
  const size_t width = size_of(right.dtype());
  const std::string_view got = bytes_of(actual), wanted = bytes_of(right);
  size_t differing = 0;
  for (size_t at = 0; at < wanted.size(); at += width) {
    if (got.substr(at, width) != wanted.substr(at, width)) ++differing;
  }
  return differing == 0 ? 0 : static_cast<double>(differing) / static_cast<double>(right.size());
}

bool draws_random_numbers(const Node& node) {
  for (const Subgraph& body : subgraphs_of(node.op)) {
    if (std::any_of(body->nodes().begin(), body->nodes().end(), draws_random_numbers)) return true;
  }
  return node.op.is<ops::RandomSeed>();
}

}  // namespace

double error_of(const Tensor& actual, const Tensor& right) {
  if (actual.shape() != right.shape()) return INFINITY;
  const Tensor typed = convert(actual, right.dtype());
  if (!is_float(right.dtype())) return share_that_differs(typed, right);
  Difference difference;
  difference.add(right.dtype(), typed.data(), right.data(), right.size());
  return difference.relative();
}

std::vector<bool> random_outputs(const Graph& graph) {
  std::vector<bool> is_random(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const bool reads_random =
        std::any_of(node.inputs.begin(), node.inputs.end(), [&](Value input) { return is_random[input.index()]; });
    for (const Value output : node.outputs) is_random[output.index()] = reads_random || draws_random_numbers(node);
  }
  std::vector<bool> by_output;
  for (const NamedValue& output : graph.outputs()) by_output.push_back(is_random[output.value.index()]);
  return by_output;
}

double Measurement::worst() const {
  double worst = 0;
  for (const auto& [name, error] : errors) worst = std::max(worst, error);
  return worst;
}

AccuracyMeter::AccuracyMeter(std::vector<Sample> samples, const Model& exact, const Backends& backends,
                             const LoadOptions& options, const Monitor& monitor)
    : samples_(std::move(samples)) {
  const std::vector<bool> is_random = random_outputs(exact.graph);
  for (size_t i = 0; i < is_random.size(); ++i) {
    const std::string& name = exact.graph.outputs()[i].name;
    if (is_random[i]) {
      unmeasured_.push_back(name);
    } else {
      outputs_.push_back({i, name});
    }
  }
  SampleRunner runner(exact, backends, options);
  for (size_t done = 0; done < samples_.size(); ++done) {
    monitor.tick("calibrate", done, samples_.size());
    const std::vector<Tensor> results = runner.run(samples_[done]);
    for (Output& output : outputs_) {
      output.right.push_back(results[output.index]);
      output.elements += results[output.index].size();
    }
  }
}

Measurement AccuracyMeter::measure(SampleRunner runner, double enough) const {
  Measurement measurement;
  try {
    for (size_t sample = 0; sample < samples_.size() && measurement.worst() <= enough; ++sample) {
      const std::vector<Tensor> results = runner.run(samples_[sample]);
      for (const Output& output : outputs_) {
        const Tensor& right = output.right[sample];
        const double error = error_of(results[output.index], right);
        measurement.mean += error / static_cast<double>(samples_.size() * outputs_.size());
        double& so_far = measurement.errors[output.name];
        // A sample may hold one label, whose share alone is all or nothing.
        if (is_float(right.dtype()) || right.size() == 0) {
          so_far = std::max(so_far, error);
        } else {
          so_far += error * static_cast<double>(right.size()) / static_cast<double>(output.elements);
        }
      }
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    // The exact model ran on every sample, so the lower precision is at fault.
    measurement.failure = error.what();
    measurement.mean = INFINITY;
    for (const Output& output : outputs_) measurement.errors[output.name] = INFINITY;
  }
  return measurement;
}

}  // namespace camshaft::core
