#include "passes/state/growth.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "passes/state/pairs.h"

namespace camshaft::core::passes {

Growth::Growth(Dim past, Dim added, int64_t capacity, const Graph& graph)
    : past_(std::move(past)),
      added_(std::move(added)),
      capacity_(capacity),
      step_symbol_(past_.symbol()->id),
      symbol_count_(graph.symbol_count()) {
  Symbol step{step_symbol_, "", 0, 0};
  added_.for_each_symbol([&](const Symbol& symbol) { step = symbol; });
  step_symbol_ = step.id;
  if (!decides(added_) || varies(added_))
    fail("the caches grow by {} in each run, but that may depend on just one size of the inputs", added_.str());
  std::vector<Dim> limits;
  for (const Guard& guard : graph.guards()) {
    if (decides(guard.condition) && !varies(guard.condition)) limits.push_back(guard.condition);
  }
  // A stride in front of the caches lets the symbol outgrow them.
  constexpr int64_t kMostSteps = 1 << 22;
  Ints symbols(symbol_count_, 1);
  for (int64_t value = step.min; value <= std::min(step.max, step.min + kMostSteps); ++value) {
    symbols[step.id] = value;
    if (added_.eval(symbols) > capacity_) break;
    const auto holds = [&](const Dim& limit) { return limit.eval(symbols) != 0; };
    if (added_.eval(symbols) > 0 && std::ranges::all_of(limits, holds)) steps_.push_back(value);
  }
  if (steps_.empty()) fail("max_length is {}, which leaves no room for a run's {} positions", capacity_, added_.str());
}

bool Growth::varies(const Dim& size) const { return mentions(size, past_); }

bool Growth::decides(const Dim& size) const {
  bool decided = true;
  size.for_each_symbol([&](const Symbol& symbol) {
    decided = decided && (symbol.id == past_.symbol()->id || symbol.id == step_symbol_);
  });
  return decided;
}

std::optional<Ints> Growth::counterexample(const std::function<bool(Symbols)>& test) const {
  Ints symbols(symbol_count_, 1);
  for (size_t i = 0; i < steps_.size(); ++i) {
    symbols[step_symbol_] = steps_[i];
    const int64_t most = capacity_ - added_.eval(symbols);
    for (int64_t past = 0; past <= most; past = i < 2 || past == 0 ? past + 1 : std::max(past + 1, most)) {
      symbols[past_.symbol()->id] = past;
      if (!test(symbols)) return symbols;
    }
  }
  return std::nullopt;
}

Dim Growth::at(const Dim& size, const Dim& past) const {
  return size.substitute([&](const Symbol& symbol) { return symbol.id == past_.symbol()->id ? past : Dim(symbol); });
}

Dim Growth::when_full(const Dim& size) const { return at(size, capacity_ - added_); }
Dim Growth::when_empty(const Dim& size) const { return at(size, 0); }

bool Growth::peaks_when_full(const Dim& size) const {
  const Dim slack = when_full(size) - size;
  return !counterexample([&](Symbols symbols) { return slack.eval(symbols) >= 0; });
}

Dim Growth::simplified(const Dim& size) {
  if (size.is_static() || size.symbol() != nullptr) return size;
  ByteWriter key;
  size.write(key, false);
  if (const auto known = simplified_.find(key.bytes()); known != simplified_.end()) return known->second;
  Dim sum = 0;
  for (const Term& term : DimAlgebra::terms(size)) {
    Dim product = term.coefficient;
    for (const AtomPtr& factor : term.factors) product = product * simplified_atom(*factor);
    sum = sum + product;
  }
  return simplified_[key.bytes()] = sum;
}

Dim Growth::simplified_atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::symbol) return Dim(atom.symbol);
  Shape candidates;
  for (const Dim& argument : atom.args) candidates.push_back(simplified(argument));
  Dim whole = DimAlgebra::apply(atom.kind, candidates);
  if (whole.is_static() || is_real(atom.kind) || !decides(whole)) return whole;
  candidates.insert(candidates.end(), {0, 1});
  for (const Dim& candidate : candidates) {
    const auto is_same = [&](Symbols symbols) { return whole.eval(symbols) == candidate.eval(symbols); };
    if (decides(candidate) && !counterexample(is_same)) return candidate;
  }
  return whole;
}

}  // namespace camshaft::core::passes
