#include "compiler/tune/tactic_profiler.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compiler/tune/layer_benchmark.h"

namespace camshaft::core {
namespace {

/// A tactic must be this much quicker to beat one that the cost model ranks higher, so that noise seldom decides.
constexpr double kNearTie = 0.985;

Digest cache_key(const TuningTask& task, Symbols symbols, const Backend& backend) {
  const Problem& problem = task.layer->problem;
  ByteWriter key;
  key.text(backend.fingerprint());
  key.digest(problem.digest());
  key.integer(task.thorough ? 1 : 0);
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const Operand& operand : *operands) key.text(to_string(eval(operand.shape, symbols)));
  }
  for (const Tactic& tactic : task.candidates) key.text(tactic.name());
  return digest_of(key.bytes());
}

std::string encode(const std::vector<Result>& results) {
  ByteWriter out;
  for (const Result& result : results) {
    out.text(result.tactic.name());
    out.real(result.milliseconds);
    out.count(result.workspace_bytes);
  }
  return out.bytes();
}

/// False if the bytes do not fit the contest.
bool decode(const std::string& bytes, TuningTask& task) try {
  const bool is_chain = !task.layer->problem.links.empty();
  std::vector<Tactic> known = task.candidates;
  if (!is_chain) known.push_back(task.baselines[0].second);
  std::vector<Result> results;
  for (ByteReader in(bytes); !in.done();) {
    const std::optional<Tactic> tactic = find_tactic(known, in.text());
    if (!tactic) return false;
    results.push_back({*tactic, in.real(), in.index(SIZE_MAX)});
    if (!std::isfinite(results.back().milliseconds) || results.back().milliseconds < 0) return false;
  }
  task.results = std::move(results);
  return is_chain || !task.results.empty();
} catch (const Error&) {
  return false;
}

class TacticProfiler {
 public:
  TacticProfiler(const Program& program, Symbols symbols, const TunerSetup& setup)
      : program_(program), symbols_(symbols), setup_(setup), benchmark_(setup.backend, program, symbols) {}

  std::vector<Result> hold(const TuningTask& task) {
    std::vector<Runner> runners = make_kernels(task);
    const std::span<Runner> baselines = std::span(runners).first(task.baselines.size());
    std::vector<LayerBenchmark::Step> steps;
    for (const Runner& baseline : baselines) steps.push_back({baseline.layer, baseline.kernel.get()});
    benchmark_.begin(*task.layer, steps);

    std::vector<Runner*> field;
    for (Runner& runner : std::span(runners).subspan(baselines.size())) {
      if (runner.tactic->trusted) runner.kernel = baselines[0].kernel;
      runner.kernel ? field.push_back(&runner) : reject(runner, runner.failure);
    }
    measure(field);
    std::vector<Result> results;
    while (!field.empty()) {
      const Runner& next = take_quickest(field);
      if (!results.empty() && !task.thorough && !is_close_rival(next, results[0])) break;
      const double error = next.tactic->trusted ? 0 : benchmark_.error(*next.kernel);
      if (error <= 1) {
        results.push_back(result_of(next));
      } else {
        reject(next, fmt::format("its output is off by {:.3g} times what rounding explains", error));
      }
    }
    if (results.empty() && task.layer->problem.links.empty()) {
      measure({&baselines[0]});
      results.push_back(result_of(baselines[0]));
    }
    return results;
  }

 private:
  struct Runner {
    const Layer* layer;
    const Tactic* tactic;
    std::shared_ptr<const Kernel> kernel = {};
    std::string failure = {};
    double milliseconds = INFINITY;
  };

  /// The witnesses, then the entrants.
  std::vector<Runner> make_kernels(const TuningTask& task) const {
    std::vector<Runner> runners;
    for (const auto& [layer, tactic] : task.baselines) runners.push_back({layer, &tactic});
    for (const Tactic& tactic : task.candidates) runners.push_back({task.layer, &tactic});
    parallel_jobs(runners.size(), [&](size_t i) {
      Runner& runner = runners[i];
      const bool is_baseline = i < task.baselines.size();
      try {
        if (is_baseline || !runner.tactic->trusted)
          runner.kernel = setup_.maker.make(*runner.layer, *runner.tactic, program_, symbols_);
      } catch (const Error& error) {
        if (is_baseline) throw;
        runner.failure = error.what();
      }
    });
    return runners;
  }

  /// Times them all, and the close ones again.
  void measure(const std::vector<Runner*>& field) {
    constexpr double kOutOfReach = 1.3;
    double best = INFINITY;
    for (Runner* runner : field) best = std::min(best, runner->milliseconds = benchmark_.milliseconds(*runner->kernel));
    for (Runner* runner : field) {
      double& time = runner->milliseconds;
      if (time <= best * kOutOfReach) time = std::min(time, benchmark_.milliseconds(*runner->kernel));
      setup_.monitor.log(Severity::verbose,
                         fmt::format("layer \"{}\": {} takes {:.2f} us (estimate {:.2f})", runner->layer->name(),
                                     runner->tactic->name(), time * 1000, runner->tactic->cost));
    }
  }

  static const Runner& take_quickest(std::vector<Runner*>& field) {
    auto best = field.begin();
    for (auto other = field.begin(); other != field.end(); ++other) {
      if ((*other)->milliseconds < (*best)->milliseconds * kNearTie) best = other;
    }
    const Runner& runner = **best;
    field.erase(best);
    return runner;
  }

  /// Whether it might win among its neighbours, which change a short GPU kernel by a microsecond or two of overlap.
  bool is_close_rival(const Runner& runner, const Result& winner) const {
    constexpr double kLongest = 0.02;
    constexpr double kWithinReach = 0.0015;
    return !setup_.backend.is_host() && winner.milliseconds <= kLongest &&
           runner.milliseconds < winner.milliseconds + std::min(kWithinReach, winner.milliseconds / 2);
  }

  Result result_of(const Runner& runner) const {
    return {*runner.tactic, runner.milliseconds, runner.kernel->workspace_bytes(symbols_)};
  }

  void reject(const Runner& runner, const std::string& why) {
    setup_.monitor.log(Severity::warning, fmt::format("layer \"{}\": the tactic {} is not used, since {}",
                                                      runner.layer->name(), runner.tactic->name(), why));
  }

  const Program& program_;
  Symbols symbols_;
  const TunerSetup& setup_;
  LayerBenchmark benchmark_;
};

}  // namespace

std::optional<Tactic> find_tactic(const std::vector<Tactic>& tactics, std::string_view name) {
  const auto found = std::find_if(tactics.begin(), tactics.end(), [&](const Tactic& t) { return t.name() == name; });
  return found != tactics.end() ? std::optional(*found) : std::nullopt;
}

bool guards_hold(const Program& program, Symbols symbols) {
  const auto holds = [&](const Guard& guard) {
    return !program.known_at_start(guard.condition) || guard.condition.eval(symbols) != 0;
  };
  return std::all_of(program.blocks.begin(), program.blocks.end(),
                     [&](const Block& block) { return std::all_of(block.guards.begin(), block.guards.end(), holds); });
}

bool is_runnable(const Layer& layer, const Program& program, Symbols symbols) {
  const auto known = [&](const Dim& size) { return program.known_at_start(size); };
  const auto operand_known = [&](const Operand& x) {
    return known(x.offset) && std::all_of(x.shape.begin(), x.shape.end(), known) &&
           std::all_of(x.strides.begin(), x.strides.end(), known);
  };
  const auto buffer_known = [&](size_t id) { return known(program.buffers[id].elements); };
  const Problem& problem = layer.problem;
  return std::all_of(problem.inputs.begin(), problem.inputs.end(), operand_known) &&
         std::all_of(problem.outputs.begin(), problem.outputs.end(), operand_known) &&
         std::all_of(layer.inputs.begin(), layer.inputs.end(), buffer_known) &&
         std::all_of(layer.outputs.begin(), layer.outputs.end(), buffer_known) && !layer.is_empty(symbols);
}

void run_tuning_tasks(const std::vector<TuningTask*>& tasks, const Program& program, Symbols symbols,
                      const TunerSetup& setup) {
  std::vector<TuningTask*> pending;
  std::vector<KernelMaker::Order> orders;
  for (TuningTask* task : tasks) {
    const std::optional<std::string> known = setup.timings.get(cache_key(*task, symbols, setup.backend));
    if (known && decode(*known, *task)) continue;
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
      task.results = profiler.hold(task);
    } catch (const Error& error) {
      fail("while tuning \"{}\": {}", task.layer->name(), error.what());
    }
    setup.timings.put(cache_key(task, symbols, setup.backend), encode(task.results));
  }
}

}  // namespace camshaft::core
