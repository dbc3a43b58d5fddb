#include "compiler/accuracy/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace camshaft::core {
namespace {

constexpr int kBinShift = 16;
constexpr uint32_t kInfinityBits = 0x7F800000;

size_t bin_of(double magnitude) { return std::bit_cast<uint32_t>(static_cast<float>(magnitude)) >> kBinShift; }
double start_of(size_t bin) { return std::bit_cast<float>(static_cast<uint32_t>(bin << kBinShift)); }

/// The KL divergence of `kept`, with `clipped` added to its last bin, from itself quantised to `levels` bins.
double divergence(std::span<const double> kept, double clipped, size_t levels) {
  const double inside = std::accumulate(kept.begin(), kept.end(), 0.0);
  double sum = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept.size() / levels;
    const std::span<const double> merged = kept.subspan(first, (level + 1) * kept.size() / levels - first);
    const auto occupied =
        static_cast<double>(std::count_if(merged.begin(), merged.end(), [](double n) { return n > 0; }));
    constexpr double kFloor = 1e-12;
    const double q = occupied > 0 ? std::accumulate(merged.begin(), merged.end(), 0.0) / occupied / inside : kFloor;
    for (const double& count : merged) {
      const double p = (count + (&count == &kept.back() ? clipped : 0)) / (inside + clipped);
      if (p > 0) sum += p * std::log(p / q);
    }
  }
  return inside > 0 ? sum : INFINITY;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  uint32_t most = std::bit_cast<uint32_t>(largest_);
  for (const float value : values) {
    const uint32_t bits = std::bit_cast<uint32_t>(std::abs(value));
    if (bits >= kInfinityBits) continue;
    counts_[bits >> kBinShift] += bits != 0 ? 1 : 0;
    most = std::max(most, bits);
  }
  largest_ = std::bit_cast<float>(most);
}

double Histogram::threshold(Calibration method, int levels) const {
  if (largest_ == 0 || method == Calibration::min_max) return largest_;
  if (method == Calibration::percentile) return percentile(0.9999);
  return method == Calibration::entropy ? least_divergence(levels) : least_error(levels);
}

double Histogram::percentile(double share) const {
  auto left = static_cast<double>(std::accumulate(counts_.begin(), counts_.end(), uint64_t{0})) * share;
  size_t bin = 0;
  while (left > 0 && bin < counts_.size()) left -= static_cast<double>(counts_[bin++]);
  return std::min<double>(start_of(bin), largest_);
}

double Histogram::least_divergence(int levels) const {
  constexpr size_t kBins = 2048;
  constexpr size_t kStride = 8;
  std::vector<double> linear(kBins);
  for (size_t bin = 0; bin <= bin_of(largest_); ++bin) {
    if (counts_[bin] == 0) continue;
    const double from = std::min(start_of(bin) / largest_ * kBins, kBins - 1e-3);
    const double to = std::min<double>(start_of(bin + 1) / largest_ * kBins, kBins);
    for (auto i = static_cast<size_t>(from); static_cast<double>(i) < to; ++i) {
      linear[i] +=
          static_cast<double>(counts_[bin]) * (std::min<double>(to, i + 1) - std::max<double>(from, i)) / (to - from);
    }
  }
  std::pair<double, size_t> best = {INFINITY, kBins};
  // With under two bins to a level nothing is merged, which would make the tightest clip look free.
  for (size_t kept = kBins; kept >= 2 * static_cast<size_t>(levels); kept -= kStride) {
    const double clipped = std::accumulate(linear.begin() + static_cast<ptrdiff_t>(kept), linear.end(), 0.0);
    best = std::min(best, {divergence(std::span(linear).first(kept), clipped, levels), kept});
  }
  return static_cast<double>(largest_) * static_cast<double>(best.second) / kBins;
}

double Histogram::squared_error(double threshold, int levels) const {
  const double step = threshold / levels;
  constexpr double kNegligible = 0x1p-24;
  double sum = 0;
  for (size_t bin = bin_of(largest_ * kNegligible); bin <= bin_of(largest_); ++bin) {
    const double x = std::min<double>((start_of(bin) + start_of(bin + 1)) / 2, largest_);
    const double error = x > threshold ? (x - threshold) * (x - threshold) : x < step / 2 ? x * x : step * step / 12;
    sum += error * static_cast<double>(counts_[bin]);
  }
  return sum;
}

double Histogram::least_error(int levels) const {
  std::pair<double, double> best = {INFINITY, largest_};
  for (const Calibration method : {Calibration::min_max, Calibration::percentile, Calibration::entropy}) {
    const double candidate = threshold(method, levels);
    best = std::min(best, {squared_error(candidate, levels), candidate});
  }
  return best.second;
}

}  // namespace camshaft::core
