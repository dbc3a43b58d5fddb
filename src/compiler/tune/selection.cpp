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

}  // namespace

void apply_selector(ProfilePlan& profile_plan, size_t profile, const Standings& standings, TacticSelector& selector) {
  std::vector<LayerTactics> chosen;
  std::map<std::string, int> names;
  for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
    for (size_t i = 0; i < profile_plan.layers[b].size(); ++i) {
      const Layer& layer = profile_plan.program.blocks[b].layers[i];
      ReadyLayer& ready = profile_plan.layers[b][i];
      if (ready.fallback) continue;
      std::vector<Result> results = standings.at(layer.problem.digest());
      std::sort(results.begin(), results.end(), [](const Result& x, const Result& y) {
        return std::pair(x.tactic.cost, x.tactic.name()) < std::pair(y.tactic.cost, y.tactic.name());
      });
      const int earlier = names[layer.name()]++;
      LayerTactics offer{earlier == 0 ? layer.name() : fmt::format("{} ({})", layer.name(), earlier + 1), profile,
                         describe(layer.problem.inputs, profile_plan), describe(layer.problem.outputs, profile_plan)};
      for (const auto& [tactic, time, workspace] : results)
        offer.tactics.push_back({tactic.name(), tactic.id(), time, workspace});

      std::vector<size_t> allowed = selector.select(offer);
      if (allowed.empty()) {
        allowed.resize(results.size());
        std::iota(allowed.begin(), allowed.end(), 0);
      }
      if (const size_t last = *std::max_element(allowed.begin(), allowed.end()); last >= results.size()) {
        fail("the selector chose tactic {} for layer \"{}\", which has only {}", static_cast<int64_t>(last), offer.name,
             results.size());
      }
      const auto quicker = [&](size_t x, size_t y) { return results[x].milliseconds < results[y].milliseconds; };
      const size_t best = *std::min_element(allowed.begin(), allowed.end(), quicker);
      ready = {results[best].tactic, ready.tuned_ms > 0 ? results[best].milliseconds : 0};
      offer.tactics = {offer.tactics[best]};
      chosen.push_back(std::move(offer));
    }
  }
  selector.report(chosen);
}

}  // namespace core
}  // namespace camshaft
