// These kernels serve GPUs that are seldom at hand to run on, with less shared memory and fewer instructions.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "backends/cuda/cuda.h"
#include "backends/cuda/target.h"
#include "compiler/compile_plan.h"
#include "compiler/tune/chains.h"
#include "fused/layers.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace camshaft::core::test {
namespace {

Graph one_of_each(DType dtype) {
  Layers g(dtype);
  const Value wide = g.relu6(g.pointwise(g.input({1, 7, 7, 16}), 32));
  const Value image = g.pointwise(g.conv(wide, 32, {3, 3}, same_window(3), 32), 16);
  g.b.output("pooled", g.b.add1(ops::Reduce{ops::Reduce::Kind::mean, {1, 2}}, {image}));
  g.b.output("taken", ops::take(g.b, image, g.input({3}, DType::i32), 1));
  const Value heads = g.input({1, 2, 16, 256});
  g.b.output("normed", g.b.add1(ops::Norm{.axes = {3}}, {g.b.add1(ops::Attention{}, {heads, heads, heads})}));
  return g.b.finish();
}

class FusedPortability : public testing::TestWithParam<int> {};

TEST_P(FusedPortability, EachFamilyCompiles) {
  if (cuda::is_portable_forced()) GTEST_SKIP() << "CAMSHAFT_CUDA_PORTABLE would override the chip";
  const std::shared_ptr<Backend> backend = cuda::make_compile_only_backend(GetParam());
  try {
    backend->compiler();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const Program program = lower_for({one_of_each(GetParam() == 75 ? DType::f16 : DType::bf16)}, *backend);
  std::map<std::string, std::vector<std::string>> sources;
  const auto collect = [&](const Problem& problem) {
    for (const Tactic& tactic : backend->tactics(problem, {}))
      sources.emplace(tactic.implementation, backend->sources(problem, tactic));
    return false;
  };
  for (const Layer& layer : program.blocks[0].layers) collect(layer.problem);
  find_chains(program, backend->longest_chain(), collect);

  std::vector<std::string> families = {"attention_plain", "channel_reduce", "gathered_maths", "register_rows",
                                       "sliding_window"};
  if (GetParam() >= 75) families.insert(families.end(), {"attention_mma", "inverted_residual", "mma_product"});
  for (const std::string& family : families) {
    ASSERT_TRUE(sources.contains(family)) << family << " is not offered";
    EXPECT_TRUE(backend->compile(sources[family].at(0)).starts_with("\177ELF")) << family;
  }
}

TEST(OlderChips, EightBitTensorCoreKernelsCompile) {
  if (cuda::is_portable_forced()) GTEST_SKIP() << "CAMSHAFT_CUDA_PORTABLE would override the chip";
  for (const auto& [capability, dtype] : {std::pair{75, DType::i8}, {89, DType::f8e4m3}, {120, DType::f8e4m3}}) {
    const std::shared_ptr<Backend> backend = cuda::make_compile_only_backend(capability);
    Layers g(dtype);
    g.b.output("y", ops::matmul(g.b, g.input({64, 128}), g.weights({128, 64})));
    const Problem problem = lower_for({g.b.finish()}, *backend).blocks[0].layers.at(0).problem;
    const Tactic best = std::ranges::min(backend->tactics(problem, {}), {}, &Tactic::cost);
    EXPECT_EQ(best.implementation, "mma_product") << capability;
    EXPECT_TRUE(backend->compile(backend->sources(problem, best).at(0)).starts_with("\177ELF")) << capability;
  }
}

TEST(OlderChips, AGpuCanBeHeldToAnOlderChip) {
  if (cuda::is_portable_forced()) GTEST_SKIP() << "CAMSHAFT_CUDA_PORTABLE is set already";
  setenv("CAMSHAFT_CUDA_PORTABLE", "sm_75", 1);
  const cuda::Target held(90);
  EXPECT_TRUE(held.has_mma(DType::f16));
  EXPECT_FALSE(held.has_mma(DType::bf16) || held.has_wgmma() || held.has_dependent_launch());
  EXPECT_EQ(held.shared_per_block, 64 << 10);
  for (const char* unusable : {"sm_120", "T4", "sm_75a"}) {
    setenv("CAMSHAFT_CUDA_PORTABLE", unusable, 1);
    EXPECT_THROW(cuda::Target(90), Error) << unusable;
  }
  unsetenv("CAMSHAFT_CUDA_PORTABLE");
}

// The first needs NVRTC 12, and the last 12.8 or later.
INSTANTIATE_TEST_SUITE_P(Capability, FusedPortability, testing::Values(50, 75, 80, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace camshaft::core::test
