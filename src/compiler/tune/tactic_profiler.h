// Timing one layer's tactics against each other, and checking their outputs.
#pragma once

#include <vector>

#include "compiler/plan/kernel_maker.h"
#include "compiler/tune/timing_store.h"

namespace camshaft::core {

struct TunerSetup {
  const Backend& backend;
  KernelMaker& maker;
  Monitor& monitor;
  const TimingStore& timings;
  /// False decides by the cost model.
  bool timing = true;
};

struct Result {
  Tactic tactic;
  double milliseconds = 0;
  size_t workspace_bytes = 0;
};

struct TuningTask {
  const Layer* layer = nullptr;
  /// Cheapest first, by the cost model.
  std::vector<Tactic> candidates;
  /// The trusted tactics that give the expected outputs: the layer's own, or for a chain, those of its layers.
  std::vector<std::pair<const Layer*, Tactic>> baselines;
  /// Whether every entrant is checked and listed, rather than the winner and its close rivals.
  bool thorough = false;

  /// The winner first. Only a chain can have none.
  std::vector<Result> results = {};
};

std::optional<Tactic> find_tactic(const std::vector<Tactic>& tactics, std::string_view name);

/// Whether those sizes keep the model's rules, as far as is known before a run.
bool guards_hold(const Program& program, Symbols symbols);
/// Whether the layer's sizes are known before a run, and leave it something to do.
bool is_runnable(const Layer& layer, const Program& program, Symbols symbols);

/// Fills in each contest's results: from earlier timings where there are any, else by running it at `symbols`.
void run_tuning_tasks(const std::vector<TuningTask*>& tasks, const Program& program, Symbols symbols,
                      const TunerSetup& setup);

}  // namespace camshaft::core
