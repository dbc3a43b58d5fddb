#include "passes/quantization/numerics/step_search.h"

#include <cmath>
#include <numeric>

#include "ops/quantize_rows.h"

namespace camshaft::core::passes {
namespace {

using Floats = std::vector<float>;

/// The weights' error is judged on this many of their columns, and that of scaled rows on this many rows of a fold.
constexpr int64_t kJudgedColumns = 32, kJudgedRows = 128;
/// Rounding by the input's moments later removes about the rest of the weights' error.
constexpr double kWeightErrorLeft = 0.4;
/// A choice that costs anything must leave at most this share of the squared error.
constexpr double kClearGain = 0.85, kGainFromRows = 0.5;
/// A squared relative error that is not worth scaling rows for.
constexpr double kSlightError = 1e-4;
/// Inputs to come will differ from the samples by more than the halves of those do.
constexpr float kRoomForOthers = 1.2F;

float median(Floats values) {
  std::erase(values, 0.0F);
  if (values.empty()) return 1;
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

/// Ranges in proportion to reach^`of_input` / weights^`of_weights`.
struct Balance {
  float of_input, of_weights;
};

/// Errors are sums of squares in the readers' results, relative to the results' variance. They take the channels'
/// errors to be independent.
class ErrorModel {
 public:
  explicit ErrorModel(const StepSearch& search)
      : search_(search), channels_(std::ssize(search.folds[0].extremes.above)), importance_(channels_) {
    std::vector<Floats> gains;
    for (const ProductWeights& reader : search.readers) gains.push_back(gain_by_channel(reader));
    if (gains.empty()) gains.emplace_back(channels_, 1.0F);
    weigh_rows(gains[0]);
    for (size_t i = 0; i < gains.size(); ++i) {
      const double variance = std::inner_product(gains[i].begin(), gains[i].end(), variances_.begin(), 1e-300);
      for (int64_t c = 0; c < channels_; ++c) importance_[c] += static_cast<float>(gains[i][c] / variance);
      if (i < search.readers.size()) add_columns(search.readers[i], variance);
    }
  }

  const Floats& importance() const { return importance_; }

  Floats root_mean_squares(size_t fold) const {
    Floats roots = squares_[fold];
    for (float& square : roots) square = std::sqrt(square);
    return roots;
  }

  double input_error(const InputSteps& steps, size_t fold) const {
    Floats low(channels_), high(channels_), factors(channels_), errors(channels_);
    const auto most = static_cast<float>(largest(steps.type));
    for (int64_t c = 0; c < channels_; ++c) {
      const float zero = steps.zero_points.empty() ? 0 : steps.zero_points[c];
      low[c] = (steps.type == DType::u8 ? 0 : -most - 1) - zero;
      high[c] = most - zero;
      factors[c] = 1 / steps.sizes[c];
    }
    for (size_t r = 0; r < weights_[fold].size(); ++r) {
      const float* row = &search_.folds[fold].rows[r * channels_];
      const float weight = weights_[fold][r];
      for (int64_t c = 0; c < channels_; ++c) {
        const float exact = row[c] * factors[c];
        const float raised = exact < low[c] ? low[c] : exact;
        const float error = nearest_integer(raised > high[c] ? high[c] : raised) - exact;
        errors[c] += weight * error * error;
      }
    }
    double sum = 0;
    for (int64_t c = 0; c < channels_; ++c) sum += double{errors[c]} * steps.sizes[c] * steps.sizes[c] * importance_[c];
    return sum;
  }

  /// Rotation spreads each row's error evenly over its channels.
  double row_error(const InputSteps& steps, size_t fold) const {
    double gain = 0, squares = 0, total = 0;
    for (int64_t c = 0; c < channels_; ++c) gain += double{importance_[c]} * steps.sizes[c] * steps.sizes[c];
    Floats row(channels_);
    for (const int64_t r : scattered_positions(std::ssize(weights_[fold]), kJudgedRows)) {
      for (int64_t c = 0; c < channels_; ++c) row[c] = search_.folds[fold].rows[r * channels_ + c] / steps.sizes[c];
      ops::QuantizeRows::rotate(row, steps.rotation);
      const auto [least, most] = std::ranges::minmax(row);
      const double step = std::max(-least, most) / 127.0;
      squares += weights_[fold][r] * step * step / 12 / static_cast<double>(steps.rotation);
      total += weights_[fold][r];
    }
    return gain * squares / total;
  }

  double weight_error(const InputSteps& steps, size_t fold) const {
    Floats energies(channels_);
    for (int64_t c = 0; c < channels_; ++c) energies[c] = squares_[fold][c] / steps.sizes[c] / steps.sizes[c];
    const auto block = static_cast<float>(steps.rotation);
    for (auto first = energies.begin(); first != energies.end(); first += steps.rotation)
      std::fill_n(first, steps.rotation, std::reduce(first, first + steps.rotation) / (block * block));
    double sum = 0;
    for (const Column& column : columns_) {
      Floats values = column.weights;
      const int64_t length = std::ssize(values);
      for (int64_t k = 0; k < length; ++k) values[k] *= steps.sizes[column.channels[k]];
      if (steps.rotation > 1) ops::QuantizeRows::rotate(values, steps.rotation);
      const auto [least, most] = std::ranges::minmax(values);
      const float step = std::max(-least, most) / 127;
      if (!(step > 0)) continue;
      double squares = 0;
      for (int64_t k = 0; k < length; ++k) {
        const float error = nearest_integer(values[k] / step) - values[k] / step;
        squares += error * error * energies[column.channels[k]];
      }
      sum += squares * step * step * column.share;
    }
    return kWeightErrorLeft * sum;
  }

 private:
  struct Column {
    Floats weights;
    std::vector<int32_t> channels;
    double share;
  };

  Floats gain_by_channel(const ProductWeights& reader) const {
    Floats gains(channels_);
    const std::span<const float> all = reader.tensor.as<const float>();
    const int64_t run = reader.is_conv ? reader.group_channels() : reader.columns(), depth = reader.depth();
    for (int64_t at = 0; at < std::ssize(all); at += run) {
      const float* values = &all[at];
      if (reader.is_conv) {
        float* own = &gains[reader.channel(0, at / depth)];
        for (int64_t c = 0; c < run; ++c) own[c] += values[c] * values[c];
      } else {
        gains[at / run] = std::transform_reduce(values, values + run, values, 0.0F);
      }
    }
    return gains;
  }

  void add_columns(const ProductWeights& reader, double variance) {
    const float* all = reader.tensor.as<const float>().data();
    const int64_t depth = reader.depth(), count = reader.columns();
    const Ints chosen = scattered_positions(count, kJudgedColumns);
    for (const int64_t n : chosen) {
      Column& column = columns_.emplace_back();
      column.share = static_cast<double>(count) / static_cast<double>(chosen.size()) / variance;
      for (int64_t k = 0; k < depth; ++k) {
        column.weights.push_back(all[reader.is_conv ? n * depth + k : k * count + n]);
        column.channels.push_back(static_cast<int32_t>(reader.channel(k, n)));
      }
    }
  }

  void weigh_rows(const Floats& gains) {
    variances_.resize(channels_);
    for (size_t fold = 0; fold < 2; ++fold) {
      const Floats& rows = search_.folds[fold].rows;
      Floats energies, means(channels_);
      for (size_t at = 0; at < rows.size(); at += channels_) {
        const auto term = [](float x, float gain) { return x * x * gain; };
        energies.push_back(
            std::transform_reduce(&rows[at], &rows[at] + channels_, gains.data(), 0.0F, std::plus(), term));
      }
      weights_[fold] = row_weights(energies);
      const float total = std::reduce(weights_[fold].begin(), weights_[fold].end());
      squares_[fold].resize(channels_);
      for (size_t r = 0; r < weights_[fold].size(); ++r) {
        const float weight = weights_[fold][r] /= total;
        for (int64_t c = 0; c < channels_; ++c) {
          means[c] += weight * rows[r * channels_ + c];
          squares_[fold][c] += weight * rows[r * channels_ + c] * rows[r * channels_ + c];
        }
      }
      for (int64_t c = 0; c < channels_; ++c) variances_[c] += std::max(squares_[fold][c] - means[c] * means[c], 0.0F);
    }
  }

  const StepSearch& search_;
  int64_t channels_;
  Floats importance_, variances_;
  std::array<Floats, 2> weights_, squares_;
  std::vector<Column> columns_;
};

/// Proportions, scaled so that none is below its `reach`. A channel that the samples hardly stirred counts as larger,
/// since other inputs may.
Floats balanced(const Floats& reach, const Floats& importance, Balance balance) {
  const float usual_gain = median(importance);
  Floats gains(reach.size()), effects(reach.size()), ranges(reach.size());
  for (size_t c = 0; c < reach.size(); ++c) {
    gains[c] = std::sqrt(std::max(importance[c] / usual_gain, 1e-12F));
    effects[c] = reach[c] * gains[c];
  }
  const float least_effect = 0.5F * median(effects), widest = std::max(std::ranges::max(reach), 1e-30F);
  float scale = 1e-30F;
  for (size_t c = 0; c < reach.size(); ++c) {
    const float assumed = std::min(std::max(reach[c], least_effect / gains[c]), widest);
    ranges[c] = std::pow(assumed / widest, balance.of_input) / std::pow(std::max(gains[c], 0.05F), balance.of_weights);
    scale = std::max(scale, reach[c] / ranges[c]);
  }
  for (float& range : ranges) range *= scale;
  return ranges;
}

Floats reach_of(const ChannelRanges& extremes, bool is_shifted) {
  Floats reach = extremes.above;
  for (size_t c = 0; c < reach.size(); ++c)
    reach[c] = is_shifted ? reach[c] + extremes.below[c] : std::max(reach[c], extremes.below[c]);
  return reach;
}

/// Shares each width between the two sides of zero. Where it is too narrow, the longer side is cut first.
ChannelRanges placed(Floats widths, float room, const ChannelRanges& extremes, bool is_shifted) {
  for (float& width : widths) width = shortened(width * room);
  if (!is_shifted) return {widths};
  ChannelRanges ranges{widths, widths};
  for (size_t c = 0; c < widths.size(); ++c) {
    const float above = extremes.above[c], below = extremes.below[c];
    const float slack = std::max(widths[c] - above - below, 0.0F);
    const float shorter = std::min(std::min(above, below) + slack / 4, widths[c] / 2);
    ranges.below[c] = shortened(below < above ? shorter : widths[c] - shorter);
    ranges.above[c] = shortened(std::max(widths[c] - ranges.below[c], 0.0F));
  }
  return ranges;
}

double search_channels(const StepSearch& search, const ErrorModel& model, FoundSteps& found) {
  const bool is_shifted = search.may_have_zero_points && !search.is_non_negative;
  const InputSteps plain =
      InputSteps::uniform(search.clip, std::ssize(model.importance()), search.is_non_negative ? DType::u8 : DType::i8);
  double plain_error = 0;
  for (size_t fold = 0; fold < 2; ++fold)
    plain_error += model.input_error(plain, fold) + model.weight_error(plain, fold);

  ChannelRanges all = search.folds[0].extremes;
  for (size_t c = 0; c < all.above.size(); ++c) {
    all.above[c] = std::max(all.above[c], search.folds[1].extremes.above[c]);
    all.below[c] = std::max(all.below[c], search.folds[1].extremes.below[c]);
  }
  constexpr Balance kBalances[] = {{0, 0}, {0.3, 0}, {0.6, 0}, {0.9, 0}, {0.25, 0.25}, {0.5, 0.5}, {0.75, 0.25}};
  constexpr std::array kRooms = {0.55F, 0.75F, 1.0F, 1.35F, 1.8F};
  double least = kClearGain * plain_error;
  for (const Balance balance : kBalances) {
    std::array<double, kRooms.size()> errors = {};
    for (size_t fold = 0; fold < 2; ++fold) {
      const ChannelRanges& seen = search.folds[1 - fold].extremes;
      const Floats widths = balanced(reach_of(seen, is_shifted), model.importance(), balance);
      const double from_weights = model.weight_error(InputSteps::by_channel({widths}, true), fold);
      for (size_t i = 0; i < kRooms.size(); ++i) {
        const ChannelRanges ranges = placed(widths, kRooms[i], seen, is_shifted);
        errors[i] += from_weights + model.input_error(InputSteps::by_channel(ranges, search.is_non_negative), fold);
      }
    }
    const auto best = std::ranges::min_element(errors);
    if (!(*best < least)) continue;
    least = *best;
    const Floats widths = balanced(reach_of(all, is_shifted), model.importance(), balance);
    found.channels = placed(widths, kRooms[best - errors.begin()] * kRoomForOthers, all, is_shifted);
  }
  return found.channels ? least : plain_error;
}

double search_rows(const ErrorModel& model, FoundSteps& found) {
  const int64_t channels = std::ssize(model.importance());
  const auto ranges_from = [&](const Floats& roots, float share) {
    Floats ranges = balanced(roots, model.importance(), {share, share});
    const float usual = median(ranges);
    for (float& range : ranges) range = shortened(range / usual);
    return ranges;
  };
  double least = INFINITY;
  for (const float share : {0.0F, 0.25F, 0.5F}) {
    double error = 0;
    for (size_t fold = 0; fold < 2; ++fold) {
      const Floats ranges = share > 0 ? ranges_from(model.root_mean_squares(1 - fold), share) : Floats();
      const InputSteps steps = InputSteps::by_row(ranges, channels, DType::i8);
      error += model.row_error(steps, fold) + model.weight_error(steps, fold);
    }
    if (!(error < kClearGain * least)) continue;
    least = error;
    if (share == 0) continue;
    Floats roots = model.root_mean_squares(0);
    std::ranges::transform(roots, model.root_mean_squares(1), roots.begin(), [](float a, float b) { return a + b; });
    found.row_ranges = ranges_from(roots, share);
  }
  return least;
}

}  // namespace

Ints scattered_positions(int64_t total, int64_t count) {
  count = std::min(count, total);
  Ints positions;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * total / count, stretch = (i + 1) * total / count - first;
    // Multiples of the golden ratio fall evenly within the stretches.
    const uint32_t fraction = static_cast<uint32_t>(i) * 0x9E3779B9U;
    positions.push_back(first + (stretch * fraction >> 32));
  }
  return positions;
}

void Fold::add(std::span<const float> values, int64_t channels, int64_t kept) {
  extremes.above.resize(channels);
  extremes.below.resize(channels);
  float* __restrict above = extremes.above.data();
  float* __restrict below = extremes.below.data();
  for (int64_t at = 0; at < std::ssize(values); at += channels) {
    for (int64_t c = 0; c < channels; ++c) {
      const float x = values[at + c];
      above[c] = x > above[c] ? x : above[c];
      below[c] = -x > below[c] ? -x : below[c];
    }
  }
  for (const int64_t row : scattered_positions(std::ssize(values) / channels, kept))
    rows.insert(rows.end(), &values[row * channels], &values[row * channels] + channels);
}

FoundSteps search_steps(const StepSearch& search) {
  // Squares of larger values, or of their ratios to the ranges, could leave FP32.
  const auto is_moderate = [](float x) { return std::abs(x) < 1e12F; };
  for (const Fold& fold : search.folds) {
    if (fold.rows.empty() || !std::ranges::all_of(fold.rows, is_moderate)) return {};
    if (!std::ranges::all_of(reach_of(fold.extremes, true), is_moderate)) return {};
  }
  for (const ProductWeights& reader : search.readers) {
    if (!std::ranges::all_of(reader.tensor.as<const float>(), is_moderate)) return {};
  }
  const ErrorModel model(search);
  if (!std::ranges::all_of(model.importance(), [](float x) { return std::isfinite(x); })) return {};
  FoundSteps found;
  const double fixed_error = search_channels(search, model, found);
  if (search.may_scale_rows)
    found.prefers_rows = search_rows(model, found) < kGainFromRows * fixed_error && fixed_error > kSlightError;
  return found;
}

}  // namespace camshaft::core::passes
