// cuBLASLt and cuDNN. The cases skip where a library is not installed.
#include "backends/cuda/vendor/vendor.h"

#include <cstdlib>

#include "backends/cuda/cuda.h"
#include "compiler/compile_plan.h"
#include "ops/conv.h"
#include "support/cases.h"
#include "support/errors.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Vendor : public OpTest {
 protected:
  void SetUp() override {
    if (cuda::find_library({"libcublasLt.so.13", "libcublasLt.so.12"}).empty() ||
        cuda::find_library({"libcudnn.so.9"}).empty()) {
      GTEST_SKIP() << "cuBLASLt or cuDNN is not installed";
    }
    allow("all");
  }
  void TearDown() override { unsetenv("CAMSHAFT_CUDA_LIBRARIES"); }

  static void allow(const char* setting) { setenv("CAMSHAFT_CUDA_LIBRARIES", setting, 1); }

  /// Every layer must have a tactic of the library's.
  void check_library(const std::string& library, const std::vector<Ints>& symbols = {{}}) {
    const Graph graph = b.finish();
    EXPECT_EQ(layers_offered(graph, 90, library, symbols[0]), graph.outputs().size());
    check_all_tactics({graph, symbols});
  }

  static size_t layers_offered(const Graph& graph, int capability, const std::string& library,
                               const Ints& symbols = {}) {
    const std::shared_ptr<Backend> backend = cuda::make_compile_only_backend(capability);
    const Program program = lower_for({graph}, *backend);
    size_t count = 0;
    for (const Layer& layer : program.blocks[0].layers) {
      const std::vector<Tactic> tactics = backend->tactics(layer.problem, symbols);
      const auto cheaper = [](const Tactic& x, const Tactic& y) { return x.cost < y.cost; };
      EXPECT_NE(std::min_element(tactics.begin(), tactics.end(), cheaper)->implementation, library);
      count +=
          std::any_of(tactics.begin(), tactics.end(), [&](const Tactic& t) { return t.implementation == library; });
    }
    return count;
  }

  Value conv(DType dtype, const Shape& image, const Ints& filter, const ops::Window& window, int64_t groups = 1) {
    return b.add1(ops::Conv{window, groups}, {input(dtype, image), weights(dtype, filter, -0.2, 0.2)});
  }
};

TEST_F(Vendor, LinearLayersOfAnyHeight) {
  const Dim rows = b.symbol("rows", 1, 4096);
  const auto linear = [&](DType dtype, int64_t depth, int64_t columns) {
    return ops::matmul(b, input(dtype, {2, rows, depth}), weights(dtype, {depth, columns}, -0.2, 0.2));
  };
  output(linear(f32, 45, 19));
  output(ops::apply(b, Opcode::add, {linear(f16, 64, 40), weights(f16, {40})}));
  output(with_epilogue(linear(bf16, 72, 24)));
  output(ops::cast(b, linear(f16, 33, 16), f32));
  check_library("cublaslt", {{37}, {1}, {130}});
}

TEST_F(Vendor, TransposedAndBatchedFactors) {
  output(ops::matmul(b, ops::transpose(b, input(f32, {70, 33}), {1, 0}), input(f32, {70, 50})));
  output(ops::matmul(b, input(f16, {2, 3, 50, 72}), ops::transpose(b, input(f16, {2, 3, 40, 72}), {0, 1, 3, 2})));
  output(ops::matmul(b, input(f32, {1, 9, 20}), input(f32, {5, 20, 1})));
  check_library("cublaslt");
}

TEST_F(Vendor, Convolutions) {
  output(with_epilogue(conv(f32, {2, 13, 9, 12}, {20, 3, 3, 12}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})));
  output(conv(f16, {3, 15, 18, 16}, {24, 3, 5, 16}, {{2, 1}, {1, 2}, {1, 4}, {1, 4}}));
  output(with_epilogue(conv(bf16, {1, 9, 9, 32}, {32, 3, 3, 32}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})));
  output(conv(f32, {2, 50, 6}, {10, 5, 6}, {{2}, {1}, {2}, {2}}));
  output(conv(f16, {1, 5, 6, 7, 8}, {8, 4, 2, 3, 8}, {{1, 1, 1}, {1, 1, 1}, {1, 0, 1}, {1, 0, 1}}));
  const ops::Conv same{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  output(same, {input(f16, {2, 9, 9, 8}), ops::to_channels_last(b, weights(f16, {16, 8, 3, 3}))});
  check_library("cudnn");
}

TEST_F(Vendor, EightBitLinearLayers) {
  const Dim rows = b.symbol("rows", 1, 4096);
  output(ops::matmul(b, input(i8, {rows, 64}, -127, 127), weights(i8, {64, 48}, -127, 127)));
  output(ops::cast(b, ops::matmul(b, input(i8, {rows, 96}, -127, 127), weights(i8, {96, 32}, -127, 127)), f32));
  output(ops::matmul(b, input(f8e4m3, {rows, 64}), ops::transpose(b, weights(f8e4m3, {48, 64}), {1, 0})));
  output(with_epilogue(ops::matmul(b, input(f8e4m3, {rows, 128}), weights(f8e4m3, {128, 32}))));
  check_library("cublaslt", {{37}, {1}, {130}});
}

TEST_F(Vendor, Int8Convolutions) {
  const ops::Conv same{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  const Value sums = b.add1(same, {input(i8, {2, 9, 11, 32}, -127, 127), weights(i8, {48, 3, 3, 32}, -127, 127)});
  output(ops::cast(b, sums, f32));
  check_library("cudnn");
}

TEST_F(Vendor, Fp8Convolutions) {
  output(with_epilogue(conv(f8e4m3, {2, 9, 11, 32}, {48, 3, 3, 32}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})));
  check_library("cudnn");
}

TEST_F(Vendor, GroupsAndUnevenPaddingAreLeftToOurKernels) {
  output(conv(bf16, {1, 9, 9, 32}, {32, 3, 3, 8}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}, 4));
  output(conv(f32, {1, 8, 8, 8}, {8, 3, 3, 8}, {{2, 2}, {1, 1}, {0, 0}, {1, 1}}));
  EXPECT_EQ(layers_offered(b.finish(), 86, "cudnn"), 0U);
}

TEST_F(Vendor, TheyCompeteWhereTheyMayWin) {
  output(ops::matmul(b, input(f32, {4096, 1024}), input(f32, {1024, 2048})));
  output(ops::matmul(b, input(f16, {8192, 2048}), input(f16, {2048, 2048})));
  output(ops::matmul(b, input(f32, {8, 16}), input(f32, {16, 16})));
  const Graph graph = b.finish();
  EXPECT_EQ(layers_offered(graph, 90, "cublaslt"), 3U);
  allow("auto");
  EXPECT_EQ(layers_offered(graph, 86, "cublaslt"), 2U);
  EXPECT_EQ(layers_offered(graph, 90, "cublaslt"), 0U);  // Its tensor-core kernels take FP32 too.
  allow("none");
  EXPECT_EQ(layers_offered(graph, 86, "cublaslt"), 0U);
  allow("yes");
  EXPECT_THROW(layers_offered(graph, 86, "cublaslt"), Error);
}

}  // namespace
}  // namespace camshaft::core::test
