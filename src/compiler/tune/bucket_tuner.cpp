#include "compiler/tune/bucket_tuner.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/tune/shape_buckets.h"
#include "compiler/tune/timing_key.h"

namespace camshaft::core {
namespace {

/// Layers with one `timing_key` and one tactic. The first is timed for all of them.
struct Group {
  std::vector<std::pair<const Layer*, ReadyLayer*>> layers;
  /// By step. Until it runs, a task's one candidate is the challenger.
  std::map<int, TuningTask> tasks;

  const Layer& first_layer() const { return *layers[0].first; }
  const Tactic& tuned() const { return layers[0].second->tactic; }
  /// What the layers would use on that side of the tuning shape, beyond the buckets that have been decided so far.
  const Tactic& outermost(int side) const {
    const std::vector<BucketTactic>& decided = layers[0].second->bucket_tactics;
    return !decided.empty() && decided.back().step * side > 0 ? decided.back().tactic : tuned();
  }
};

class BucketTuner {
 public:
  BucketTuner(ProfilePlan& profile_plan, const Rankings& rankings, const TunerSetup& setup)
      : program_(profile_plan.program), buckets_(profile_plan), setup_(setup) {
    for_each_layer(profile_plan, [&](const Layer& layer, ReadyLayer& ready) {
      if (ready.fallback || !ready.bucket_tactics.empty() || !rankings.contains(layer.problem.digest())) return;
      groups_[{timing_key(layer.problem), ready.tactic.name()}].layers.emplace_back(&layer, &ready);
    });
  }

  void time_likely_steps() {
    std::vector<KernelMaker::Order> orders;
    for (auto& [key, group] : groups_) {
      for (const int direction : {-1, 1}) find_challengers(group, direction);
      for (const auto& [step, task] : group.tasks)
        orders.push_back({&group.first_layer().problem, task.candidates.data()});
    }
    setup_.maker.compile(orders, setup_.monitor);
    for (const int direction : {-1, 1}) {
      for (const int step : steps_outwards(direction)) time_bucket(step);
    }
  }

  /// A tactic for a few rows, or for short sums, can be many times too slow for a great many.
  void estimate_other_steps(bool were_likely_timed) {
    for (const auto& [key, group] : groups_) {
      const Layer& layer = group.first_layer();
      ShapeBuckets::Steps wider = buckets_.wider(layer);
      if (were_likely_timed) {
        wider.insert(*buckets_.steps().rbegin());
      } else {
        wider.insert(buckets_.steps().find(0), buckets_.steps().end());
      }
      extrapolate(group, wider, group.outermost(1).name());
      ShapeBuckets::Steps deeper = buckets_.deeper(layer);
      deeper[0] = buckets_.steps().at(0);
      extrapolate(group, deeper, group.tuned().name());
    }
  }

 private:
  /// Follows the lowest estimate along `steps`, at the first of which `current` is in use.
  void extrapolate(const Group& group, const ShapeBuckets::Steps& steps, std::string current) const {
    constexpr double kLikelyGain = 1.3;
    // A layer that takes this many microseconds fills the GPU, and its best tactic stays good at any larger size.
    constexpr double kSaturated = 20;
    if (steps.size() < 2) return;
    for (const auto& [step, symbols] : steps) {
      const std::vector<Tactic> tactics = setup_.backend.tactics(group.first_layer().problem, symbols);
      const auto cheapest = std::ranges::min_element(tactics, {}, &Tactic::cost);
      if (cheapest == tactics.end()) return;
      const std::optional<Tactic> listed = find_tactic(tactics, current);
      const bool is_outgrown = step != steps.begin()->first && (!listed || listed->cost > cheapest->cost * kLikelyGain);
      if (is_outgrown && buckets_.bucket_tactic(group.first_layer(), step, *cheapest)) {
        current = cheapest->name();
        adopt(group, step, current);
      }
      if (cheapest->cost >= kSaturated) return;
    }
  }

  /// Gives each layer of the group the tactic of that name, from `step` outwards.
  void adopt(const Group& group, int step, const std::string& name) const {
    const Ints symbols = buckets_.shape_at(group.first_layer(), step).value();
    for (const auto& [layer, ready] : group.layers) {
      if (const std::optional<Tactic> tactic = find_tactic(setup_.backend.tactics(layer->problem, symbols), name))
        ready->bucket_tactics.push_back(buckets_.bucket_tactic(*layer, step, *tactic).value());
    }
  }

  std::vector<int> steps_outwards(int direction) const {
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

  /// Adds a task for each likely bucket where the cost model expects a gain.
  void find_challengers(Group& group, int direction) const {
    constexpr double kLikelyGain = 1.1;
    const Layer& layer = group.first_layer();
    const Tactic& tuned = group.tuned();
    std::string current = tuned.name();
    for (const int step : steps_outwards(direction)) {
      const Ints& symbols = buckets_.steps().at(step);
      if (!can_try(layer, symbols)) return;
      const std::vector<Tactic> tactics = setup_.backend.tactics(layer.problem, symbols);
      const auto cheapest = std::ranges::min_element(tactics, {}, &Tactic::cost);
      if (cheapest == tactics.end()) continue;
      const auto keeps_up = [&](const std::string& name) {
        const std::optional<Tactic> listed = find_tactic(tactics, name);
        return listed && listed->cost <= cheapest->cost * kLikelyGain;
      };
      // The last challenger may lose its timing, and leave the tuned tactic in use.
      if ((keeps_up(current) && keeps_up(tuned.name())) || !buckets_.bucket_tactic(layer, step, *cheapest)) continue;
      // A chain has no trusted tactic, but its tuned one has been checked against those of its layers.
      const auto trusted = std::ranges::find_if(tactics, &Tactic::trusted);
      group.tasks[step] = {&layer, {*cheapest}, {{&layer, trusted != tactics.end() ? *trusted : tuned}}};
      current = cheapest->name();
    }
  }

  void time_bucket(int step) {
    std::vector<TuningTask*> tasks;
    std::vector<Group*> groups;
    for (auto& [key, group] : groups_) {
      if (!group.tasks.contains(step)) continue;
      TuningTask& task = group.tasks.at(step);
      const Tactic& current = group.outermost(step);
      if (current.name() == task.candidates[0].name()) continue;
      task.candidates.insert(task.candidates.begin(), current);
      tasks.push_back(&task);
      groups.push_back(&group);
    }
    run_tuning_tasks(tasks, program_, buckets_.steps().at(step), setup_);
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (tasks[i]->ranking.empty()) continue;
      const std::string winner = tasks[i]->ranking[0].tactic.name();
      if (winner != tasks[i]->candidates[0].name()) adopt(*groups[i], step, winner);
    }
  }

  const Program& program_;
  const ShapeBuckets buckets_;
  const TunerSetup& setup_;
  std::map<std::pair<Digest, std::string>, Group> groups_;
};

/// Whether the device holds `multiple` times the weights. A bucket's tactic may hold its layer's again, in another
/// order.
bool has_room(const Program& program, const DeviceInfo& device, size_t multiple) {
  size_t bytes = 0;
  for (const Buffer& buffer : program.buffers)
    bytes += buffer.kind == Buffer::Kind::constant ? buffer.constant.bytes() : 0;
  return bytes * multiple <= device.memory_bytes;
}

}  // namespace

void tune_shape_buckets(ProfilePlan& profile_plan, const Rankings& rankings, const TunerSetup& setup) {
  // On a CPU the best tactic changes little with size, and a second copy of the weights would cost more.
  const DeviceInfo& device = setup.backend.device();
  if (setup.backend.is_host() || !has_room(profile_plan.program, device, 4)) return;
  try {
    BucketTuner tuner(profile_plan, rankings, setup);
    const bool is_timed = setup.timing && has_room(profile_plan.program, device, 16);
    if (is_timed) tuner.time_likely_steps();
    tuner.estimate_other_steps(is_timed);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    setup.monitor.log(
        Severity::warning,
        fmt::format("shapes far from the optimum may be slow, since tuning for them failed: {}", error.what()));
  }
}

}  // namespace camshaft::core
