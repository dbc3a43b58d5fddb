#include "compiler/tune/bucket_tuner.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/tune/shape_buckets.h"
#include "compiler/tune/timing_key.h"

namespace camshaft::core {
namespace {

/// Layers that are kin and have one tactic. The first is timed.
struct Group {
  const Layer* layer;
  std::vector<std::pair<const Layer*, ReadyLayer*>> users = {};
  /// By step: the contest to hold there, with its challenger as the one entrant so far.
  std::map<int, TuningTask> tasks = {};
};

class Scout {
 public:
  Scout(ProfilePlan& profile_plan, const Standings& standings, const TunerSetup& setup)
      : program_(profile_plan.program), buckets_(profile_plan), setup_(setup) {
    for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
      for (size_t i = 0; i < profile_plan.layers[b].size(); ++i) {
        const Layer& layer = program_.blocks[b].layers[i];
        ReadyLayer& ready = profile_plan.layers[b][i];
        if (!ready.fallback && ready.bucket_tactics.empty() && standings.contains(layer.problem.digest()))
          groups_.try_emplace({timing_key(layer.problem), ready.tactic.name()}, Group{&layer})
              .first->second.users.emplace_back(&layer, &ready);
      }
    }
  }

  void time_likely_steps() {
    std::vector<KernelMaker::Order> orders;
    for (auto& [key, group] : groups_) {
      for (const int direction : {-1, 1}) find_challengers(group, direction);
      for (const auto& [step, task] : group.tasks) orders.push_back({&group.layer->problem, task.candidates.data()});
    }
    setup_.maker.compile(orders, setup_.monitor);
    for (const int direction : {-1, 1}) {
      for (const int step : outwards(direction)) hold(step);
    }
  }

  /// A tactic for a few rows, or for short sums, can be many times too slow for a great many.
  void estimate_other_steps(bool were_likely_timed) {
    for (const auto& [key, group] : groups_) {
      const Layer& layer = *group.layer;
      const ReadyLayer& ready = *group.users[0].second;
      ShapeBuckets::Steps wider = buckets_.wider(layer);
      if (were_likely_timed) {
        wider.insert(*buckets_.steps().rbegin());
      } else {
        wider.insert(buckets_.steps().find(0), buckets_.steps().end());
      }
      const bool has_larger = !ready.bucket_tactics.empty() && ready.bucket_tactics.back().step > 0;
      extrapolate(group, wider, (has_larger ? ready.bucket_tactics.back().tactic : ready.tactic).name());
      ShapeBuckets::Steps deeper = buckets_.deeper(layer);
      deeper[0] = buckets_.steps().at(0);
      extrapolate(group, deeper, ready.tactic.name());
    }
  }

 private:
  /// Follows the cost model's favourite along `steps`, at the first of which `holder` is in use.
  void extrapolate(const Group& group, const ShapeBuckets::Steps& steps, std::string holder) const {
    constexpr double kLikelyGain = 1.3;
    // A layer that takes this many microseconds fills the GPU, and its best tactic stays good at any larger size.
    constexpr double kSaturated = 20;
    if (steps.size() < 2) return;
    for (const auto& [step, symbols] : steps) {
      const std::vector<Tactic> tactics = setup_.backend.tactics(group.layer->problem, symbols);
      const auto best = std::ranges::min_element(tactics, {}, &Tactic::cost);
      if (best == tactics.end()) return;
      const std::optional<Tactic> held = find_tactic(tactics, holder);
      const bool is_outgrown = step != steps.begin()->first && (!held || held->cost > best->cost * kLikelyGain);
      if (is_outgrown && buckets_.bucket_tactic(*group.layer, step, *best)) {
        holder = best->name();
        adopt(group, step, holder);
      }
      if (best->cost >= kSaturated) return;
    }
  }

  /// Gives each layer of the group the tactic of that name, from `step` outwards.
  void adopt(const Group& group, int step, const std::string& name) const {
    const Ints symbols = buckets_.shape_at(*group.layer, step).value();
    for (const auto& [layer, ready] : group.users) {
      if (const std::optional<Tactic> tactic = find_tactic(setup_.backend.tactics(layer->problem, symbols), name))
        ready->bucket_tactics.push_back(buckets_.bucket_tactic(*layer, step, *tactic).value());
    }
  }

  std::vector<int> outwards(int direction) const {
    std::vector<int> steps;
    for (const auto& [step, symbols] : buckets_.steps()) {
      if (step * direction > 0) steps.push_back(step);
    }
    if (direction < 0) std::ranges::reverse(steps);
    return steps;
  }

  /// Whether the layer can be tried there without taking much of the device's memory.
  bool can_try(const Layer& layer, const Ints& symbols) const {
    constexpr double kMostBytes = 1 << 29;
    if (!is_runnable(layer, program_, symbols)) return false;
    double bytes = 0;
    for (const auto* buffers : {&layer.inputs, &layer.outputs}) {
      for (const size_t id : *buffers) bytes += static_cast<double>(program_.buffers[id].bytes(symbols));
    }
    return bytes <= kMostBytes;
  }

  void find_challengers(Group& group, int direction) const {
    constexpr double kLikelyGain = 1.1;
    const Layer& layer = *group.layer;
    const Tactic& tuned = group.users[0].second->tactic;
    std::string holder = tuned.name();
    for (const int step : outwards(direction)) {
      const Ints& symbols = buckets_.steps().at(step);
      if (!can_try(layer, symbols)) return;
      const std::vector<Tactic> tactics = setup_.backend.tactics(layer.problem, symbols);
      const auto best =
          std::min_element(tactics.begin(), tactics.end(), [](auto& a, auto& b) { return a.cost < b.cost; });
      if (best == tactics.end()) continue;
      const auto keeps_up = [&](const std::string& name) {
        const std::optional<Tactic> held = find_tactic(tactics, name);
        return held && held->cost <= best->cost * kLikelyGain;
      };
      // The last challenger may lose its contest, and leave the tuned tactic in use.
      if ((keeps_up(holder) && keeps_up(tuned.name())) || !buckets_.bucket_tactic(layer, step, *best)) continue;
      // A chain has no trusted tactic, but its tuned one has been checked against those of its layers.
      const auto trusted = std::find_if(tactics.begin(), tactics.end(), [](auto& t) { return t.trusted; });
      group.tasks[step] = {&layer, {*best}, {{&layer, trusted != tactics.end() ? *trusted : tuned}}};
      holder = best->name();
    }
  }

  void hold(int step) {
    std::vector<TuningTask*> tasks;
    std::vector<Group*> groups;
    for (auto& [key, group] : groups_) {
      const auto entry = group.tasks.find(step);
      if (entry == group.tasks.end()) continue;
      const ReadyLayer& ready = *group.users[0].second;
      const bool has_changed = !ready.bucket_tactics.empty() && ready.bucket_tactics.back().step * step > 0;
      const Tactic& holder = has_changed ? ready.bucket_tactics.back().tactic : ready.tactic;
      std::vector<Tactic>& candidates = entry->second.candidates;
      if (holder.name() == candidates[0].name()) continue;
      candidates.insert(candidates.begin(), holder);
      tasks.push_back(&entry->second), groups.push_back(&group);
    }
    run_tuning_tasks(tasks, program_, buckets_.steps().at(step), setup_);
    for (size_t i = 0; i < tasks.size(); ++i) {
      const TuningTask& task = *tasks[i];
      if (task.results.empty() || task.results[0].tactic.name() == task.candidates[0].name()) continue;
      adopt(*groups[i], step, task.results[0].tactic.name());
    }
  }

  const Program& program_;
  const ShapeBuckets buckets_;
  const TunerSetup& setup_;
  std::map<std::pair<Digest, std::string>, Group> groups_;
};

/// Whether the device holds `multiple` times the weights. A stand-in may hold its layer's again, in another order.
bool has_room(const Program& program, const DeviceInfo& device, size_t multiple) {
  size_t bytes = 0;
  for (const Buffer& buffer : program.buffers)
    bytes += buffer.kind == Buffer::Kind::constant ? buffer.constant.bytes() : 0;
  return bytes * multiple <= device.memory_bytes;
}

}  // namespace

void tune_shape_buckets(ProfilePlan& profile_plan, const Standings& standings, const TunerSetup& setup) {
  // On a CPU the best tactic changes little with size, and a second copy of the weights would cost more.
  const DeviceInfo& device = setup.backend.device();
  if (setup.backend.is_host() || !has_room(profile_plan.program, device, 4)) return;
  try {
    Scout scout(profile_plan, standings, setup);
    const bool is_timed = setup.timing && has_room(profile_plan.program, device, 16);
    if (is_timed) scout.time_likely_steps();
    scout.estimate_other_steps(is_timed);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    setup.monitor.log(
        Severity::warning,
        fmt::format("shapes far from the optimum may be slow, since tuning for them failed: {}", error.what()));
  }
}

}  // namespace camshaft::core
