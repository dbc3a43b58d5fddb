#include "compiler/tune/end_to_end.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compiler/tune/program_runner.h"
#include "compiler/tune/timing_key.h"

namespace camshaft::core {
namespace {

/// In longer programs the overlap matters little, and each trial costs more.
constexpr double kMostMilliseconds = 1.5;
constexpr size_t kMostTrials = 100;
/// A smaller gain may be noise.
constexpr double kWorthwhile = 0.9985;

/// The layers that were timed as one, and so have one tactic.
struct Group {
  Digest key;
  const std::vector<Result>* results;
  std::vector<size_t> layers = {};

  double milliseconds() const { return results->front().milliseconds * static_cast<double>(layers.size()); }
  void use(size_t result, std::vector<ReadyLayer>& all) const {
    for (const size_t i : layers) all[i] = {(*results)[result].tactic, (*results)[result].milliseconds};
  }
};

std::vector<Tensor> zeros_for(const ProfilePlan& profile_plan) {
  std::vector<Tensor> inputs;
  for (const Port& input : profile_plan.program.inputs)
    inputs.emplace_back(input.type.dtype, eval(input.type.shape, profile_plan.tuning));
  return inputs;
}

/// The whole program on inputs of zeros, with kernels that can be changed.
class Rehearsal {
 public:
  Rehearsal(const ProfilePlan& profile_plan, const std::shared_ptr<const Backend>& backend, KernelMaker& maker)
      : plan_{backend, {profile_plan}},
        profile_plan_(plan_.profile_plans[0]),
        maker_(maker),
        runner_(plan_, profile_plan_, zeros_for(profile_plan)) {
    profile_plan_.constants.resize(profile_plan_.program.buffers.size());
  }

  std::vector<ReadyLayer>& layers() { return profile_plan_.layers[0]; }

  /// Makes the kernels that layers lack.
  void prepare(const Monitor& monitor) {
    const Program& program = profile_plan_.program;
    const std::vector<Layer>& all = program.blocks[0].layers;
    std::vector<size_t> missing;
    std::vector<KernelMaker::Order> orders;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!layers()[i].kernel) missing.push_back(i), orders.push_back({&all[i].problem, &layers()[i].tactic});
    }
    maker_.compile(orders, monitor);
    parallel_jobs(missing.size(), [&](size_t k) {
      ReadyLayer& ready = layers()[missing[k]];
      ready.kernel = maker_.make(all[missing[k]], ready.tactic, program, profile_plan_.tuning);
    });
    for (const size_t i : missing) {
      for (size_t k = 0; k < all[i].inputs.size(); ++k) {
        const Buffer& buffer = program.buffers[all[i].inputs[k]];
        std::shared_ptr<void>& placed = profile_plan_.constants[all[i].inputs[k]];
        if (buffer.kind == Buffer::Kind::constant && !placed && !layers()[i].kernel->packs(k)) {
          placed = place_constant(*plan_.backend, runner_.queue(), buffer.constant);
        }
      }
    }
  }

  double milliseconds() {
    constexpr int kRuns = 2;
    Executor executor = runner_.executor();
    std::array<double, 5> times = {};
    for (double& time : times) {
      executor.run(runner_.inputs(), profile_plan_.tuning);  // It lets the host get ahead of the device.
      runner_.queue().start_timer();
      for (int run = 0; run < kRuns; ++run) executor.run(runner_.inputs(), profile_plan_.tuning);
      time = runner_.queue().stop_timer() / kRuns;
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

 private:
  Plan plan_;
  ProfilePlan& profile_plan_;
  KernelMaker& maker_;
  ProgramRunner runner_;
};

bool can_rehearse(const ProfilePlan& profile_plan) {
  const Program& program = profile_plan.program;
  if (program.blocks.size() != 1 || program.blocks[0].read) return false;
  double total = 0;
  for (const ReadyLayer& ready : profile_plan.layers[0]) total += ready.fallback ? INFINITY : ready.tuned_ms;
  return total < kMostMilliseconds && guards_hold(program, profile_plan.tuning);
}

/// Those with rivals, the longest first.
std::vector<Group> groups_of(const std::vector<Layer>& layers, const Standings& standings) {
  std::vector<Group> groups;
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto standing = standings.find(layers[i].problem.digest());
    if (standing == standings.end() || standing->second.size() < 2) continue;
    const std::vector<Result>* results = &standing->second;
    const Digest key = timing_key(layers[i].problem);
    const auto same_tactic = [](const Result& a, const Result& b) { return a.tactic.name() == b.tactic.name(); };
    const auto found = std::find_if(groups.begin(), groups.end(), [&](const Group& g) {
      return g.key == key &&
             std::equal(results->begin(), results->end(), g.results->begin(), g.results->end(), same_tactic);
    });
    (found != groups.end() ? *found : groups.emplace_back(Group{key, results})).layers.push_back(i);
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Group& a, const Group& b) { return a.milliseconds() > b.milliseconds(); });
  return groups;
}

Digest cache_key(const ProfilePlan& profile_plan, const std::vector<Group>& groups, const Backend& backend) {
  ByteWriter key;
  key.text(backend.fingerprint());
  key.text(to_string(profile_plan.tuning));
  for (const Layer& layer : profile_plan.program.blocks[0].layers) key.digest(layer.problem.digest());
  for (const Group& group : groups) {
    for (const Result& result : *group.results) key.text(result.tactic.name());
  }
  return digest_of(key.bytes());
}

/// Which of its results each group should use.
std::string rehearse(const ProfilePlan& profile_plan, const std::vector<Group>& groups,
                     const std::shared_ptr<const Backend>& backend, const TunerSetup& setup) {
  std::vector<KernelMaker::Order> orders;
  for (const Group& group : groups) {
    for (const size_t i : group.layers) {
      for (const Result& result : *group.results)
        orders.push_back({&profile_plan.program.blocks[0].layers[i].problem, &result.tactic});
    }
  }
  setup.maker.compile(orders, setup.monitor);
  Rehearsal rehearsal(profile_plan, backend, setup.maker);
  rehearsal.prepare(setup.monitor);
  const double first = rehearsal.milliseconds();
  double best = first;
  size_t trials = 0;
  ByteWriter choices;
  for (const Group& group : groups) {
    setup.monitor.tick("tune", static_cast<size_t>(&group - groups.data()), groups.size());
    size_t chosen = 0;
    for (size_t rival = 1; rival < group.results->size() && trials < kMostTrials; ++rival, ++trials) {
      const std::vector<ReadyLayer> before = rehearsal.layers();
      group.use(rival, rehearsal.layers());
      rehearsal.prepare(setup.monitor);
      if (const double time = rehearsal.milliseconds(); time < best * kWorthwhile) {
        best = time, chosen = rival;
      } else {
        rehearsal.layers() = before;
      }
    }
    choices.count(chosen);
  }
  setup.monitor.log(Severity::verbose, fmt::format("{} trials of the whole model took it from {:.1f} to {:.1f} us",
                                                   trials, first * 1000, best * 1000));
  return choices.bytes();
}

/// Whether a cached entry is a choice for each group.
bool fits(const std::string& chosen, const std::vector<Group>& groups) try {
  ByteReader choices(chosen);
  for (const Group& group : groups) choices.index(group.results->size());
  return choices.done();
} catch (const Error&) {
  return false;
}

}  // namespace

void tune_end_to_end(ProfilePlan& profile_plan, const Standings& standings,
                     const std::shared_ptr<const Backend>& backend, const TunerSetup& setup) {
  if (!setup.timing || backend->is_host() || !can_rehearse(profile_plan)) return;
  const std::vector<Group> groups = groups_of(profile_plan.program.blocks[0].layers, standings);
  if (groups.empty()) return;
  const Digest key = cache_key(profile_plan, groups, *backend);
  std::optional<std::string> chosen = setup.timings.get(key);
  if (!chosen || !fits(*chosen, groups)) {
    chosen = rehearse(profile_plan, groups, backend, setup);
    setup.timings.put(key, *chosen);
  }
  ByteReader choices(*chosen);
  for (const Group& group : groups) group.use(choices.index(group.results->size()), profile_plan.layers[0]);
}

}  // namespace camshaft::core
