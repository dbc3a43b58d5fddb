#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/hash.h"
#include "camshaft/options.h"

namespace camshaft::core {

/// Copies of a bounded number of the samples that it is offered. It keeps those with the smallest digests, so the
/// choice is spread over all of them and does not depend on their order.
class SampleSubset {
 public:
  /// One sample is kept however large it is.
  SampleSubset(size_t most_samples, size_t most_bytes) : most_samples_(most_samples), most_bytes_(most_bytes) {}

  void offer(const Sample& sample);
  size_t offered() const { return offered_; }
  std::vector<Sample> kept() const;

 private:
  size_t most_samples_, most_bytes_;
  size_t offered_ = 0, bytes_ = 0;
  std::multimap<Digest, Sample> kept_;
  /// The smallest digest that did not fit.
  std::optional<Digest> cutoff_;
};

}  // namespace camshaft::core
