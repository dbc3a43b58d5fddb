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
/// Of a node that splits a tensor, the k-th part that is used is under "<node>\n<k>".
using ResultNames = std::optional<std::map<std::string, std::string>>;

/// A value that is no tensor of the model, such as one inside an LSTM, is called "<node>#<number>". One that is only a
/// part of a tensor, as when rows that nothing reads are not computed, is called "<node>#part<number>".
class TensorNames {
 public:
  /// The names of one tensor and of its reshapes, transposes and broadcasts.
  using Aliases = std::vector<std::string>;
  struct Piece {
    Aliases names;
    /// Of the tensor that it is cut from, if any.
    Aliases whole = {};
  };

  TensorNames(const Graph& imported, const Graph& optimized, const ResultNames& results);

  /// Whether the model has a tensor of that name.
  bool knows(const std::string& name) const { return known_.contains(name); }
  /// The range of a value of the optimised graph, if `ranges` covers it.
  std::optional<double> find(const Ranges& ranges, Value value) const { return widest(ranges, value, false); }
  /// The same, but the range of a whole tensor may stand for a part's.
  std::optional<double> find_bound(const Ranges& ranges, Value value) const { return widest(ranges, value, true); }
  void record(Ranges& ranges, Value value, double range) const;

 private:
  std::optional<double> widest(const Ranges& ranges, Value value, bool or_whole) const;

  std::set<std::string> known_;
  /// By value. It has several pieces where projections were merged.
  std::vector<std::vector<Piece>> pieces_;
};

}  // namespace camshaft::core
