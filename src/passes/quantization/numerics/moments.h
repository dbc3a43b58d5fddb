// Rounds weights so that a product's result changes least, rather than each weight (the method of GPTQ).
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace camshaft::core::passes {

/// The mean and second moments of the rows that a product multiplies by its weights. Only the moments within blocks of
/// a few hundred elements are kept, which bounds their memory and the time to use them.
class InputMoments {
 public:
  /// A row holds `taps` runs of `channels` elements. A block has all the taps of some neighbouring channels.
  InputMoments(int64_t taps, int64_t channels);

  /// Adds whole rows. Those that dwarf the rest count for less, as what follows a product usually normalises them.
  void add(std::span<const float> rows);
  /// The moments that the rows would have if they were divided by `sizes`, by channel, and then rotated in blocks.
  InputMoments in_steps(std::span<const float> sizes, int64_t rotation) const;

  int64_t rows() const { return rows_; }
  int64_t row_length() const { return std::ssize(sums_); }
  std::vector<float> mean() const;
  /// How much an error matters in the weights of each element, as a multiple of the average. None is zero.
  std::vector<float> importance() const;

  /// Replaces `values`, which are row `row` of the weights from `column` on, with the nearest that can be stored.
  using Rounder = std::function<void(int64_t row, int64_t column, std::span<float> values)>;
  /// Rounds `weights`, [row length][columns], in place. Each row first makes up for the errors of those before it.
  void round(std::span<float> weights, const Rounder& round_values) const;

 private:
  struct Block {
    std::vector<int64_t> elements;
    /// A square, with rows padded to `pitch`. Only the lower triangle is filled.
    std::vector<float> products;
    int64_t pitch = 0;
  };

  int64_t channels_, rows_ = 0;
  double total_weight_ = 0;
  std::vector<float> sums_;
  std::vector<Block> blocks_;
};

/// How much each row counts, from their sums of squares.
std::vector<float> row_weights(std::vector<float> energies);

}  // namespace camshaft::core::passes
