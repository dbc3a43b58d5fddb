#include "compiler/accuracy/budget.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

namespace camshaft::core {

Budget spend_budget(size_t layers, double tolerance,
                    const std::function<double(const std::vector<bool>&)>& error_with) {
  std::map<std::vector<bool>, double> known;
  const auto error_of = [&](const std::vector<bool>& widened) {
    if (!known.contains(widened)) known.emplace(widened, error_with(widened));
    return known.at(widened);
  };
  Budget budget{false, 0, std::vector<bool>(layers), std::vector<double>(layers)};
  if (error_of(budget.widened) > tolerance) budget.widened.flip();
  budget.error = error_of(budget.widened);
  budget.met = budget.error <= tolerance;
  if (!budget.met) return budget;

  const std::function<void(std::span<const size_t>, double)> narrow = [&](std::span<const size_t> group, double limit) {
    std::vector<bool> trial = budget.widened;
    for (const size_t layer : group) trial[layer] = false;
    const double error = error_of(trial);
    if (error <= limit) {
      budget.widened = std::move(trial);
      budget.error = error;
    } else if (group.size() == 1) {
      budget.error_if_narrow[group[0]] = error;
    } else if (!group.empty()) {
      narrow(group.first(group.size() / 2), limit);
      narrow(group.subspan(group.size() / 2), limit);
    }
  };
  // Spending only part at first keeps one sensitive layer from using up what many others could share.
  std::vector<size_t> left(layers);
  std::iota(left.begin(), left.end(), 0);
  for (const double share : {0.6, 1.0}) {
    std::erase_if(left, [&](size_t layer) { return !budget.widened[layer]; });
    std::stable_sort(left.begin(), left.end(),
                     [&](size_t a, size_t b) { return budget.error_if_narrow[a] < budget.error_if_narrow[b]; });
    narrow(left, budget.error + (tolerance - budget.error) * share);
  }
  return budget;
}

}  // namespace camshaft::core
