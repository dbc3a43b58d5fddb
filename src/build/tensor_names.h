// The model's names for the values of its optimised graph, under which their ranges are given and reported.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "camshaft/options.h"
#include "ir/graph.h"

namespace camshaft::core {

/// A calibration cache holds each range divided by this, in FP32.
constexpr double kCacheSteps = 127;

void require_valid(const Ranges& ranges);

/// The name of each node's result, by the node's name. Unset where results have their nodes' names.
using ResultNames = std::optional<std::map<std::string, std::string>>;

/// A value that is no tensor of the model, such as one inside an LSTM, is called "<node>#<number>".
class TensorNames {
 public:
  TensorNames(const Graph& imported, const Graph& optimized, ResultNames results);

  /// Whether the model has a tensor of that name.
  bool knows(const std::string& name) const { return known_.contains(name); }
  /// The range of a value of the optimised graph, if `ranges` covers it.
  std::optional<double> find(const Ranges& ranges, Value value) const;
  void record(Ranges& ranges, Value value, double range) const;

 private:
  /// The names of one tensor and of its reshapes and transposes.
  using Aliases = std::vector<std::string>;

  std::optional<std::string> result_name(const std::string& node) const;
  std::map<std::string, Aliases> aliases_in(const Graph& imported) const;

  ResultNames results_;
  std::set<std::string> known_;
  /// By value. It has several parts where projections were merged.
  std::vector<std::vector<Aliases>> parts_;
};

}  // namespace camshaft::core
