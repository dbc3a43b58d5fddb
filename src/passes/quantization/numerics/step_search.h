// Chooses how a tensor is quantised, by the error that each way leaves in the products that read it. A range for each
// channel moves an outlier's size into the weights, as SmoothQuant and equalisation across layers do.
#pragma once

#include <array>

#include "passes/quantization/numerics/weights.h"

namespace camshaft::core::passes {

/// What one half of the samples showed of a tensor. Ranges from each half are judged on the other.
struct Fold {
  ChannelRanges extremes;
  /// Some of its rows of channels.
  std::vector<float> rows;

  /// Notes the extremes of all of `values`, and keeps up to `kept` of their rows.
  void add(std::span<const float> values, int64_t channels, int64_t kept);
};

/// `count` numbers below `total`, spread evenly but with no period that an image's width could share.
Ints scattered_positions(int64_t total, int64_t count);

struct StepSearch {
  std::array<Fold, 2> folds;
  /// With none, the tensor is only added to another.
  std::vector<ProductWeights> readers;
  /// The range that the whole tensor has otherwise.
  double clip = 0;
  bool is_non_negative = false, may_have_zero_points = false, may_scale_rows = false;
};

struct FoundSteps {
  /// Nothing unless they clearly beat one range for the tensor.
  std::optional<ChannelRanges> channels;
  /// For scaling rows as they run. Empty unless they clearly beat none.
  std::vector<float> row_ranges;
  /// Whether that clearly beats any fixed ranges.
  bool prefers_rows = false;
};

FoundSteps search_steps(const StepSearch& search);

}  // namespace camshaft::core::passes
