// Times a layer's tactics against each other, and checks their outputs.
#pragma once

#include <vector>

#include "compiler/plan/kernel_maker.h"
#include "compiler/tune/timing_store.h"

namespace camshaft::core {

/// By about this much, a short GPU kernel's time inside a model can differ from its time alone.
constexpr double kOverlapMilliseconds = 0.0015;

struct TunerSetup {
  const Backend& backend;
  KernelMaker& maker;
  Monitor& monitor;
  const TimingStore& timings;
  /// False leaves every choice to the cost model.
  bool timing = true;
};

struct TimedTactic {
  Tactic tactic;
  double milliseconds = 0;
  size_t workspace_bytes = 0;
};

/// Tactics whose outputs are right, the quickest first.
using Ranking = std::vector<TimedTactic>;

struct TuningTask {
  const Layer* layer = nullptr;
  /// The tactics to time. Of two that are about as quick, the earlier wins.
  std::vector<Tactic> candidates;
  /// What computes the expected outputs: the layer with its trusted tactic or, for a chain, each of its layers so.
  std::vector<std::pair<const Layer*, Tactic>> baselines;
  /// Whether to check and rank every candidate. Otherwise only the winner and those close behind it are.
  bool ranks_all = false;

  /// The result. If every candidate is wrong, a single layer gets its baseline and a chain gets nothing.
  Ranking ranking = {};
};

std::optional<Tactic> find_tactic(const std::vector<Tactic>& tactics, std::string_view name);
std::vector<std::string> names_of(const std::vector<Tactic>& tactics);
std::vector<std::string> names_of(const Ranking& ranking);

/// Whether those sizes keep the model's rules, as far as is known before a run.
bool guards_hold(const Program& program, Symbols symbols);
/// Whether the layer's sizes are known before a run, and leave it something to do.
bool is_runnable(const Layer& layer, const Program& program, Symbols symbols);

/// Fills in each task's ranking: from the timing cache if it is there, and otherwise by running the task at `symbols`.
void run_tuning_tasks(const std::vector<TuningTask*>& tasks, const Program& program, Symbols symbols,
                      const TunerSetup& setup);

}  // namespace camshaft::core
