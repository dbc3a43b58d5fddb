#include "compiler/tune/tactic_profiler.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compiler/tune/layer_benchmark.h"

namespace camshaft::core {
namespace {

Digest cache_key(const TuningTask& task, Symbols symbols, const Backend& backend) {
  const Problem& problem = task.layer->problem;
  ByteWriter key;
  key.text(backend.fingerprint());
  key.digest(problem.digest());
  key.integer(task.ranks_all ? 1 : 0);
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const Operand& operand : *operands) key.text(to_string(eval(operand.shape, symbols)));
  }
  for (const Tactic& tactic : task.candidates) key.text(tactic.name());
  return digest_of(key.bytes());
}

std::string encode(const Ranking& ranking) {
  ByteWriter out;
  for (const TimedTactic& timed : ranking) {
    out.text(timed.tactic.name());
    out.real(timed.milliseconds);
    out.count(timed.workspace_bytes);
  }
  return out.bytes();
}

/// Sets the task's ranking from a cache entry. False if the entry is not one that this task could have written.
bool decode(const std::string& bytes, TuningTask& task) try {
  const bool is_chain = !task.layer->problem.links.empty();
  std::vector<Tactic> known = task.candidates;
  if (!is_chain) known.push_back(task.baselines[0].second);
  Ranking ranking;
  for (ByteReader in(bytes); !in.done();) {
    const std::optional<Tactic> tactic = find_tactic(known, in.text());
    const double milliseconds = in.real();
    if (!tactic || !std::isfinite(milliseconds) || milliseconds < 0) return false;
    ranking.push_back({*tactic, milliseconds, in.index(SIZE_MAX)});
  }
  task.ranking = std::move(ranking);
  return is_chain || !task.ranking.empty();
} catch (const Error&) {
  return false;
}

class TacticProfiler {
 public:
  TacticProfiler(const Program& program, Symbols symbols, const TunerSetup& setup)
      : program_(program), symbols_(symbols), setup_(setup), benchmark_(setup.backend, program, symbols) {}

  Ranking rank(const TuningTask& task) {
    std::vector<Candidate> all = make_kernels(task);
    const std::span<Candidate> baselines = std::span(all).first(task.baselines.size());
    std::vector<LayerBenchmark::Step> steps;
    for (const Candidate& baseline : baselines) steps.push_back({baseline.layer, baseline.kernel.get()});
    benchmark_.begin(*task.layer, steps);

    std::vector<Candidate*> remaining;
    for (Candidate& candidate : std::span(all).subspan(baselines.size())) {
      if (candidate.tactic->trusted) candidate.kernel = baselines[0].kernel;
      if (candidate.kernel) {
        remaining.push_back(&candidate);
      } else {
        reject(candidate, candidate.failure);
      }
    }
    measure(remaining);

    // Checking costs more than timing, so it goes from the quickest down, and stops when enough have passed.
    Ranking ranking;
    while (!remaining.empty()) {
      const Candidate& next = take_quickest(remaining);
      if (!ranking.empty() && !task.ranks_all && !is_close_behind(next, ranking[0])) break;
      const double error = next.tactic->trusted ? 0 : benchmark_.error(*next.kernel);
      if (error <= 1) {
        ranking.push_back(timing_of(next));
      } else {
        reject(next, fmt::format("its output is off by {:.3g} times what rounding explains", error));
      }
    }
    if (ranking.empty() && task.layer->problem.links.empty()) {
      measure({&baselines[0]});
      ranking.push_back(timing_of(baselines[0]));
    }
    return ranking;
  }

 private:
  struct Candidate {
    const Layer* layer;
    const Tactic* tactic;
    std::shared_ptr<const Kernel> kernel = {};
    /// Why there is no kernel.
    std::string failure = {};
    double milliseconds = INFINITY;
  };

  /// The baselines, and then the candidates. A trusted candidate gets no kernel, as it can share the baseline's.
  std::vector<Candidate> make_kernels(const TuningTask& task) const {
    std::vector<Candidate> all;
    for (const auto& [layer, tactic] : task.baselines) all.push_back({layer, &tactic});
    for (const Tactic& tactic : task.candidates) all.push_back({task.layer, &tactic});
    parallel_jobs(all.size(), [&](size_t i) {
      Candidate& candidate = all[i];
      const bool is_baseline = i < task.baselines.size();
      if (!is_baseline && candidate.tactic->trusted) return;
      try {
        candidate.kernel = setup_.maker.make(*candidate.layer, *candidate.tactic, program_, symbols_);
      } catch (const Error& error) {
        if (is_baseline) throw;
        candidate.failure = error.what();
      }
    });
    return all;
  }

  /// Times them all, and those that might win a second time.
  void measure(const std::vector<Candidate*>& candidates) {
    constexpr double kOutOfReach = 1.3;
    double best = INFINITY;
    for (Candidate* candidate : candidates) {
      candidate->milliseconds = benchmark_.milliseconds(*candidate->kernel);
      best = std::min(best, candidate->milliseconds);
    }
    for (Candidate* candidate : candidates) {
      double& time = candidate->milliseconds;
      if (time <= best * kOutOfReach) time = std::min(time, benchmark_.milliseconds(*candidate->kernel));
      setup_.monitor.log(Severity::verbose,
                         fmt::format("layer \"{}\": {} takes {:.2f} us (estimate {:.2f})", candidate->layer->name(),
                                     candidate->tactic->name(), time * 1000, candidate->tactic->cost));
    }
  }

  static const Candidate& take_quickest(std::vector<Candidate*>& candidates) {
    // A later candidate must be this much quicker to win, so that noise seldom decides.
    constexpr double kNearTie = 0.985;
    auto best = candidates.begin();
    for (auto other = candidates.begin(); other != candidates.end(); ++other) {
      if ((*other)->milliseconds < (*best)->milliseconds * kNearTie) best = other;
    }
    const Candidate& quickest = **best;
    candidates.erase(best);
    return quickest;
  }

  /// Whether it might still win inside the model, where a short GPU kernel overlaps its neighbours by a microsecond or
  /// two. `tune_end_to_end` settles that.
  bool is_close_behind(const Candidate& candidate, const TimedTactic& winner) const {
    constexpr double kLongestMilliseconds = 0.02;
    return !setup_.backend.is_host() && winner.milliseconds <= kLongestMilliseconds &&
           candidate.milliseconds < winner.milliseconds + std::min(kOverlapMilliseconds, winner.milliseconds / 2);
  }

  TimedTactic timing_of(const Candidate& candidate) const {
    return {*candidate.tactic, candidate.milliseconds, candidate.kernel->workspace_bytes(symbols_)};
  }

  void reject(const Candidate& candidate, const std::string& why) {
    setup_.monitor.log(Severity::warning, fmt::format("layer \"{}\": the tactic {} is not used, since {}",
                                                      candidate.layer->name(), candidate.tactic->name(), why));
  }

  const Program& program_;
  Symbols symbols_;
  const TunerSetup& setup_;
  LayerBenchmark benchmark_;
};

}  // namespace

std::optional<Tactic> find_tactic(const std::vector<Tactic>& tactics, std::string_view name) {
  const auto found = std::ranges::find(tactics, name, &Tactic::name);
  return found != tactics.end() ? std::optional(*found) : std::nullopt;
}

std::vector<std::string> names_of(const std::vector<Tactic>& tactics) {
  std::vector<std::string> names;
  for (const Tactic& tactic : tactics) names.push_back(tactic.name());
  return names;
}

std::vector<std::string> names_of(const Ranking& ranking) {
  std::vector<std::string> names;
  for (const TimedTactic& timed : ranking) names.push_back(timed.tactic.name());
  return names;
}

bool guards_hold(const Program& program, Symbols symbols) {
  const auto holds = [&](const Guard& guard) {
    return !program.known_at_start(guard.condition) || guard.condition.eval(symbols) != 0;
  };
  return std::ranges::all_of(program.blocks,
                             [&](const Block& block) { return std::ranges::all_of(block.guards, holds); });
}

bool is_runnable(const Layer& layer, const Program& program, Symbols symbols) {
  using std::ranges::all_of;
  const auto known = [&](const Dim& size) { return program.known_at_start(size); };
  const auto operand_known = [&](const Operand& x) {
    return known(x.offset) && all_of(x.shape, known) && all_of(x.strides, known);
  };
  const auto buffer_known = [&](size_t id) { return known(program.buffers[id].elements); };
  return all_of(layer.problem.inputs, operand_known) && all_of(layer.problem.outputs, operand_known) &&
         all_of(layer.inputs, buffer_known) && all_of(layer.outputs, buffer_known) && !layer.is_empty(symbols);
}

void run_tuning_tasks(const std::vector<TuningTask*>& tasks, const Program& program, Symbols symbols,
                      const TunerSetup& setup) {
  std::vector<TuningTask*> pending;
  std::vector<KernelMaker::Order> orders;
  for (TuningTask* task : tasks) {
    const std::optional<std::string> cached = setup.timings.get(cache_key(*task, symbols, setup.backend));
    if (cached && decode(*cached, *task)) continue;
    pending.push_back(task);
    for (const Tactic& tactic : task->candidates) orders.push_back({&task->layer->problem, &tactic});
    for (const auto& [layer, tactic] : task->baselines) orders.push_back({&layer->problem, &tactic});
  }
  if (pending.empty()) return;
  setup.maker.compile(orders, setup.monitor);
  TacticProfiler profiler(program, symbols, setup);
  for (size_t i = 0; i < pending.size(); ++i) {
    setup.monitor.tick("tune", i, pending.size());
    TuningTask& task = *pending[i];
    try {
      task.ranking = profiler.rank(task);
    } catch (const Error& error) {
      fail("while tuning \"{}\": {}", task.layer->name(), error.what());
    }
    setup.timings.put(cache_key(task, symbols, setup.backend), encode(task.ranking));
  }
}

}  // namespace camshaft::core
