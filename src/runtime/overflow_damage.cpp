#include "runtime/overflow_damage.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/difference.h"
#include "base/numeric.h"

namespace camshaft::core {
namespace {

/// A fast exponential may stop at about this, where that of -infinity is zero.
constexpr double kNegligible = 1e-30;

double distance(double value, double truth) {
  if (value == truth || std::isnan(truth)) return 0;  // Where the truth is NaN there is no right answer.
  return std::isfinite(value - truth) ? std::abs(value - truth) : INFINITY;
}

double finite_size(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

double root_mean_square(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += finite_size(value) * finite_size(value);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

}  // namespace

bool has_spoiled_element(const Tensor& result, const Tensor& truth, const Tensor& overflowed, double allowed) {
  if (result.shape() != truth.shape()) return overflowed.shape() != truth.shape();
  if (!is_float(result.dtype())) allowed = 0;
  const std::vector<double> actual = to_doubles(result);
  const std::vector<double> expected = to_doubles(truth);
  const std::vector<double> modelled = overflowed.shape() == truth.shape() ? to_doubles(overflowed) : actual;
  const size_t row_length = truth.shape().empty() ? 1 : truth.shape().back();
  for (size_t first = 0; first < expected.size(); first += row_length) {
    const double row_rounding = allowed * root_mean_square(std::span(expected).subspan(first, row_length));
    for (size_t i = first; i < first + row_length; ++i) {
      const double own_rounding = allowed * finite_size(expected[i]) + kNegligible;
      const double effect = distance(modelled[i], expected[i]);
      if (effect <= own_rounding) continue;
      // A kernel that stores fewer values than the graph does may have escaped the effect. Its error is then rounding,
      // which in an element near zero has the size of the row's.
      if (distance(actual[i], expected[i]) > own_rounding + std::min(row_rounding, effect / 2)) return true;
    }
  }
  return false;
}

bool differs_overall(const Tensor& result, const Tensor& truth, double allowed) {
  if (result.shape() != truth.shape()) return true;
  if (!is_float(result.dtype())) return to_ints(result) != to_ints(truth);
  std::vector<double> actual = to_doubles(result);
  const std::vector<double> expected = to_doubles(truth);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(expected[i])) actual[i] = expected[i];
  }
  Difference difference;
  difference.add(DType::f64, actual.data(), expected.data(), actual.size());
  constexpr double kOutlier = 5;
  return difference.relative() > allowed || difference.worst() > kOutlier * allowed;
}

}  // namespace camshaft::core
