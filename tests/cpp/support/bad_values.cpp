#include "support/bad_values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/numeric.h"

namespace camshaft::core::test {
namespace {

/// Far above the ordinary inputs, with room left for sums and squares.
double huge_for(DType dtype) {
  if (size_of(dtype) == 1) return 448;
  return dtype == DType::f16 ? 1e4 : 1e10;
}

char* at(const Tensor& buffer, size_t offset) { return static_cast<char*>(buffer.data()) + offset; }

}  // namespace

const char* describe(BadValue value) {
  constexpr std::array kNames = {"NaN", "infinite", "huge"};
  return kNames[static_cast<size_t>(value)];
}

Tensor with_bad_values(const Tensor& buffer, DType dtype, BadValue value, uint64_t seed) {
  const size_t width = size_of(dtype);
  const size_t elements = buffer.bytes() / width;
  if (elements == 0) return buffer;
  std::mt19937_64 random(seed);
  std::vector<size_t> places = {random() % elements};
  // Kernels clamp addresses to a buffer's ends, and rely on a weight of zero to drop what they read there.
  constexpr size_t kRoomForMore = 2048;
  if (elements >= kRoomForMore) places.insert(places.end(), {random() % elements, 0, elements - 1});

  const Tensor copy = Tensor::copy_of(buffer.view());
  const std::array<double, 3> magnitudes = {NAN, INFINITY, huge_for(dtype)};
  for (const size_t place : places) {
    const double sign = random() % 2 == 0 ? 1 : -1;
    const double number = sign * magnitudes[static_cast<size_t>(value)];
    convert(DType::f64, &number, dtype, at(copy, place * width), 1);
  }
  return copy;
}

Reach::Reach(DType dtype, const Tensor& clean, std::span<const Tensor> spoiled) : dtype_(dtype), clean_(clean) {
  const size_t width = size_of(dtype);
  for (size_t offset = 0; offset < clean.bytes(); offset += width) {
    const auto differs = [&](const Tensor& other) {
      return std::memcmp(at(clean, offset), at(other, offset), width) != 0;
    };
    if (std::any_of(spoiled.begin(), spoiled.end(), differs)) offsets_.push_back(offset);
  }
}

std::vector<double> Reach::inside(const Tensor& buffer) const {
  const size_t width = size_of(dtype_);
  const Tensor picked(dtype_, {std::ssize(offsets_)});
  for (size_t i = 0; i < offsets_.size(); ++i) std::memcpy(at(picked, i * width), at(buffer, offsets_[i]), width);
  return to_doubles(picked);
}

void Reach::clean_inside(const Tensor& buffer) const {
  const size_t width = size_of(dtype_);
  for (const size_t offset : offsets_) std::memcpy(at(buffer, offset), at(clean_, offset), width);
}

}  // namespace camshaft::core::test
