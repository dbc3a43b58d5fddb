#include "compiler/tune/selection.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "camshaft/tuning.h"

namespace camshaft {

TacticSelector::~TacticSelector() = default;
void TacticSelector::report(std::span<const LayerTactics> /*layers*/) {}

namespace core {
namespace {

/// `size`, with each input symbol held to the profile's range.
Dim within_profile(const Dim& size, const ProfilePlan& profile_plan) {
  return size.substitute([&](Symbol symbol) {
    for (const Port& input : profile_plan.program.inputs) {
      const auto entry = profile_plan.profile.find(input.name);
      for (size_t axis = 0; entry != profile_plan.profile.end() && axis < input.type.rank(); ++axis) {
        const Symbol* here = input.type.shape[axis].symbol();
        if (here == nullptr || here->id != symbol.id) continue;
        symbol.min = std::max(symbol.min, entry->second.min[axis]);
        symbol.max = std::min(symbol.max, entry->second.max[axis]);
      }
    }
    return Dim(symbol);
  });
}

std::vector<OperandInfo> describe(const std::vector<Operand>& operands, const ProfilePlan& profile_plan) {
  std::vector<OperandInfo> infos;
  for (const Operand& operand : operands) {
    if (operand.constant) continue;
    ShapeRange shapes{{}, eval(operand.shape, profile_plan.tuning), {}};
    for (const Dim& size : operand.shape) {
      const Dim bounded = within_profile(size, profile_plan);
      shapes.min.push_back(std::max<int64_t>(bounded.lower(), 0));
      shapes.max.push_back(bounded.upper() > INT32_MAX && !bounded.is_static() ? -1 : bounded.upper());
    }
    infos.push_back({operand.dtype, std::move(shapes), eval(operand.strides, profile_plan.tuning)});
  }
  return infos;
}

/// The position of the quickest tactic that the selector allows.
size_t select(const LayerTactics& offer, TacticSelector& selector) {
  std::vector<size_t> allowed = selector.select(offer);
  if (allowed.empty()) {
    allowed.resize(offer.tactics.size());
    std::iota(allowed.begin(), allowed.end(), 0);
  }
  if (const size_t last = std::ranges::max(allowed); last >= offer.tactics.size()) {
    fail("the selector chose tactic {} for layer \"{}\", which has only {}", static_cast<int64_t>(last), offer.name,
         offer.tactics.size());
  }
  return std::ranges::min(allowed, {}, [&](size_t i) { return offer.tactics[i].milliseconds; });
}

}  // namespace

void apply_selector(ProfilePlan& profile_plan, size_t profile, const Rankings& rankings, TacticSelector& selector) {
  std::vector<LayerTactics> chosen;
  std::map<std::string, int> name_counts;
  for_each_layer(profile_plan, [&](const Layer& layer, ReadyLayer& ready) {
    if (ready.fallback) return;
    // The selector sees the tactics in the cost model's order, which is the same on every build.
    Ranking tactics = rankings.at(layer.problem.digest());
    std::ranges::sort(tactics, {}, [](const TimedTactic& x) { return std::pair(x.tactic.cost, x.tactic.name()); });
    const int count = ++name_counts[layer.name()];
    LayerTactics offer{count == 1 ? layer.name() : fmt::format("{} ({})", layer.name(), count), profile,
                       describe(layer.problem.inputs, profile_plan), describe(layer.problem.outputs, profile_plan)};
    for (const auto& [tactic, time, workspace] : tactics)
      offer.tactics.push_back({tactic.name(), tactic.id(), time, workspace});

    const size_t best = select(offer, selector);
    ready = {tactics[best].tactic, ready.tuned_ms > 0 ? tactics[best].milliseconds : 0};
    offer.tactics = {offer.tactics[best]};
    chosen.push_back(std::move(offer));
  });
  selector.report(chosen);
}

}  // namespace core
}  // namespace camshaft
