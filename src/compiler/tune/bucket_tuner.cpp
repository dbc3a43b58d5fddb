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
  std::map<int, Contest> contests = {};
};

class Scout {
 public:
  Scout(Variant& variant, const Standings& standings, const TunerSetup& setup)
      : program_(variant.program), ladder_(variant), setup_(setup) {
    for (size_t b = 0; b < variant.layers.size(); ++b) {
      for (size_t i = 0; i < variant.layers[b].size(); ++i) {
        const Layer& layer = program_.blocks[b].layers[i];
        ReadyLayer& ready = variant.layers[b][i];
        if (!ready.fallback && ready.stand_ins.empty() && standings.contains(layer.problem.digest()))
          groups_.try_emplace({kin_of(layer.problem), ready.tactic.name()}, Group{&layer})
              .first->second.users.emplace_back(&layer, &ready);
      }
    }
  }

  void time_likely_steps() {
    std::vector<KernelMaker::Order> orders;
    for (auto& [key, group] : groups_) {
      for (const int direction : {-1, 1}) find_challengers(group, direction);
      for (const auto& [step, contest] : group.contests)
        orders.push_back({&group.layer->problem, contest.entrants.data()});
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
      Ladder::Steps wider = ladder_.wider(layer);
      if (were_likely_timed) {
        wider.insert(*ladder_.steps().rbegin());
      } else {
        wider.insert(ladder_.steps().find(0), ladder_.steps().end());
      }
      const bool has_larger = !ready.stand_ins.empty() && ready.stand_ins.back().step > 0;
      extrapolate(group, wider, (has_larger ? ready.stand_ins.back().tactic : ready.tactic).name());
      Ladder::Steps deeper = ladder_.deeper(layer);
      deeper[0] = ladder_.steps().at(0);
      extrapolate(group, deeper, ready.tactic.name());
    }
  }

 private:
  /// Follows the cost model's favourite along `steps`, at the first of which `holder` is in use.
  void extrapolate(const Group& group, const Ladder::Steps& steps, std::string holder) const {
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
      if (is_outgrown && ladder_.stand_in(*group.layer, step, *best)) {
        holder = best->name();
        adopt(group, step, holder);
      }
      if (best->cost >= kSaturated) return;
    }
  }

  /// Gives each layer of the group the tactic of that name, from `step` outwards.
  void adopt(const Group& group, int step, const std::string& name) const {
    const Ints symbols = ladder_.shape_at(*group.layer, step).value();
    for (const auto& [layer, ready] : group.users) {
      if (const std::optional<Tactic> tactic = find_tactic(setup_.backend.tactics(layer->problem, symbols), name))
        ready->stand_ins.push_back(ladder_.stand_in(*layer, step, *tactic).value());
    }
  }

  std::vector<int> outwards(int direction) const {
    std::vector<int> steps;
    for (const auto& [step, symbols] : ladder_.steps()) {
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
      const Ints& symbols = ladder_.steps().at(step);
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
      if ((keeps_up(holder) && keeps_up(tuned.name())) || !ladder_.stand_in(layer, step, *best)) continue;
      // A chain has no trusted tactic, but its tuned one has been checked against those of its layers.
      const auto trusted = std::find_if(tactics.begin(), tactics.end(), [](auto& t) { return t.trusted; });
      group.contests[step] = {&layer, {*best}, {{&layer, trusted != tactics.end() ? *trusted : tuned}}};
      holder = best->name();
    }
  }

  void hold(int step) {
    std::vector<Contest*> contests;
    std::vector<Group*> groups;
    for (auto& [key, group] : groups_) {
      const auto entry = group.contests.find(step);
      if (entry == group.contests.end()) continue;
      const ReadyLayer& ready = *group.users[0].second;
      const bool has_changed = !ready.stand_ins.empty() && ready.stand_ins.back().step * step > 0;
      const Tactic& holder = has_changed ? ready.stand_ins.back().tactic : ready.tactic;
      std::vector<Tactic>& entrants = entry->second.entrants;
      if (holder.name() == entrants[0].name()) continue;
      entrants.insert(entrants.begin(), holder);
      contests.push_back(&entry->second), groups.push_back(&group);
    }
    hold_contests(contests, program_, ladder_.steps().at(step), setup_);
    for (size_t i = 0; i < contests.size(); ++i) {
      const Contest& contest = *contests[i];
      if (contest.results.empty() || contest.results[0].tactic.name() == contest.entrants[0].name()) continue;
      adopt(*groups[i], step, contest.results[0].tactic.name());
    }
  }

  const Program& program_;
  const Ladder ladder_;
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

void find_stand_ins(Variant& variant, const Standings& standings, const TunerSetup& setup) {
  // On a CPU the best tactic changes little with size, and a second copy of the weights would cost more.
  const DeviceInfo& device = setup.backend.device();
  if (setup.backend.is_host() || !has_room(variant.program, device, 4)) return;
  try {
    Scout scout(variant, standings, setup);
    const bool is_timed = setup.timing && has_room(variant.program, device, 16);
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
