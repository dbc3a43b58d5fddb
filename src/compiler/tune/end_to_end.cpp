#include "compiler/tune/end_to_end.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compiler/tune/program_runner.h"
#include "compiler/tune/timing_key.h"
#include "compiler/tune/tuning_values.h"

namespace camshaft::core {
namespace {

/// In longer programs the overlap matters little, and each trial costs more.
constexpr double kMostMilliseconds = 1.5;
constexpr size_t kMostTrials = 100;
/// A new time must be below this share of the best so far. A smaller gain may be noise.
constexpr double kWorthwhile = 0.9985;

/// Layers that the tuner timed as one, and which change tactic together.
struct Group {
  Digest key;
  const Ranking* ranking;
  std::vector<size_t> layers = {};

  double milliseconds() const { return ranking->front().milliseconds * static_cast<double>(layers.size()); }
  void use(size_t rank, std::vector<ReadyLayer>& all) const {
    for (const size_t i : layers) all[i] = {(*ranking)[rank].tactic, (*ranking)[rank].milliseconds};
  }
};

std::vector<Tensor> zeros_for(const ProfilePlan& profile_plan) {
  std::vector<Tensor> inputs;
  for (const Port& input : profile_plan.program.inputs)
    inputs.emplace_back(input.type.dtype, eval(input.type.shape, profile_plan.tuning));
  return inputs;
}

/// Times a copy of a one-block program, on inputs of zeros. Its layers' tactics can be changed between timings.
class ProgramBenchmark {
 public:
  ProgramBenchmark(const ProfilePlan& profile_plan, const std::shared_ptr<const Backend>& backend,
                   const TunerSetup& setup)
      : plan_{backend, {profile_plan}},
        copy_(plan_.profile_plans[0]),
        setup_(setup),
        runner_(plan_, copy_, zeros_for(profile_plan)) {
    copy_.constants.resize(copy_.program.buffers.size());
  }

  std::vector<ReadyLayer>& layers() { return copy_.layers[0]; }

  /// The median of a few timings.
  double milliseconds() {
    constexpr int kRuns = 2;
    make_missing_kernels();
    Executor executor = runner_.executor();
    std::array<double, 5> times = {};
    for (double& time : times) {
      executor.run(runner_.inputs(), copy_.tuning);  // It lets the host get ahead of the device.
      runner_.queue().start_timer();
      for (int run = 0; run < kRuns; ++run) executor.run(runner_.inputs(), copy_.tuning);
      time = runner_.queue().stop_timer() / kRuns;
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  void make_missing_kernels() {
    const Program& program = copy_.program;
    const std::vector<Layer>& all = program.blocks[0].layers;
    std::vector<size_t> missing;
    std::vector<KernelMaker::Order> orders;
    for (size_t i = 0; i < all.size(); ++i) {
      if (layers()[i].kernel) continue;
      missing.push_back(i);
      orders.push_back({&all[i].problem, &layers()[i].tactic});
    }
    setup_.maker.compile(orders, setup_.monitor);
    parallel_jobs(missing.size(), [&](size_t k) {
      ReadyLayer& ready = layers()[missing[k]];
      ready.kernel = setup_.maker.make(all[missing[k]], ready.tactic, program, copy_.tuning);
    });
    for (const size_t i : missing)
      place_constants(*plan_.backend, runner_.queue(), program, all[i], *layers()[i].kernel, copy_.constants);
  }

  Plan plan_;
  ProfilePlan& copy_;
  const TunerSetup& setup_;
  ProgramRunner runner_;
};

/// Whether the program is short, and runs from start to end on the device.
bool is_worth_trying(const ProfilePlan& profile_plan) {
  const Program& program = profile_plan.program;
  if (program.blocks.size() != 1 || program.blocks[0].read) return false;
  double total = 0;
  for (const ReadyLayer& ready : profile_plan.layers[0]) total += ready.fallback ? INFINITY : ready.tuned_ms;
  return total < kMostMilliseconds && guards_hold(program, profile_plan.tuning);
}

/// Those that have a runner-up, the slowest first.
std::vector<Group> groups_of(const std::vector<Layer>& layers, const Rankings& rankings) {
  std::vector<Group> groups;
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto entry = rankings.find(layers[i].problem.digest());
    if (entry == rankings.end() || entry->second.size() < 2) continue;
    if (reads_lengths(layers[i].problem)) continue;  // Inputs of zeros leave its caches empty.
    const Ranking& ranking = entry->second;
    const Digest key = timing_key(layers[i].problem);
    auto group = std::ranges::find_if(
        groups, [&](const Group& other) { return other.key == key && names_of(*other.ranking) == names_of(ranking); });
    if (group == groups.end()) group = groups.insert(group, {key, &ranking});
    group->layers.push_back(i);
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::milliseconds);
  return groups;
}

Digest cache_key(const ProfilePlan& profile_plan, const std::vector<Group>& groups, const Backend& backend) {
  ByteWriter key;
  key.text(backend.fingerprint());
  key.text(to_string(profile_plan.tuning));
  for (const Layer& layer : profile_plan.program.blocks[0].layers) key.digest(layer.problem.digest());
  for (const Group& group : groups) {
    for (const TimedTactic& timed : *group.ranking) key.text(timed.tactic.name());
  }
  return digest_of(key.bytes());
}

/// Tries the groups' runners-up one at a time. Returns the rank that each group should use, as the cache stores that.
std::string search(const ProfilePlan& profile_plan, const std::vector<Group>& groups,
                   const std::shared_ptr<const Backend>& backend, const TunerSetup& setup) {
  std::vector<KernelMaker::Order> orders;
  for (const Group& group : groups) {
    for (const size_t i : group.layers) {
      for (const TimedTactic& timed : *group.ranking)
        orders.push_back({&profile_plan.program.blocks[0].layers[i].problem, &timed.tactic});
    }
  }
  setup.maker.compile(orders, setup.monitor);

  ProgramBenchmark benchmark(profile_plan, backend, setup);
  const double first = benchmark.milliseconds();
  double best = first;
  size_t trials = 0;
  ByteWriter ranks;
  for (size_t g = 0; g < groups.size(); ++g) {
    setup.monitor.tick("tune", g, groups.size());
    size_t chosen = 0;
    for (size_t rank = 1; rank < groups[g].ranking->size() && trials < kMostTrials; ++rank) {
      ++trials;
      const std::vector<ReadyLayer> before = benchmark.layers();
      groups[g].use(rank, benchmark.layers());
      const double time = benchmark.milliseconds();
      if (time < best * kWorthwhile) {
        best = time;
        chosen = rank;
      } else {
        benchmark.layers() = before;
      }
    }
    ranks.count(chosen);
  }
  setup.monitor.log(Severity::verbose, fmt::format("{} trials of the whole model took it from {:.1f} to {:.1f} us",
                                                   trials, first * 1000, best * 1000));
  return ranks.bytes();
}

/// Whether a cache entry holds a valid rank for each group.
bool fits(const std::string& entry, const std::vector<Group>& groups) try {
  ByteReader ranks(entry);
  for (const Group& group : groups) ranks.index(group.ranking->size());
  return ranks.done();
} catch (const Error&) {
  return false;
}

}  // namespace

void tune_end_to_end(ProfilePlan& profile_plan, const Rankings& rankings, const std::shared_ptr<const Backend>& backend,
                     const TunerSetup& setup) {
  if (!setup.timing || backend->is_host() || !is_worth_trying(profile_plan)) return;
  const std::vector<Group> groups = groups_of(profile_plan.program.blocks[0].layers, rankings);
  if (groups.empty()) return;
  const Digest key = cache_key(profile_plan, groups, *backend);
  std::optional<std::string> entry = setup.timings.get(key);
  if (!entry || !fits(*entry, groups)) {
    entry = search(profile_plan, groups, backend, setup);
    setup.timings.put(key, *entry);
  }
  ByteReader ranks(*entry);
  for (const Group& group : groups) group.use(ranks.index(group.ranking->size()), profile_plan.layers[0]);
}

}  // namespace camshaft::core
