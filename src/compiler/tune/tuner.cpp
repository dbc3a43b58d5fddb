#include "compiler/tune/tuner.h"

#include <algorithm>
#include <cmath>

#include "compiler/tune/chains.h"
#include "compiler/tune/timing_key.h"

namespace camshaft::core {
namespace {

/// The task of one distinct problem, which all its layers share.
struct Task : TuningTask {
  std::optional<Tactic> trusted;
  /// How many layers or chains have it.
  int uses = 0;
  /// It is a chain or part of one, so its time is needed even if it has only one tactic.
  bool needs_time = false;
  /// It has fewer candidates than its shortlist, for the sake of the build's time.
  bool is_rationed = false;
  /// At the tuning shape.
  bool is_runnable = false;
  bool is_timed = false;
  /// An earlier task with the same `timing_key` and candidates, which is timed in its place.
  const Task* representative = nullptr;
  /// All the tactics of a chain that combines its layers' own (see `Tactic::parts`). It is timed after those layers.
  std::vector<Tactic> combinations;
};

/// The first `count` of `tactics`, and any others that their family wants timed.
std::vector<Tactic> shortlist(const std::vector<Tactic>& tactics, size_t count) {
  std::vector<Tactic> listed;
  for (size_t i = 0; i < tactics.size(); ++i) {
    if (i < count || tactics[i].must_be_timed) listed.push_back(tactics[i]);
  }
  return listed;
}

/// Each candidate costs a GPU build a compilation. So a model of many distinct layers drops those that promise least:
/// the ones far down their lists, of layers that take little of its time.
void ration_candidates(const std::vector<Task*>& tasks) {
  constexpr size_t kMostRivals = 300;
  const auto promise = [](const Task& task, size_t rank) {
    const double least = task.candidates[0].cost;
    const Tactic& rival = task.candidates[rank];
    const double closeness = least / std::max(rival.cost, 1e-9);
    return task.uses * least * closeness * closeness / static_cast<double>(rival.must_be_timed ? 1 : rank);
  };
  std::vector<double> promises;
  for (const Task* task : tasks) {
    for (size_t rank = 1; rank < task->candidates.size(); ++rank) promises.push_back(promise(*task, rank));
  }
  if (promises.size() <= kMostRivals) return;
  std::ranges::nth_element(promises, promises.begin() + kMostRivals, std::greater());
  for (Task* task : tasks) {
    std::vector<Tactic> kept;
    for (size_t rank = 0; rank < task->candidates.size(); ++rank) {
      if (rank == 0 || promise(*task, rank) > promises[kMostRivals]) kept.push_back(task->candidates[rank]);
    }
    task->is_rationed = kept.size() < task->candidates.size();
    task->candidates = std::move(kept);
  }
}

class Tuner {
 public:
  Tuner(ProfilePlan& profile_plan, const TunerSetup& setup, bool for_selector)
      : profile_plan_(profile_plan),
        program_(profile_plan.program),
        chosen_(profile_plan.layers),
        symbols_(profile_plan.tuning),
        setup_(setup),
        for_selector_(for_selector) {}

  Rankings run() {
    add_layer_tasks();
    add_chain_tasks();
    if (setup_.timing && !for_selector_ && !setup_.backend.is_host()) ration_candidates(in_order_);
    std::vector<Task*> first;
    std::vector<Task*> second;
    for (Task* task : in_order_) (task->combinations.empty() ? first : second).push_back(task);
    rank(first);
    for (Task* task : second) shortlist_combinations(*task);
    rank(second);

    Rankings rankings;
    for (const auto& [digest, task] : tasks_) rankings[digest] = task.ranking;
    for (size_t block = 0; block < program_.blocks.size(); ++block) choose_layers(block, rankings);
    return rankings;
  }

 private:
  Task& task_for(const Layer& layer) {
    const auto [position, is_new] = tasks_.try_emplace(layer.problem.digest());
    Task& task = position->second;
    ++task.uses;
    if (!is_new) return task;
    in_order_.push_back(&task);
    task.layer = &layer;
    task.ranks_all = for_selector_;

    std::vector<Tactic> tactics = setup_.backend.tactics(layer.problem, symbols_);
    if (const auto trusted = std::ranges::find_if(tactics, &Tactic::trusted); trusted != tactics.end()) {
      task.trusted = *trusted;
      task.baselines = {{&layer, *trusted}};
    }
    const bool can_be_checked = task.trusted || !layer.problem.links.empty();
    task.is_runnable = can_be_checked && guards_hold_ && is_runnable(layer, program_, symbols_);

    std::ranges::stable_sort(tactics, {}, &Tactic::cost);
    task.candidates = shortlist(tactics, setup_.backend.shortlist());
    if (for_selector_ && task.trusted && std::ranges::none_of(task.candidates, &Tactic::trusted))
      task.candidates.push_back(*task.trusted);
    if (setup_.timing && !for_selector_ && !tactics.empty() && !tactics[0].parts.empty())
      task.combinations = std::move(tactics);
    return task;
  }

  void add_layer_tasks() {
    chosen_.resize(program_.blocks.size());
    for (size_t b = 0; b < program_.blocks.size(); ++b) {
      const std::vector<Layer>& layers = program_.blocks[b].layers;
      chosen_[b].resize(layers.size());
      std::vector<Task*>& tasks = layer_tasks_.emplace_back();
      for (size_t i = 0; i < layers.size(); ++i)
        tasks.push_back(is_decided(chosen_[b][i]) ? nullptr : &task_for(layers[i]));
    }
  }

  void add_chain_tasks() {
    const auto has_tactics = [&](const Problem& problem) { return !setup_.backend.tactics(problem, symbols_).empty(); };
    chains_ = find_chains(program_, setup_.backend.longest_chain(), has_tactics);
    const auto members_of = [&](const Chain& chain) {
      return std::span(layer_tasks_[chain.block]).subspan(chain.first, chain.length);
    };
    std::erase_if(chains_, [&](const Chain& chain) { return std::ranges::count(members_of(chain), nullptr) > 0; });

    for (const Chain& chain : chains_) {
      Task& task = task_for(chain.layer);
      chain_tasks_.push_back(&task);
      if (task.layer != &chain.layer) continue;  // An equal chain has set it up.
      task.needs_time = true;
      const Layer* layer = &program_.blocks[chain.block].layers[chain.first];
      for (Task* member : members_of(chain)) {
        member->needs_time = true;
        task.is_runnable = task.is_runnable && member->is_runnable;
        if (member->trusted) task.baselines.emplace_back(layer, *member->trusted);
        ++layer;
      }
    }
  }

  /// By timing where that is possible and can change anything, and otherwise by the cost model.
  void rank(const std::vector<Task*>& tasks) {
    std::vector<TuningTask*> to_run;
    std::map<std::pair<Digest, std::vector<std::string>>, const Task*> representatives;
    for (Task* task : tasks) {
      const bool is_worth_timing = task->candidates.size() > 1 || task->needs_time || for_selector_;
      task->is_timed = setup_.timing && task->is_runnable && is_worth_timing;
      if (!task->is_timed) {
        for (const Tactic& tactic : task->candidates) task->ranking.push_back({tactic, tactic.cost / 1000});
        continue;
      }
      const std::pair key(timing_key(task->layer->problem), names_of(task->candidates));
      const auto [entry, is_first] = representatives.try_emplace(key, task);
      task->representative = entry->second;
      if (is_first) to_run.push_back(task);
    }
    run_tuning_tasks(to_run, program_, symbols_, setup_);
    for (Task* task : tasks) {
      if (task->is_timed) task->ranking = task->representative->ranking;
    }
  }

  /// There are too many combinations to time, so the candidates are those whose parts did best as single layers.
  void shortlist_combinations(Task& task) const {
    const auto penalty = [&](const Tactic& combination) {
      int total = 0;
      for (size_t i = 0; i < combination.parts.size(); ++i) {
        const std::vector<std::string> ranked =
            names_of(tasks_.at(task.layer->problem.links[i].problem.digest()).ranking);
        const auto found = std::ranges::find(ranked, combination.parts[i]);
        if (found == ranked.end()) {
          total += 2;
        } else if (found != ranked.begin()) {
          total += 1;
        }
      }
      return total;
    };
    std::ranges::stable_sort(task.combinations, {}, penalty);
    task.candidates =
        shortlist(task.combinations, task.is_rationed ? task.candidates.size() : setup_.backend.shortlist());
  }

  /// What a layer or chain adds to its block. Only the difference between a chain and its layers matters.
  double cost_of(const Task* task) const {
    if (task == nullptr || task->candidates.empty()) return 0;
    if (task->ranking.empty()) return INFINITY;
    if (for_selector_) return task->candidates[0].cost;
    return task->ranking[0].milliseconds;
  }

  static ReadyLayer winner_of(const Task& task) {
    if (task.ranking.empty()) return {.fallback = true};
    return {task.ranking[0].tactic, task.is_timed ? task.ranking[0].milliseconds : 0};
  }

  /// Takes the block's layers and chains.
  std::vector<Piece> pieces_of(size_t block) {
    std::vector<Layer>& layers = program_.blocks[block].layers;
    std::vector<Piece> pieces;
    size_t c = std::ranges::lower_bound(chains_, block, {}, &Chain::block) - chains_.begin();
    for (size_t i = 0; i < layers.size(); ++i) {
      const Task* task = layer_tasks_[block][i];
      pieces.push_back(
          {i, 1, std::move(layers[i]), task != nullptr ? winner_of(*task) : chosen_[block][i], cost_of(task)});
      for (; c < chains_.size() && chains_[c].block == block && chains_[c].first + chains_[c].length == i + 1; ++c) {
        Chain& chain = chains_[c];
        pieces.push_back(
            {chain.first, chain.length, std::move(chain.layer), winner_of(*chain_tasks_[c]), cost_of(chain_tasks_[c])});
      }
    }
    return pieces;
  }

  void choose_layers(size_t block, const Rankings& rankings) {
    std::vector<Piece> pieces = pieces_of(block);
    apply_cover(pieces, cheapest_cover(pieces), profile_plan_, block);
    // Decided layers have no times, by which to tell whether the whole is short enough to try.
    const bool has_times = !for_selector_ && std::ranges::count(layer_tasks_[block], nullptr) == 0;
    if (has_times) tune_end_to_end(profile_plan_, std::move(pieces), rankings, setup_);
  }

  ProfilePlan& profile_plan_;
  Program& program_;
  std::vector<std::vector<ReadyLayer>>& chosen_;
  Symbols symbols_;
  const TunerSetup& setup_;
  bool for_selector_;
  bool guards_hold_ = guards_hold(program_, symbols_);
  std::map<Digest, Task> tasks_;
  std::vector<Task*> in_order_;                  // As they first appear.
  std::vector<std::vector<Task*>> layer_tasks_;  // By block and layer. Null for a layer that is decided already.
  std::vector<Chain> chains_;
  std::vector<Task*> chain_tasks_;  // One for each of `chains_`.
};

}  // namespace

Rankings tune(ProfilePlan& profile_plan, const TunerSetup& setup, bool for_selector) {
  return Tuner(profile_plan, setup, for_selector).run();
}

}  // namespace camshaft::core
