#include "ops/special.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "base/error.h"

namespace camshaft::core::ops {
namespace {

void require_type(const Type& type, DType dtype, size_t rank, std::string_view what) {
  if (type.dtype != dtype || type.rank() != rank)
    fail("{} must be {} of rank {}, but is {}", what, name_of(dtype), rank, type.str());
}

bool overlap(const float* a, const float* b, float threshold) {
  const auto shared = [&](int axis) {
    return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.0F);
  };
  const auto area = [](const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const float intersection = shared(0) * shared(1);
  return intersection > 0 && intersection / (area(a) + area(b) - intersection) > threshold;
}

/// Integers that sort as the elements do. All NaNs are one value, above infinity, and so are the two zeros.
Ints sort_keys(const Tensor& x) {
  if (!is_float(x.dtype())) {
    Ints keys = to_ints(x);
    for (int64_t& key : keys) key ^= x.dtype() == DType::u64 ? INT64_MIN : 0;
    return keys;
  }
  Ints keys;
  for (const double value : to_doubles(x)) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
    keys.push_back(std::isnan(value) ? INT64_MAX : value < 0 ? -magnitude : magnitude);
  }
  return keys;
}

/// By Gaussian elimination with partial pivoting, which overwrites the matrix.
double determinant_of(double* matrix, int64_t n) {
  const auto row = [&](int64_t i) { return matrix + i * n; };
  double result = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(pivot)[k])) pivot = i;
    }
    if (pivot != k) std::swap_ranges(row(k), row(k + 1), row(pivot));
    result *= pivot != k ? -row(k)[k] : row(k)[k];
    for (int64_t i = k + 1; i < n && row(k)[k] != 0; ++i) {
      const double factor = row(i)[k] / row(k)[k];
      for (int64_t j = k; j < n; ++j) row(i)[j] -= factor * row(k)[j];
    }
  }
  return result;
}

}  // namespace

CAMSHAFT_DEFINE_OP(BitCast);
CAMSHAFT_DEFINE_OP(NonMaxSuppression);
CAMSHAFT_DEFINE_OP(Unique);
CAMSHAFT_DEFINE_OP(Determinant);
CAMSHAFT_DEFINE_OP(RandomSeed);

Types BitCast::infer(TypeContext& c) const {
  c.require_inputs(1);
  if (size_of(c.input(0).dtype) != size_of(to) || to == DType::boolean)
    fail("{} cannot be read as {}", c.input(0).str(), name_of(to));
  return {{to, c.input(0).shape}};
}

void BitCast::reference(const Evaluation& e) const {
  const Tensor result = convert(Tensor(to, e.in[0].shape(), e.in[0].storage()), e.out[0].dtype());
  if (result.size() != 0) std::memcpy(e.out[0].data(), result.data(), result.bytes());
}

Types NonMaxSuppression::infer(TypeContext& c) const {
  c.require_inputs(4);
  require_type(c.input(0), DType::f32, 3, "the boxes");
  require_type(c.input(1), DType::boolean, 2, "the eligible boxes");
  require_type(c.input(2), DType::f32, 0, "the threshold");
  require_type(c.input(3), DType::i64, 0, "the limit");
  const Shape &boxes = c.input(0).shape, &mask = c.input(1).shape;
  c.require(is_equal(boxes[0], mask[0]) * is_equal(boxes[1], mask[1]) * is_equal(boxes[2], 4),
            "the boxes must be [{},{},4], but are [{},{},{}]", {mask[0], mask[1], boxes[0], boxes[1], boxes[2]});
  return {c.input(1)};
}

void NonMaxSuppression::reference(const Evaluation& e) const {
  const float* boxes = e.in[0].as<float>().data();
  const std::span<const bool> eligible = e.in[1].as<const bool>();
  const float threshold = e.in[2].as<float>()[0];
  const int64_t limit = e.in[3].as<int64_t>()[0], count = e.in[1].shape()[1];
  for (int64_t first = 0; first < e.in[1].size(); first += count) {
    Ints kept;
    for (int64_t i = first; i < first + count && std::ssize(kept) < limit; ++i) {
      const auto overlaps = [&](int64_t other) { return overlap(boxes + 4 * i, boxes + 4 * other, threshold); };
      if (eligible[i] && std::none_of(kept.begin(), kept.end(), overlaps)) kept.push_back(i);
    }
    for (const int64_t i : kept) e.out[0].as<bool>()[i] = true;
  }
}

Types Unique::infer(TypeContext& c) const {
  c.require_inputs(1);
  require_type(c.input(0), c.input(0).dtype, 2, "the rows");
  const Type per_row{DType::i64, {c.input(0).shape[0]}};
  return {per_row, per_row, per_row, {DType::i64, {}}};
}

void Unique::reference(const Evaluation& e) const {
  const Ints keys = sort_keys(e.in[0]);
  const int64_t rows = e.in[0].shape()[0], width = e.in[0].shape()[1];
  std::map<Ints, Ints> appearances;
  for (int64_t i = 0; i < rows; ++i)
    appearances[Ints(keys.begin() + i * width, keys.begin() + (i + 1) * width)].push_back(i);
  std::vector<Ints> groups;
  groups.reserve(appearances.size());
  for (auto& [row, positions] : appearances) groups.push_back(std::move(positions));
  if (!sorted) std::sort(groups.begin(), groups.end());
  for (int64_t g = 0; g < std::ssize(groups); ++g) {
    e.out[0].as<int64_t>()[g] = groups[g][0];
    for (const int64_t i : groups[g]) e.out[1].as<int64_t>()[i] = g;
    e.out[2].as<int64_t>()[g] = std::ssize(groups[g]);
  }
  e.out[3].as<int64_t>()[0] = std::ssize(groups);
}

Types Determinant::infer(TypeContext& c) const {
  c.require_inputs(1);
  const Type& x = c.input(0);
  if (!is_float(x.dtype) || x.rank() < 2) fail("it needs floating-point matrices, but has {}", x.str());
  const Dim &rows = x.shape[x.rank() - 2], &columns = x.shape.back();
  c.require(is_equal(rows, columns), "the matrices must be square, but are {} by {}", {rows, columns});
  return {{x.dtype, Shape(x.shape.begin(), x.shape.end() - 2)}};
}

void Determinant::reference(const Evaluation& e) const {
  std::vector<double> matrices = to_doubles(e.in[0]), results(e.out[0].size());
  const int64_t n = e.in[0].shape().back();
  for (size_t i = 0; i < results.size(); ++i) results[i] = determinant_of(matrices.data() + i * n * n, n);
  store(e.out[0], results);
}

Types RandomSeed::infer(TypeContext& c) const {
  c.require_inputs(0);
  return {{DType::u64, {}}};
}

void RandomSeed::reference(const Evaluation& e) const {
  thread_local std::mt19937_64 generator(std::random_device{}());
  e.out[0].as<uint64_t>()[0] = generator();
}

}  // namespace camshaft::core::ops
