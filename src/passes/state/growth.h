// The sizes of a graph whose caches grow.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "ir/dim_terms.h"
#include "ir/graph.h"

namespace camshaft::core::passes {

/// A run finds `past` positions filled and adds `added`, and their sum is at most `capacity`. The symbols' ranges
/// cannot say that, so formulas are judged by their values: along the edges of that triangle, which the boundary of any
/// min, max or test crosses.
class Growth {
 public:
  /// `past` is a symbol, and `added` has at most one other. Those of `graph`'s guards that limit it are heeded.
  Growth(Dim past, Dim added, int64_t capacity, const Graph& graph);

  const Dim& past() const { return past_; }
  const Dim& added() const { return added_; }
  int64_t capacity() const { return capacity_; }

  bool varies(const Dim& size) const;
  /// `size`, without the minima, maxima and tests that come out one way in every run.
  Dim simplified(const Dim& size);
  /// Its value in a run that fills the last position.
  Dim when_full(const Dim& size) const;
  Dim when_empty(const Dim& size) const;
  /// Whether it is at its largest in that run.
  bool peaks_when_full(const Dim& size) const;
  /// Whether it has no symbols but those of `past` and `added`.
  bool decides(const Dim& size) const;
  /// The symbols' values in a run for which `test` fails, if there is one.
  std::optional<Ints> counterexample(const std::function<bool(Symbols)>& test) const;

 private:
  Dim simplified_atom(const Atom& atom);
  Dim at(const Dim& size, const Dim& past) const;

  Dim past_, added_;
  int64_t capacity_;
  /// The symbol of `added`, or else `past`'s, and the values that it may take.
  int32_t step_symbol_;
  Ints steps_;
  size_t symbol_count_;
  std::map<std::string, Dim> simplified_;
};

}  // namespace camshaft::core::passes
