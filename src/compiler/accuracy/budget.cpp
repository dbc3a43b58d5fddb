#include "compiler/accuracy/budget.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

namespace camshaft::core {

Budget spend_budget(const std::vector<double>& savings, double tolerance,
                    const std::function<double(const std::vector<bool>&)>& error_with) {
  const size_t layers = savings.size();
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

  // What a layer adds to the squared error, which independent errors do, for each unit of time that it saves.
  std::vector<double> prices(layers);
  const std::function<void(std::span<const size_t>, double)> narrow = [&](std::span<const size_t> group, double limit) {
    std::vector<bool> trial = budget.widened;
    for (const size_t layer : group) trial[layer] = false;
    const double error = error_of(trial);
    if (error <= limit) {
      budget.widened = std::move(trial);
      budget.error = error;
    } else if (group.size() == 1) {
      budget.error_if_narrow[group[0]] = error;
      prices[group[0]] = (error * error - budget.error * budget.error) / std::max(savings[group[0]], 1e-9);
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
    std::ranges::stable_sort(left, {}, [&](size_t layer) { return std::pair(prices[layer], -savings[layer]); });
    narrow(left, budget.error + (tolerance - budget.error) * share);
  }
  return budget;
}

}  // namespace camshaft::core
