#include "base/numeric.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

namespace camshaft::core {
namespace {

TEST(Numeric, EveryNarrowFloatSurvivesARoundTrip) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f8e4m3, DType::f8e5m2}) {
    Ints codes(size_t{1} << (8 * size_of(dtype)));
    std::iota(codes.begin(), codes.end(), 0);
    const Tensor raw = tensor_of_ints(size_of(dtype) == 2 ? DType::u16 : DType::u8, {std::ssize(codes)}, codes);
    const Tensor all(dtype, raw.shape(), raw.storage());
    // By way of FP32 the processor's own conversion is used, where there is one.
    const std::vector<double> values = to_doubles(all);
    const std::vector<double> singles = to_doubles(convert(all, DType::f32));
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_TRUE(values[i] == singles[i] || (std::isnan(values[i]) && std::isnan(singles[i]))) << i;
      if (!std::isfinite(values[i])) continue;
      ASSERT_EQ(round_to(dtype, values[i]), values[i]) << name_of(dtype) << " " << i;
    }
  }
}

TEST(Numeric, RoundsToNearestEven) {
  EXPECT_EQ(round_to(DType::f16, 2049), 2048);
  EXPECT_EQ(round_to(DType::f16, 2051), 2052);
  EXPECT_EQ(round_to(DType::f16, 65519), 65504);
  EXPECT_EQ(round_to(DType::f16, -65520), -INFINITY);
  EXPECT_EQ(round_to(DType::f16, 0x1p-25), 0);
  EXPECT_EQ(round_to(DType::f16, 0x1.1p-25), 0x1p-24);
  EXPECT_EQ(round_to(DType::bf16, 257), 256);
  EXPECT_EQ(round_to(DType::f8e4m3, 1e9), 448);
  EXPECT_EQ(round_to(DType::f8e5m2, -INFINITY), -57344);
  EXPECT_TRUE(std::isnan(round_to(DType::f8e4m3, NAN)));
}

TEST(Numeric, IntegersWrapAndFloatsSaturate) {
  EXPECT_EQ(wrap_to(DType::i8, 200), -56);
  EXPECT_EQ(wrap_to(DType::u16, -1), 65535);
  EXPECT_EQ(truncate_to(DType::i8, -3.9), -3);
  EXPECT_EQ(truncate_to(DType::u8, 300), 255);
  EXPECT_EQ(truncate_to(DType::i64, 1e30), INT64_MAX);
  EXPECT_EQ(truncate_to(DType::i64, -1e30), INT64_MIN);
  EXPECT_EQ(truncate_to(DType::i32, NAN), 0);
}

TEST(Numeric, CopiesStridedViews) {
  std::vector<int32_t> data(12);
  std::iota(data.begin(), data.end(), 0);
  const Tensor permuted = Tensor::copy_of({DType::i32, {1, 3, 2, 2}, data.data(), Memory::host, {12, 1, 6, 3}});
  EXPECT_EQ(to_ints(permuted), (Ints{0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}));
  EXPECT_EQ(to_ints(Tensor::copy_of({DType::i32, {2, 2}, &data[5], Memory::host, {0, -2}})), (Ints{5, 3, 5, 3}));
}

}  // namespace
}  // namespace camshaft::core
