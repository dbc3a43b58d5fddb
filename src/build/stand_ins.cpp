#include "build/stand_ins.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "build/kin.h"
#include "build/profiles.h"

namespace camshaft::core {
namespace {

constexpr int kMostSteps = 3;
constexpr int kDoublingsInStep = 3;

/// A size of the inputs, and how far the ladder may take it.
struct Axis {
  int32_t symbol;
  int64_t min, max;
  bool is_batch;
};

std::vector<Axis> axes_of(const Variant& variant) {
  constexpr int64_t kLikelyBatch = 64, kLikelyLength = 16;
  std::vector<Axis> axes;
  const std::map<int32_t, SymbolRange> ranges = symbol_ranges(variant.program.inputs, variant.profile);
  for (const Port& input : variant.program.inputs) {
    for (size_t i = 0; i < input.type.rank(); ++i) {
      const Symbol* symbol = input.type.shape[i].symbol();
      if (symbol == nullptr || std::ranges::count(axes, symbol->id, &Axis::symbol) > 0) continue;
      // With no range given, batches may grow and sequences shrink.
      const int64_t usual = variant.tuning[symbol->id];
      Axis axis{symbol->id, i > 0 && input.type.rank() < 4 ? kLikelyLength : usual, i > 0 ? usual : kLikelyBatch,
                i == 0};
      const auto given = ranges.find(symbol->id);
      if (given != ranges.end()) axis.min = given->second.min, axis.max = given->second.max;
      axis.min = std::min(usual, std::max({axis.min, symbol->min, int64_t{1}}));
      axis.max = std::max(usual, std::min(axis.max, symbol->max));
      axes.push_back(axis);
    }
  }
  return axes;
}

/// Doubles or halves the batch while it can, and then the other sizes in turn. False if that changes little.
bool take_step(const std::vector<Axis>& axes, int direction, Ints& symbols) {
  const auto moved = [&](const Axis& axis) {
    const int64_t size = symbols[axis.symbol];
    return direction > 0 ? std::min(size * 2, axis.max) : std::max(size / 2, axis.min);
  };
  const auto turn = [&](const Axis& axis) { return std::pair(!axis.is_batch, direction * symbols[axis.symbol]); };
  double change = 1;
  for (int i = 0; i < kDoublingsInStep; ++i) {
    const Axis* next = nullptr;
    for (const Axis& axis : axes) {
      if (moved(axis) != symbols[axis.symbol] && (next == nullptr || turn(axis) < turn(*next))) next = &axis;
    }
    if (next == nullptr) break;
    change *= static_cast<double>(moved(*next)) / static_cast<double>(symbols[next->symbol]);
    symbols[next->symbol] = moved(*next);
  }
  return std::max(change, 1 / change) > 2;
}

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

  void run() {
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

 private:
  std::vector<int> outwards(int direction) const {
    std::vector<int> steps;
    for (int step = direction; std::abs(step) <= kMostSteps; step += direction) {
      if (ladder_.steps().contains(step)) steps.push_back(step);
    }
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
      const std::optional<Tactic> held = find_tactic(tactics, holder);
      if (best == tactics.end() || (held && held->cost <= best->cost * kLikelyGain) ||
          !ladder_.stand_in(layer, step, *best)) {
        continue;
      }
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
      for (const auto& [layer, ready] : groups[i]->users) {
        const std::vector<Tactic> tactics = setup_.backend.tactics(layer->problem, ladder_.steps().at(step));
        if (const std::optional<Tactic> winner = find_tactic(tactics, contest.results[0].tactic.name()))
          ready->stand_ins.push_back(ladder_.stand_in(*layer, step, *winner).value());
      }
    }
  }

  const Program& program_;
  const Ladder ladder_;
  const TunerSetup& setup_;
  std::map<std::pair<Digest, std::string>, Group> groups_;
};

/// A stand-in may hold the layer's weights again, in another order.
bool has_room(const Program& program, const DeviceInfo& device) {
  constexpr size_t kLeastMultiple = 16;
  size_t bytes = 0;
  for (const Buffer& buffer : program.buffers)
    bytes += buffer.kind == Buffer::Kind::constant ? buffer.constant.bytes() : 0;
  return bytes * kLeastMultiple <= device.memory_bytes;
}

}  // namespace

Ladder::Ladder(const Variant& variant) : steps_{{0, variant.tuning}} {
  const std::vector<Axis> axes = axes_of(variant);
  for (const int direction : {-1, 1}) {
    Ints symbols = variant.tuning;
    for (int step = direction; std::abs(step) <= kMostSteps && take_step(axes, direction, symbols); step += direction) {
      if (guards_hold(variant.program, symbols)) steps_[step] = symbols;
    }
  }
}

std::optional<StandIn> Ladder::stand_in(const Layer& layer, int step, const Tactic& tactic) const {
  const auto here = steps_.find(step);
  if (step == 0 || here == steps_.end()) return std::nullopt;
  const auto size = static_cast<double>(StandIn::size_of(layer, here->second));
  const auto before = static_cast<double>(StandIn::size_of(layer, std::next(here, step < 0 ? 1 : -1)->second));
  if (step < 0 ? size >= before : size <= before) return std::nullopt;
  return StandIn{step, std::sqrt(size * before), tactic};
}

void find_stand_ins(Variant& variant, const Standings& standings, const TunerSetup& setup) {
  // On a CPU the best tactic changes little with size, and a second copy of the weights would cost more.
  if (!setup.timing || setup.backend.is_host() || !has_room(variant.program, setup.backend.device())) return;
  try {
    Scout(variant, standings, setup).run();
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    setup.monitor.log(
        Severity::warning,
        fmt::format("shapes far from the optimum may be slow, since tuning for them failed: {}", error.what()));
  }
}

}  // namespace camshaft::core
