#include "build/tuner.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel.h"
#include "build/chains.h"
#include "build/trial.h"

namespace camshaft::core {
namespace {

/// A tactic must be this much quicker to beat one that the cost model ranks higher, so that noise seldom decides.
constexpr double kNearTie = 0.985;

/// One distinct problem.
struct Entry {
  const Layer* layer = nullptr;
  std::vector<Tactic> tactics;  // Cheapest first.
  /// For a chain, its layers.
  std::vector<std::pair<const Layer*, Entry*>> members = {};
  bool in_chain = false;
  bool runnable = false;  // At the tuning shape.
  std::optional<Verdict> verdict = {};

  const Tactic* find(const std::string& name) const {
    const auto found = std::find_if(tactics.begin(), tactics.end(), [&](const Tactic& t) { return t.name() == name; });
    return found != tactics.end() ? &*found : nullptr;
  }
  const Tactic* trusted() const {
    const auto found = std::find_if(tactics.begin(), tactics.end(), [](const Tactic& t) { return t.trusted; });
    return found != tactics.end() ? &*found : nullptr;
  }
  const Tactic* winner() const { return verdict ? find(verdict->tactic) : nullptr; }
  bool accepts(const Verdict& stored) const {
    return stored.tactic.empty() ? !members.empty() : find(stored.tactic) != nullptr;
  }
  double milliseconds() const { return verdict && winner() != nullptr ? verdict->milliseconds : INFINITY; }
};

class Tuner {
 public:
  Tuner(Variant& variant, const TunerSetup& setup)
      : variant_(variant), program_(variant.program), symbols_(variant.tuning), setup_(setup) {}

  size_t run(Verdicts& verdicts) {
    collect();
    size_t missing = 0;
    std::vector<Entry*> pending;
    for (Entry* entry : order_) {
      if (entry->tactics.empty()) continue;
      const auto stored = verdicts.find(entry->layer->problem.digest());
      if (stored != verdicts.end() && entry->accepts(stored->second)) {
        entry->verdict = stored->second;
        continue;
      }
      ++missing;
      if (!recall(*entry)) pending.push_back(entry);
    }
    time_all(pending);
    verdicts.clear();
    for (const auto& [digest, entry] : entries_) {
      if (entry.verdict) verdicts[digest] = *entry.verdict;
    }
    merge_chains();
    return missing;
  }

 private:
  /// Whether the layer's sizes are known, and keep the model's rules, at the tuning shape.
  bool is_runnable(const Layer& layer) const {
    const auto known = [&](const Dim& size) { return program_.known_at_start(size); };
    const auto operand_known = [&](const Operand& x) {
      return known(x.offset) && std::all_of(x.shape.begin(), x.shape.end(), known) &&
             std::all_of(x.strides.begin(), x.strides.end(), known);
    };
    const auto buffer_known = [&](size_t id) { return known(program_.buffers[id].elements); };
    const Problem& problem = layer.problem;
    return guards_hold_ && std::all_of(problem.inputs.begin(), problem.inputs.end(), operand_known) &&
           std::all_of(problem.outputs.begin(), problem.outputs.end(), operand_known) &&
           std::all_of(layer.inputs.begin(), layer.inputs.end(), buffer_known) &&
           std::all_of(layer.outputs.begin(), layer.outputs.end(), buffer_known) && !layer.is_empty(symbols_);
  }

  Entry& enter(const Layer& layer) {
    const auto [position, is_new] = entries_.try_emplace(layer.problem.digest());
    Entry& entry = position->second;
    if (!is_new) return entry;
    entry.layer = &layer;
    entry.runnable = is_runnable(layer);
    entry.tactics = setup_.backend.tactics(layer.problem, symbols_);
    std::stable_sort(entry.tactics.begin(), entry.tactics.end(),
                     [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; });
    order_.push_back(&entry);
    return entry;
  }

  void collect() {
    for (const Block& block : program_.blocks) {
      for (const Guard& guard : block.guards) {
        guards_hold_ =
            guards_hold_ && (!program_.known_at_start(guard.condition) || guard.condition.eval(symbols_) != 0);
      }
    }
    for (const Block& block : program_.blocks) {
      std::vector<Entry*>& entries = layer_entries_.emplace_back();
      for (const Layer& layer : block.layers) entries.push_back(&enter(layer));
    }
    const auto has_tactics = [&](const Problem& problem) { return !setup_.backend.tactics(problem, symbols_).empty(); };
    chains_ = find_chains(program_, setup_.backend.longest_chain(), has_tactics);
    for (const Chain& chain : chains_) {
      Entry& entry = *chain_entries_.emplace_back(&enter(chain.layer));
      for (size_t i = chain.first; entry.layer == &chain.layer && i < chain.first + chain.length; ++i) {
        Entry* member = layer_entries_[chain.block][i];
        member->in_chain = true;
        entry.runnable = entry.runnable && member->runnable && !member->tactics.empty();
        entry.members.emplace_back(&program_.blocks[chain.block].layers[i], member);
      }
    }
  }

  Digest cache_key(const Entry& entry) const {
    ByteWriter key;
    key.text(setup_.backend.fingerprint());
    key.digest(entry.layer->problem.digest());
    for (const auto* operands : {&entry.layer->problem.inputs, &entry.layer->problem.outputs}) {
      for (const Operand& operand : *operands) key.text(to_string(eval(operand.shape, symbols_)));
    }
    for (const Tactic* tactic : shortlist(entry)) key.text(tactic->name());
    return digest_of(key.bytes());
  }

  /// Settles an entry without running it, if it can.
  bool recall(Entry& entry) const {
    const bool has_choice = entry.tactics.size() > 1 || entry.in_chain || !entry.members.empty();
    if (!setup_.timing || !entry.runnable || !has_choice) {
      entry.verdict = {entry.tactics[0].name(), entry.tactics[0].cost / 1000};
    } else if (const std::optional<std::string> cached = setup_.timings.get(cache_key(entry))) {
      ByteReader in(*cached);
      const Verdict verdict{std::string(in.text()), in.real(), true};
      if (entry.accepts(verdict)) entry.verdict = verdict;
    }
    return entry.verdict.has_value();
  }

  std::vector<const Tactic*> shortlist(const Entry& entry) const {
    std::vector<const Tactic*> tactics;
    for (size_t i = 0; i < std::min(entry.tactics.size(), setup_.backend.shortlist()); ++i)
      tactics.push_back(&entry.tactics[i]);
    return tactics;
  }

  void time_all(const std::vector<Entry*>& pending) {
    if (pending.empty()) return;
    std::vector<KernelMaker::Order> orders;
    for (const Entry* entry : pending) {
      for (const Tactic* tactic : shortlist(*entry)) orders.push_back({&entry->layer->problem, tactic});
      if (entry->trusted() != nullptr) orders.push_back({&entry->layer->problem, entry->trusted()});
      for (const auto& [layer, member] : entry->members) {
        if (member->winner() != nullptr) orders.push_back({&layer->problem, member->winner()});
      }
    }
    setup_.maker.compile(orders, setup_.monitor);
    Trial trial(setup_.backend, program_, symbols_);
    for (size_t i = 0; i < pending.size(); ++i) {
      setup_.monitor.tick("tune", i, pending.size());
      Entry& entry = *pending[i];
      Verdict verdict;
      try {
        verdict = time(entry, trial);
      } catch (const Error& error) {
        fail("while tuning \"{}\": {}", entry.layer->name(), error.what());
      }
      ByteWriter cached;
      cached.text(verdict.tactic);
      cached.real(verdict.milliseconds);
      setup_.timings.put(cache_key(entry), cached.bytes());
      entry.verdict = verdict;
    }
  }

  struct Candidate {
    const Layer* layer;
    const Tactic* tactic;
    std::unique_ptr<Kernel> kernel = {};
    std::string failure = {};
    double milliseconds = INFINITY;
  };

  void reject(const Candidate& candidate, const std::string& why) {
    setup_.monitor.log(Severity::warning, fmt::format("layer \"{}\": the tactic {} is not used, since {}",
                                                      candidate.layer->name(), candidate.tactic->name(), why));
  }

  Verdict time(const Entry& entry, Trial& trial) {
    // The witnesses come first: the trusted tactic, or for a chain, its layers' winners.
    std::vector<Candidate> candidates;
    for (const auto& [layer, member] : entry.members) candidates.push_back({layer, member->winner()});
    if (entry.members.empty()) candidates.push_back({entry.layer, entry.trusted()});
    if (candidates[0].tactic == nullptr) fail("the back end has no trusted tactic for {}", entry.layer->problem.str());
    const size_t witnesses = candidates.size();
    size_t first_timed = witnesses;
    for (const Tactic* tactic : shortlist(entry)) {
      tactic == candidates[0].tactic ? void(first_timed = 0) : void(candidates.push_back({entry.layer, tactic}));
    }
    parallel_jobs(candidates.size(), [&](size_t i) {
      try {
        candidates[i].kernel = setup_.maker.make(*candidates[i].layer, *candidates[i].tactic, program_, symbols_);
      } catch (const Error& error) {
        if (i < witnesses) throw;
        candidates[i].failure = error.what();
      }
    });
    std::vector<Trial::Step> steps;
    for (size_t i = 0; i < witnesses; ++i) steps.push_back({candidates[i].layer, candidates[i].kernel.get()});
    trial.begin(*entry.layer, steps);

    std::vector<Candidate*> ranked;
    for (Candidate& candidate : std::span(candidates).subspan(first_timed)) {
      candidate.kernel ? ranked.push_back(&candidate) : reject(candidate, candidate.failure);
    }
    std::sort(ranked.begin(), ranked.end(),
              [](const Candidate* a, const Candidate* b) { return a->tactic < b->tactic; });
    measure(ranked, trial);
    while (!ranked.empty()) {
      auto best = ranked.begin();
      for (auto other = ranked.begin(); other != ranked.end(); ++other) {
        if ((*other)->milliseconds < (*best)->milliseconds * kNearTie) best = other;
      }
      const double error = (*best)->tactic->trusted ? 0 : trial.error(*(*best)->kernel);
      if (error <= 1) return {(*best)->tactic->name(), (*best)->milliseconds, true};
      reject(**best, fmt::format("its output is off by {:.3g} times what rounding explains", error));
      ranked.erase(best);
    }
    if (!entry.members.empty()) return {"", 0, true};
    return {candidates[0].tactic->name(), trial.milliseconds(*candidates[0].kernel), true};
  }

  /// Times them all, and the close ones again.
  void measure(const std::vector<Candidate*>& candidates, Trial& trial) {
    constexpr double kOutOfReach = 1.3;
    double best = INFINITY;
    for (Candidate* candidate : candidates)
      best = std::min(best, candidate->milliseconds = trial.milliseconds(*candidate->kernel));
    for (Candidate* candidate : candidates) {
      double& time = candidate->milliseconds;
      if (time <= best * kOutOfReach) time = std::min(time, trial.milliseconds(*candidate->kernel));
      setup_.monitor.log(Severity::verbose,
                         fmt::format("layer \"{}\": {} takes {:.2f} us (estimate {:.2f})", candidate->layer->name(),
                                     candidate->tactic->name(), time * 1000, candidate->tactic->cost));
    }
  }

  static ReadyLayer ready(const Entry& entry) {
    if (!entry.verdict) return {.fallback = true};
    return {*entry.winner(), entry.verdict->timed ? entry.verdict->milliseconds : 0};
  }

  /// Covers each block with the layers and chains whose times add up to the least.
  void merge_chains() {
    size_t next = 0;
    for (size_t b = 0; b < program_.blocks.size(); ++b) {
      std::vector<Layer>& layers = program_.blocks[b].layers;
      std::vector<double> total(layers.size() + 1);
      std::vector<std::optional<size_t>> ending(layers.size() + 1);  // The chain that is best to end with.
      for (size_t end = 1; end <= layers.size(); ++end) {
        const Entry& alone = *layer_entries_[b][end - 1];
        total[end] = total[end - 1] + (alone.verdict ? alone.milliseconds() : 0);
        for (; next < chains_.size() && chains_[next].block == b && chains_[next].first + chains_[next].length == end;
             ++next) {
          const double with = total[chains_[next].first] + chain_entries_[next]->milliseconds();
          if (with < total[end]) total[end] = with, ending[end] = next;
        }
      }
      std::vector<Layer> merged;
      std::vector<ReadyLayer>& chosen = variant_.layers.emplace_back();
      for (size_t end = layers.size(); end > 0;) {
        const std::optional<size_t> chain = ending[end];
        chosen.push_back(ready(chain ? *chain_entries_[*chain] : *layer_entries_[b][end - 1]));
        merged.push_back(std::move(chain ? chains_[*chain].layer : layers[end - 1]));
        end -= chain ? chains_[*chain].length : 1;
      }
      std::reverse(chosen.begin(), chosen.end());
      std::reverse(merged.begin(), merged.end());
      layers = std::move(merged);
    }
  }

  Variant& variant_;
  Program& program_;
  Symbols symbols_;
  const TunerSetup& setup_;
  bool guards_hold_ = true;
  std::map<Digest, Entry> entries_;
  std::vector<Entry*> order_;  // Layers before chains.
  std::vector<std::vector<Entry*>> layer_entries_;
  std::vector<Chain> chains_;
  std::vector<Entry*> chain_entries_;
};

}  // namespace

size_t tune(Variant& variant, Verdicts& verdicts, const TunerSetup& setup) {
  return Tuner(variant, setup).run(verdicts);
}

}  // namespace camshaft::core
