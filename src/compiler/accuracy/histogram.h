#pragma once

#include <span>
#include <vector>

#include "camshaft/options.h"

namespace camshaft::core {

/// The magnitudes that a tensor has taken. Its bins are fixed and logarithmic, under 1% wide, so it needs one pass and
/// constant memory, and the order of what is added makes no difference.
class Histogram {
 public:
  void add(std::span<const float> values);

  /// Of the finite values.
  double largest() const { return largest_; }
  /// The clipping threshold: the magnitude that the largest of `levels` quantised values should stand for.
  double threshold(Calibration method, int levels) const;

 private:
  double percentile(double share) const;
  double least_divergence(int levels) const;
  double least_error(int levels) const;
  double squared_error(double threshold, int levels) const;

  std::vector<uint64_t> counts_ = std::vector<uint64_t>(size_t{1} << 15);  // Zeros, which are exact, are left out.
  float largest_ = 0;
};

}  // namespace camshaft::core
