#include <random>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/cuda.h"
#include "backends/cuda/driver/launch.h"
#include "gpu_test.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/special.h"

namespace camshaft::core::test {
namespace {

using enum DType;

TEST(Divisor, AgreesWithDivision) {
  std::mt19937_64 random(1);
  const auto below_bits = [&](int most) { return random() >> (64 - most) >> random() % most; };
  for (int trial = 0; trial < 100'000; ++trial) {
    const uint64_t narrow = below_bits(31), wide = below_bits(63);
    const cuda::Divisor small(static_cast<int64_t>(below_bits(30))), large(static_cast<int64_t>(below_bits(62)));
    ASSERT_EQ(((narrow * small.magic32 >> 32) + narrow) >> small.shift, narrow / small.value);
    ASSERT_EQ((static_cast<uint64_t>(__uint128_t{wide} * large.magic64 >> 64) + wide) >> large.shift,
              wide / large.value);
  }
}

Expr quotient(int64_t first_operand, bool floored) {
  Expr e;
  const Reg x = e.load(first_operand, f16), ratio = e.apply(Opcode::div, x, e.load(first_operand + 2, f16));
  return e.finish(floored ? e.apply(Opcode::floor, ratio) : ratio);
}

TEST(PrintExpr, DoesNotDependOnOperandNumbers) {
  EXPECT_EQ(cuda::print_expr("F", quotient(0, false), cuda::Maths::fast),
            cuda::print_expr("F", quotient(3, false), cuda::Maths::fast));
}

TEST(PrintExpr, ApproximatesNothingThatIsThenRoundedToAWholeNumber) {
  EXPECT_NE(cuda::print_expr("F", quotient(0, false), cuda::Maths::fast).find("fast_div"), std::string::npos);
  EXPECT_EQ(cuda::print_expr("F", quotient(0, true), cuda::Maths::fast).find("fast_div"), std::string::npos);
}

TEST(Devices, AMissingGpuIsExplained) {
  EXPECT_EQ(cuda::devices().empty(), !cuda::why_no_device().empty());
  EXPECT_THROW(cuda::make_backend(4096), Error);
}

TEST_F(GpuTest, EntropyDiffersOnEveryReplay) {
  const Problem problem{.op = ops::RandomSeed{}, .outputs = {{View::dense({}), u64}}};
  const auto entropy = kernel(problem, backend->tactics(problem, {}).front());
  void* seed = allocate(8);
  const auto recording = queue->record(std::vector<Call>{{entropy.get(), {{}, {&seed, 1}, {}, nullptr, queue.get()}}});
  recording->replay();
  const Ints first = download(seed, u64, 1);
  recording->replay();
  EXPECT_NE(download(seed, u64, 1), first);
}

/// Adds a column to a row, transposes the 4 GiB of sums, and finds each column's last maximum.
TEST_F(GpuTest, ReachesPastTwoToThe32Elements) {
  constexpr int64_t kRows = 65'552, kColumns = 65'568;
  if (backend->device().memory_bytes < size_t{12} << 30) GTEST_SKIP() << "it needs 12 GiB";
  const Tensor column = random_tensor(u8, {kRows}, 1, 0, 100), row = random_tensor(u8, {kColumns}, 2, 0, 100);
  column.as<uint8_t>()[kRows - 2] = 101;
  void *sums = allocate(kRows * kColumns), *turned = allocate(kRows * kColumns), *result = allocate(kColumns * 8);
  const auto each_tactic = [&](const Problem& problem, std::vector<void*> inputs, void* output, const auto& verify) {
    for (const Tactic& tactic : backend->tactics(problem, {})) {
      SCOPED_TRACE(tactic.name());
      const auto made = kernel(problem, tactic);
      made->launch({inputs, {&output, 1}, {}, allocate(made->workspace_bytes({})), queue.get()});
      verify();
    }
  };
  const auto expect_last = [&](void* data, const Tensor& along, const Tensor& across) {
    Ints expected = to_ints(along);
    for (int64_t& value : expected) value += across.as<uint8_t>().back();
    char* last = static_cast<char*>(data) + kRows * kColumns - along.size();
    EXPECT_TRUE(download(last, u8, along.size()) == expected);
  };

  Expr add, copy;
  const Reg x = add.load(0, u8);
  Problem outer =
      pointwise_problem({kRows, kColumns}, add.finish(add.apply(Opcode::add, x, add.load(1, u8))), {u8, u8});
  outer.inputs[0].strides = {1, 0};
  outer.inputs[1].strides = {0, 1};
  each_tactic(outer, {upload(column), upload(row)}, sums, [&] { expect_last(sums, row, column); });

  Problem transpose = pointwise_problem({kColumns, kRows}, copy.finish(copy.load(0, u8)), {u8});
  transpose.inputs[0].strides = {1, kColumns};
  each_tactic(transpose, {sums}, turned, [&] { expect_last(turned, column, row); });

  const Problem largest{ops::ArgReduce{1}, {transpose.outputs[0]}, {{View::dense({kColumns, 1}), i64}}, 1};
  each_tactic(largest, {turned}, result,
              [&] { EXPECT_TRUE(download(result, i64, kColumns) == Ints(kColumns, kRows - 2)); });
}

}  // namespace
}  // namespace camshaft::core::test
