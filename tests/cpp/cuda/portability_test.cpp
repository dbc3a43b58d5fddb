// The general kernels are the fallback on every GPU, and most of those are never at hand to run on.
#include "backends/cuda/cuda.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compiler/compile_plan.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/special.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Portability : public OpTest, public testing::WithParamInterface<int> {};

TEST_P(Portability, GeneralKernelsCompile) {
  const std::shared_ptr<Backend> backend = cuda::make_compile_only_backend(GetParam());
  try {
    backend->compiler();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const Value image = input(f16, {1, 8, 8, 16}), rows = input(bf16, {4, 64}), indices = input(i64, {4, 64}, 0, 64);
  const ops::Window window{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  output(
      ops::apply(b, Opcode::gelu, {with_epilogue(b.add1(ops::Conv{window}, {image, weights(f16, {16, 3, 3, 16})}))}));
  output(ops::Pool{ops::Pool::Kind::max, {3, 3}, window}, {image});
  output(ops::cast(b, rows, f8e4m3));
  output(ops::Softmax{{1}}, {rows});
  output(ops::Cumulative{1}, {rows});
  output(ops::Scatter{{0, ops::kIndexed}, ops::Scatter::Combine::add}, {rows, rows, indices});
  output(ops::NonMaxSuppression{}, {input(f32, {1, 9, 4}), input(boolean, {1, 9}), input(f32, {}), input(i64, {})});

  std::vector<std::string> sources;
  const Program program = lower_for({b.finish()}, *backend);
  for (const Layer& layer : program.blocks[0].layers) {
    for (const Tactic& tactic : backend->tactics(layer.problem, {})) {
      if (!tactic.trusted) continue;
      for (std::string& source : backend->sources(layer.problem, tactic)) sources.push_back(std::move(source));
    }
  }
  EXPECT_GE(sources.size(), program.blocks[0].layers.size());
  parallel_jobs(sources.size(), [&](size_t i) { EXPECT_TRUE(backend->compile(sources[i]).starts_with("\177ELF")); });
}

// The first needs NVRTC 12, and the last 12.8 or later.
INSTANTIATE_TEST_SUITE_P(Capability, Portability, testing::Values(50, 75, 86, 120), testing::PrintToStringParamName());

}  // namespace
}  // namespace camshaft::core::test
