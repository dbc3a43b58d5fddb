#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "compiler/accuracy/budget.h"
#include "compiler/accuracy/histogram.h"

namespace camshaft::core {
namespace {

/// What quantising really does, in place of the histogram's model of it.
double squared_error(const std::vector<float>& values, double threshold) {
  double sum = 0;
  for (const float x : values)
    sum += std::pow(x - std::clamp(std::nearbyint(x / threshold * 127), -127.0, 127.0) * threshold / 127, 2);
  return sum;
}

TEST(Histogram, TheDefaultMethodGivesTheLeastError) {
  std::mt19937 random(1);
  for (const float outlier : {0.F, 9.F, 300.F}) {
    std::vector<float> values(200000);
    std::generate(values.begin(), values.end(), [&] { return std::normal_distribution<float>()(random); });
    values[0] = outlier;
    Histogram histogram;
    histogram.add(values);
    EXPECT_NEAR(histogram.threshold(Calibration::percentile, 127), 3.89, 0.15);  // The normal distribution's.
    const double best = squared_error(values, histogram.threshold(Calibration::best, 127));
    for (const Calibration method : {Calibration::min_max, Calibration::percentile, Calibration::entropy}) {
      EXPECT_LE(best, 1.02 * squared_error(values, histogram.threshold(method, 127)));
    }
    if (outlier == 0) continue;
    EXPECT_EQ(histogram.threshold(Calibration::min_max, 127), outlier);
    EXPECT_LT(histogram.threshold(Calibration::entropy, 127), outlier * 0.7);
  }
}

TEST(Budget, FindsAFewGuiltyLayersInFewTrials) {
  int trials = 0;
  const Budget budget = spend_budget(std::vector(200, 1.0), 0.01, [&](const std::vector<bool>& widened) {
    ++trials;
    return widened[17] && widened[140] ? 0.001 : INFINITY;
  });
  ASSERT_TRUE(budget.met);
  EXPECT_EQ(std::count(budget.widened.begin(), budget.widened.end(), true), 2);
  EXPECT_LT(trials, 40);
}

TEST(Budget, SpendsItselfOnManySmallErrorsBeforeOneLargeOne) {
  const Budget budget = spend_budget(std::vector(10, 1.0), 1, [](const std::vector<bool>& widened) {
    return (widened[0] ? 0 : 0.85) + 0.1 * static_cast<double>(std::count(widened.begin() + 1, widened.end(), false));
  });
  EXPECT_TRUE(budget.widened[0]);
  EXPECT_EQ(std::count(budget.widened.begin(), budget.widened.end(), true), 1);
}

TEST(Budget, WidensTheLayersThatCostLeastTime) {
  // Any two of the six may stay narrow.
  const Budget budget = spend_budget({1, 50, 2, 3, 40, 1}, 1, [](const std::vector<bool>& widened) {
    return std::sqrt(0.45 * static_cast<double>(std::ranges::count(widened, false)));
  });
  EXPECT_EQ(budget.widened, std::vector<bool>({true, false, true, true, false, true}));
}

}  // namespace
}  // namespace camshaft::core
