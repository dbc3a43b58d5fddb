#include "passes/quantization/numerics/moments.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/quantize_rows.h"

namespace camshaft::core::passes {
namespace {

constexpr int64_t kBlockElements = 288, kTile = 32;
using Tile = std::array<float, kTile>;

/// The sum of `count` rows, each times its coefficient.
Tile combination(const float* coefficients, int64_t stride, const float* rows, int64_t pitch, int64_t count) {
  // GCC keeps vector types in registers, where it would vectorise a plain loop along the wrong axis.
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  constexpr int kVectors = kTile / 4;
  Four sums[kVectors] = {};
  for (int64_t r = 0; r < count; ++r) {
    const float coefficient = coefficients[r * stride];
    for (int v = 0; v < kVectors; ++v) sums[v] += coefficient * reinterpret_cast<const Four*>(rows + r * pitch)[v];
  }
  Tile result;
  for (int v = 0; v < kVectors; ++v) reinterpret_cast<Four*>(result.data())[v] = sums[v];
  return result;
}

/// Turns the upper triangle of a symmetric matrix into U, where it is U^T D U and U's diagonal is one.
void factorise(std::vector<double>& matrix, int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    double* pivot_row = &matrix[i * size];
    const double reciprocal = pivot_row[i] > 0 ? 1 / pivot_row[i] : 0;
    for (int64_t j = i + 1; j < size; ++j) {
      const double share = pivot_row[j] * reciprocal;
      double* row = &matrix[j * size];
      for (int64_t k = j; k < size; ++k) row[k] -= share * pivot_row[k];
    }
    for (int64_t j = i + 1; j < size; ++j) pivot_row[j] *= reciprocal;
  }
}

}  // namespace

std::vector<float> row_weights(std::vector<float> energies) {
  if (energies.empty()) return {};
  std::vector<float> sorted = energies;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const float usual = 4 * sorted[sorted.size() / 2];
  for (float& energy : energies) energy = energy > usual && usual > 0 ? usual / energy : 1;
  return energies;
}

InputMoments::InputMoments(int64_t taps, int64_t channels) : channels_(channels), sums_(taps * channels) {
  const int64_t each = std::max<int64_t>(kBlockElements / taps, 1);
  for (int64_t first = 0; first < channels; first += each) {
    Block& block = blocks_.emplace_back();
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = first; c < std::min(first + each, channels); ++c) block.elements.push_back(tap * channels + c);
    }
    block.pitch = round_up(std::ssize(block.elements), kTile);
    block.products.resize(block.elements.size() * block.pitch);
  }
}

void InputMoments::add(std::span<const float> rows) {
  const int64_t length = std::ssize(sums_), count = std::ssize(rows) / length;
  std::vector<float> energies;
  for (int64_t r = 0; r < count; ++r) {
    const float* row = &rows[r * length];
    energies.push_back(std::transform_reduce(row, row + length, row, 0.0F));
  }
  const std::vector<float> weights = row_weights(energies);
  std::vector<int64_t> finite;
  for (int64_t r = 0; r < count; ++r) {
    if (!std::isfinite(energies[r])) continue;
    finite.push_back(r);
    total_weight_ += weights[r];
    for (int64_t k = 0; k < length; ++k) sums_[k] += weights[r] * rows[r * length + k];
  }
  rows_ += std::ssize(finite);
  for (Block& block : blocks_) {
    const int64_t size = std::ssize(block.elements);
    std::vector<float> gathered(finite.size() * block.pitch);
    for (size_t r = 0; r < finite.size(); ++r) {
      const float root = std::sqrt(weights[finite[r]]);
      for (int64_t i = 0; i < size; ++i)
        gathered[r * block.pitch + i] = root * rows[finite[r] * length + block.elements[i]];
    }
    for (int64_t j = 0; j < size && !finite.empty(); j += kTile) {
      for (int64_t i = j; i < size; ++i) {
        const Tile sums = combination(&gathered[i], block.pitch, &gathered[j], block.pitch, std::ssize(finite));
        for (int64_t t = 0; t < kTile; ++t) block.products[i * block.pitch + j + t] += sums[t];
      }
    }
  }
}

InputMoments InputMoments::in_steps(std::span<const float> sizes, int64_t rotation) const {
  InputMoments result = *this;
  const auto factor = [&](int64_t element) { return 1 / (sizes[element % channels_] * static_cast<float>(rotation)); };
  for (int64_t k = 0; k < std::ssize(sums_); ++k) result.sums_[k] *= factor(k);
  ops::QuantizeRows::rotate(result.sums_, rotation);
  for (Block& block : result.blocks_) {
    const int64_t size = std::ssize(block.elements);
    std::vector<float> factors(size);
    std::ranges::transform(block.elements, factors.begin(), factor);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        block.products[i * block.pitch + j] *= factors[i] * factors[j];
        block.products[j * block.pitch + i] = block.products[i * block.pitch + j];
      }
    }
    ops::QuantizeRows::rotate(block.products, rotation, block.pitch);
    ops::QuantizeRows::rotate(block.products, rotation);
  }
  return result;
}

std::vector<float> InputMoments::mean() const {
  std::vector<float> means = sums_;
  for (float& sum : means) sum = total_weight_ > 0 ? static_cast<float>(sum / total_weight_) : 0;
  return means;
}

std::vector<float> InputMoments::importance() const {
  std::vector<float> roots(sums_.size());
  for (const Block& block : blocks_) {
    for (int64_t i = 0; i < std::ssize(block.elements); ++i)
      roots[block.elements[i]] = std::sqrt(block.products[i * block.pitch + i]);
  }
  // The root, rather than the square, leaves room for inputs that differ from the samples.
  const float average = std::reduce(roots.begin(), roots.end()) / static_cast<float>(roots.size());
  for (float& root : roots) root = std::isnormal(average) ? 0.1F + 0.9F * root / average : 1;
  return roots;
}

void InputMoments::round(std::span<float> weights, const Rounder& round_values) const {
  const int64_t columns = std::ssize(weights) / std::ssize(sums_);
  for (const Block& block : blocks_) {
    const int64_t size = std::ssize(block.elements);
    const auto product = [&](int64_t i, int64_t j) {
      return block.products[std::max(i, j) * block.pitch + std::min(i, j)];
    };
    const bool is_usable = std::ranges::all_of(block.products, [](float x) { return std::isfinite(x); });
    // The largest inputs come last here and are rounded first, so that most others can make up for them.
    std::vector<int64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    if (is_usable) std::ranges::stable_sort(order, {}, [&](int64_t i) { return product(i, i); });

    // Few rows show correlations that other inputs will not have, so those are trusted less.
    const double doubt = 0.25 * static_cast<double>(size) / static_cast<double>(std::max<int64_t>(rows_, 1));
    const double damping = 0.02 * product(order[size / 2], order[size / 2]);
    std::vector<double> factor(size * size);
    for (int64_t i = 0; i < size && is_usable; ++i) {
      for (int64_t j = i; j < size; ++j) factor[i * size + j] = product(order[i], order[j]);
      factor[i * size + i] = factor[i * size + i] * (1.01 + doubt) + damping;
    }
    factorise(factor, size);
    const std::vector<float> shares(factor.begin(), factor.end());

    std::vector<float> errors((size + 1) * kTile);
    for (int64_t column = 0; column < columns; column += kTile) {
      const int64_t width = std::min(kTile, columns - column);
      for (int64_t i = size; i-- > 0;) {
        const int64_t row = block.elements[order[i]];
        float* exact = &weights[row * columns + column];
        Tile values = combination(shares.data() + i * size + i + 1, 1, &errors[(i + 1) * kTile], kTile, size - i - 1);
        for (int64_t t = 0; t < width; ++t) values[t] += exact[t];
        round_values(row, column, std::span(values).first(width));
        for (int64_t t = 0; t < width; ++t) {
          errors[i * kTile + t] = exact[t] - values[t];
          exact[t] = values[t];
        }
      }
    }
  }
}

}  // namespace camshaft::core::passes
