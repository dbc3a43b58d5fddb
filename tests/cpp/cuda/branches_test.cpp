// Which calls of a recording may run side by side. None of it needs a GPU.
#include "backends/cuda/driver/branches.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <random>
#include <set>

#include "ops/loops.h"
#include "ops/matmul.h"
#include "runtime/ancestry.h"
#include "runtime/footprint.h"

namespace camshaft::core::cuda {
namespace {

std::set<int64_t> bytes_in(const Operand& operand) {
  const auto width = static_cast<int64_t>(size_of(operand.dtype));
  std::set<int64_t> bytes;
  ops::for_each_index(eval(operand.shape), [&](const Ints& index) {
    const int64_t first = (operand.offset.value() + ops::dot(index, eval(operand.strides))) * width;
    for (int64_t byte = 0; byte < width; ++byte) bytes.insert(first + byte);
  });
  return bytes;
}

TEST(Footprint, NeverMissesAnOverlap) {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const auto any_operand = [&] {
    const View view{
        {1 + below(3), 1 + below(3), 1 + below(4)}, {24 * below(3), 6 * below(5) - 12, below(3)}, 24 + below(9)};
    return Operand{view, below(4) == 0 ? DType::f16 : DType::f32};
  };
  int apart = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Operand a = any_operand(), b = any_operand();
    if (Footprint(a, {}).may_meet(Footprint(b, {}))) continue;
    ++apart;
    const std::set<int64_t> theirs = bytes_in(b);
    for (const int64_t byte : bytes_in(a)) ASSERT_FALSE(theirs.contains(byte)) << "trial " << trial;
  }
  EXPECT_GT(apart, 1000);
}

/// Calls on numbered buffers, each of which has 10 rows of 8 channels.
class Branches : public testing::Test {
 protected:
  struct Part {
    size_t buffer;
    int64_t first_channel = 0, channels = 8;
  };

  /// Returns the call's number.
  size_t add(const std::vector<Part>& inputs, const Part& output, size_t workspace_bytes = 0) {
    Fake& fake = kernels_.emplace_back();
    for (const Part& input : inputs) {
      fake.layer.inputs.push_back(operand_of(input));
      fake.inputs.push_back(&buffers_.at(input.buffer));
    }
    fake.layer.op = ops::MatMul{};
    fake.layer.outputs = {operand_of(output)};
    fake.outputs = {&buffers_.at(output.buffer)};
    fake.workspace = workspace_bytes;
    calls_.push_back({&fake, {fake.inputs, fake.outputs, {}, &buffers_.back()}});
    return calls_.size() - 1;
  }

  /// Three calls from buffer 0, through `scratch` and the one after it. Returns the first call's number.
  size_t add_branch(size_t scratch, const Part& output, size_t workspace_bytes = 0) {
    const size_t first = add({{0}}, {scratch}, workspace_bytes);
    add({{scratch}}, {scratch + 1});
    add({{scratch + 1}}, output);
    return first;
  }

  Ancestry order() const {
    const std::vector<Predecessors> plan = plan_branches(calls_, Target(90));
    Ancestry waits(plan.size());
    for (size_t call = 0; call < plan.size(); ++call) {
      if (plan[call].in_branch) waits.add(call, *plan[call].in_branch);
      for (const size_t other : plan[call].others) waits.add(call, other);
    }
    return waits;
  }

 private:
  struct Fake final : Kernel, ProblemKernel {
    Problem layer;
    std::vector<void*> inputs, outputs;
    size_t workspace = 0;

    void launch(const Launch& /*launch*/) const override {}
    size_t workspace_bytes(Symbols /*symbols*/) const override { return workspace; }
    const Problem& problem() const override { return layer; }
  };

  static Operand operand_of(const Part& part) { return {{{10, part.channels}, {8, 1}, part.first_channel}}; }

  std::array<char, 16> buffers_ = {};
  std::deque<Fake> kernels_;
  std::vector<Call> calls_;
};

TEST_F(Branches, PartsOfAConcatenationRunSideBySideAndThenJoin) {
  const size_t left = add_branch(2, {1, 0, 4}), right = add_branch(4, {1, 4, 4}), join = add({{1}}, {6});
  const Ancestry waits = order();
  EXPECT_FALSE(waits.follows(right + 2, left));
  for (size_t call = 0; call < join; ++call) EXPECT_TRUE(waits.follows(join, call));
}

TEST_F(Branches, WritesThatOverlapKeepTheirOrder) {
  const size_t left = add_branch(2, {1, 0, 5}), right = add_branch(4, {1, 4, 4});
  EXPECT_TRUE(order().follows(right + 2, left + 2));
}

TEST_F(Branches, AReusedBufferWaitsForItsLastReader) {
  const size_t left = add_branch(2, {1}), right = add_branch(2, {6});
  const Ancestry waits = order();
  EXPECT_TRUE(waits.follows(right, left + 1));
  EXPECT_TRUE(waits.follows(right + 1, left + 2));
}

TEST_F(Branches, UsersOfTheWorkspaceTakeTurns) {
  const size_t left = add_branch(2, {1}, 256), right = add_branch(4, {6}, 256);
  EXPECT_TRUE(order().follows(right, left));
}

}  // namespace
}  // namespace camshaft::core::cuda
