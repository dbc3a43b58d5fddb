#include "compiler/tune/tuner.h"

#include <algorithm>
#include <cmath>

#include "compiler/tune/chains.h"
#include "compiler/tune/timing_key.h"

namespace camshaft::core {
namespace {

/// One distinct problem.
struct Entry : TuningTask {
  std::optional<Tactic> trusted;
  /// It is a chain or part of one, so its time matters even if it has one tactic.
  bool competes = false;
  bool runnable = false;  // At the tuning shape.
  bool timed = false;
  /// An earlier one of its kin, whose results it takes.
  const Entry* representative = nullptr;
  /// All of a chain's tactics, if they are made of its layers' and it will be timed after them.
  std::vector<Tactic> pairings;
};

class Tuner {
 public:
  Tuner(ProfilePlan& profile_plan, const TunerSetup& setup, bool thorough)
      : profile_plan_(profile_plan),
        program_(profile_plan.program),
        symbols_(profile_plan.tuning),
        setup_(setup),
        thorough_(thorough) {}

  Standings run() {
    collect();
    std::vector<Entry*> first, second;
    for (Entry* entry : order_) (entry->pairings.empty() ? first : second).push_back(entry);
    hold(first);
    for (Entry* entry : second) follow_members(*entry);
    hold(second);
    merge_chains();
    Standings standings;
    for (auto& [digest, entry] : entries_) standings[digest] = std::move(entry.results);
    return standings;
  }

 private:
  void hold(const std::vector<Entry*>& entries) {
    std::vector<TuningTask*> tasks;
    std::map<std::pair<Digest, std::vector<std::string>>, const Entry*> representatives;
    for (Entry* entry : entries) {
      entry->timed = setup_.timing && entry->runnable && (entry->candidates.size() > 1 || entry->competes || thorough_);
      if (entry->timed) {
        std::vector<std::string> names;
        for (const Tactic& tactic : entry->candidates) names.push_back(tactic.name());
        const auto [representative, is_new] =
            representatives.try_emplace({timing_key(entry->layer->problem), names}, entry);
        is_new ? tasks.push_back(entry) : void(entry->representative = representative->second);
        continue;
      }
      for (const Tactic& tactic : entry->candidates) entry->results.push_back({tactic, tactic.cost / 1000});
    }
    run_tuning_tasks(tasks, program_, symbols_, setup_);
    for (Entry* entry : entries) {
      if (entry->representative != nullptr) entry->results = entry->representative->results;
    }
  }

  /// There are too many pairings to time, so those enter whose parts did best alone.
  void follow_members(Entry& entry) const {
    const auto distance = [&](const Tactic& pairing) {
      int total = 0;  // Nothing for a winner, 1 for a close rival, and 2 for any other.
      for (size_t i = 0; i < pairing.parts.size(); ++i) {
        const std::vector<Result>& results = entries_.at(entry.layer->problem.links[i].problem.digest()).results;
        const auto found =
            std::ranges::find(results, pairing.parts[i], [](const Result& r) { return r.tactic.name(); });
        total += found == results.end() ? 2 : found != results.begin() ? 1 : 0;
      }
      return total;
    };
    std::ranges::stable_sort(entry.pairings, {}, distance);
    std::copy_n(entry.pairings.begin(), entry.candidates.size(), entry.candidates.begin());
  }

  Entry& enter(const Layer& layer) {
    const auto [position, is_new] = entries_.try_emplace(layer.problem.digest());
    Entry& entry = position->second;
    if (!is_new) return entry;
    std::vector<Tactic> tactics = setup_.backend.tactics(layer.problem, symbols_);
    const auto trusted = std::find_if(tactics.begin(), tactics.end(), [](const Tactic& t) { return t.trusted; });
    if (trusted != tactics.end()) entry.baselines = {{&layer, entry.trusted.emplace(*trusted)}};
    std::stable_sort(tactics.begin(), tactics.end(), [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; });
    if (setup_.timing && !thorough_ && !tactics.empty() && !tactics[0].parts.empty()) entry.pairings = tactics;
    tactics.resize(std::min(tactics.size(), setup_.backend.shortlist()));
    const bool lists_trusted = std::any_of(tactics.begin(), tactics.end(), [](const Tactic& t) { return t.trusted; });
    if (thorough_ && entry.trusted && !lists_trusted) tactics.push_back(*entry.trusted);
    entry.layer = &layer;
    entry.candidates = std::move(tactics);
    entry.thorough = thorough_;
    entry.runnable =
        guards_hold_ && is_runnable(layer, program_, symbols_) && (entry.trusted || !layer.problem.links.empty());
    order_.push_back(&entry);
    return entry;
  }

  void collect() {
    profile_plan_.layers.resize(program_.blocks.size());
    for (size_t b = 0; b < program_.blocks.size(); ++b) {
      const std::vector<Layer>& layers = program_.blocks[b].layers;
      profile_plan_.layers[b].resize(layers.size());
      std::vector<Entry*>& entries = layer_entries_.emplace_back();
      for (size_t i = 0; i < layers.size(); ++i)
        entries.push_back(is_decided(profile_plan_.layers[b][i]) ? nullptr : &enter(layers[i]));
    }
    const auto is_single = [](const Link& link) { return link.problem.links.empty(); };
    const auto has_tactics = [&](const Problem& problem) {
      return std::ranges::all_of(problem.links, is_single) && !setup_.backend.tactics(problem, symbols_).empty();
    };
    chains_ = find_chains(program_, setup_.backend.longest_chain(), has_tactics);
    std::erase_if(chains_, [&](const Chain& chain) {
      const auto members = std::span(layer_entries_[chain.block]).subspan(chain.first, chain.length);
      return std::ranges::count(members, nullptr) > 0;
    });
    for (const Chain& chain : chains_) {
      Entry& entry = *chain_entries_.emplace_back(&enter(chain.layer));
      for (size_t i = chain.first; entry.layer == &chain.layer && i < chain.first + chain.length; ++i) {
        Entry& member = *layer_entries_[chain.block][i];
        entry.competes = member.competes = true;
        entry.runnable = entry.runnable && member.runnable;
        if (member.trusted) entry.baselines.emplace_back(&program_.blocks[chain.block].layers[i], *member.trusted);
      }
    }
  }

  /// What decides between a chain and its layers.
  double score(const Entry& entry) const {
    if (entry.results.empty()) return entry.candidates.empty() ? 0 : INFINITY;
    return thorough_ ? entry.candidates[0].cost : entry.results[0].milliseconds;
  }

  static ReadyLayer ready(const Entry& entry) {
    if (entry.results.empty()) return {.fallback = true};
    return {entry.results[0].tactic, entry.timed ? entry.results[0].milliseconds : 0};
  }

  /// Covers each block with the layers and chains whose times add up to the least.
  void merge_chains() {
    size_t next = 0;
    for (size_t b = 0; b < program_.blocks.size(); ++b) {
      std::vector<Layer>& layers = program_.blocks[b].layers;
      std::vector<double> total(layers.size() + 1);
      std::vector<std::optional<size_t>> ending(layers.size() + 1);  // The chain that is best to end with.
      for (size_t end = 1; end <= layers.size(); ++end) {
        const Entry* alone = layer_entries_[b][end - 1];
        total[end] = total[end - 1] + (alone != nullptr ? score(*alone) : 0);
        for (; next < chains_.size() && chains_[next].block == b && chains_[next].first + chains_[next].length == end;
             ++next) {
          const double with = total[chains_[next].first] + score(*chain_entries_[next]);
          if (with < total[end]) total[end] = with, ending[end] = next;
        }
      }
      std::vector<Layer> merged;
      std::vector<ReadyLayer> chosen;
      for (size_t end = layers.size(); end > 0;) {
        const std::optional<size_t> chain = ending[end];
        const Entry* entry = chain ? chain_entries_[*chain] : layer_entries_[b][end - 1];
        chosen.push_back(entry != nullptr ? ready(*entry) : profile_plan_.layers[b][end - 1]);
        merged.push_back(std::move(chain ? chains_[*chain].layer : layers[end - 1]));
        end -= chain ? chains_[*chain].length : 1;
      }
      std::reverse(chosen.begin(), chosen.end());
      std::reverse(merged.begin(), merged.end());
      layers = std::move(merged);
      profile_plan_.layers[b] = std::move(chosen);
    }
  }

  ProfilePlan& profile_plan_;
  Program& program_;
  Symbols symbols_;
  const TunerSetup& setup_;
  bool thorough_;
  bool guards_hold_ = guards_hold(program_, symbols_);
  std::map<Digest, Entry> entries_;
  std::vector<Entry*> order_;  // As they first appear.
  std::vector<std::vector<Entry*>> layer_entries_;
  std::vector<Chain> chains_;
  std::vector<Entry*> chain_entries_;
};

}  // namespace

Standings tune(ProfilePlan& profile_plan, const TunerSetup& setup, bool thorough) {
  return Tuner(profile_plan, setup, thorough).run();
}

}  // namespace camshaft::core
