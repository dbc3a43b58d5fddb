// What a whole layer, with all its links, does with overflowed elements.
#pragma once

#include <map>
#include <vector>

#include "compiler/overflow/layer_taint.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// Calls `visit(problem, source)` for a layer, or each of its links. `source(k)` says where input k comes from.
template <class Visit>
void for_each_link(const Layer& layer, const Visit& visit) {
  if (layer.problem.links.empty()) visit(layer.problem, [](size_t k) { return Link::Source{false, k}; });
  for (const Link& link : layer.problem.links) visit(link.problem, [&](size_t k) { return link.sources[k]; });
}

/// By each product with constant weights.
using Gains = std::map<const Problem*, Gain>;

struct TensorState {
  ValueFacts facts;
  /// The visible states that overflows may leave in it.
  Taint states = 0;
  /// Its huge elements overflowed as it was stored, so their true values lie beyond its type's range.
  bool overflowed_in_store = false;
};

/// What one reader does with each state of a tensor.
struct Reading {
  Taint hidden = 0;
  /// These are sure to show in its result.
  Taint carried = 0;
};

struct Passage {
  std::vector<Reading> inputs;
  /// By link.
  std::vector<TensorState> results;
  /// It may hide an overflow of a value that it never stores.
  bool hides_within = false;
  LayerRisk risk;
};

/// A layer as its tactics run it.
struct TunedLayer {
  const Program& program;
  const Layer& layer;
  const ReadyLayer& ready;
  const Gains& gains;
  /// As in `LayerTraits`.
  bool hides_among_own_infinities = true;

  Passage pass(const std::vector<TensorState>& inputs) const;
};

}  // namespace camshaft::core
