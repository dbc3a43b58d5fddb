#pragma once

#include <cstdint>
#include <vector>

namespace camshaft::core {

/// Which steps of a sequence depend on which earlier ones, directly or not.
class Ancestry {
 public:
  /// It takes a bit for each pair of steps.
  static constexpr size_t kMostSteps = 4096;

  explicit Ancestry(size_t steps) : words_((steps + 63) / 64), bits_(steps * words_) {}

  /// `earlier` must already have all of its own dependencies.
  void add(size_t step, size_t earlier) {
    for (size_t word = 0; word <= earlier / 64; ++word) bits_[step * words_ + word] |= bits_[earlier * words_ + word];
    bits_[step * words_ + earlier / 64] |= uint64_t{1} << earlier % 64;
  }
  bool follows(size_t step, size_t earlier) const {
    return (bits_[step * words_ + earlier / 64] >> earlier % 64 & 1) != 0;
  }

 private:
  size_t words_;
  std::vector<uint64_t> bits_;
};

}  // namespace camshaft::core
