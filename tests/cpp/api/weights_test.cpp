// The Python package's tests go through every kind of kernel. These use what only C++ has.
#include "camshaft/weights.h"

#include <gtest/gtest.h>

#include <array>

#include "camshaft/advice.h"
#include "camshaft/graph.h"
#include "support/errors.h"

namespace camshaft {
namespace {

using core::test::expect_error;
using Sizes = std::vector<int64_t>;

std::vector<float> values_of(const Tensor& tensor) { return {tensor.as<float>().begin(), tensor.as<float>().end()}; }

TEST(Weights, AKernelGoesToPyTorchsOrderAndBack) {
  std::array<float, 12> numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const TensorView kernel{DType::f32, {2, 2, 3}, numbers.data()};
  const Tensor converted = weights::to_torch(kernel);
  EXPECT_EQ(converted.shape(), (Sizes{3, 2, 2}));
  EXPECT_EQ(values_of(converted), (std::vector<float>{0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11}));
  EXPECT_EQ(values_of(weights::to_tensorflow(converted.view())), values_of(Tensor::copy_of(kernel)));

  const TensorView bias{DType::f32, {2}, numbers.data()};
  expect_error([&] { weights::to_torch(kernel, weights::Kernel::conv, bias); }, {"[2]", "3 output channels"});
  expect_error([&] { weights::to_torch({DType::f32, {2, 2, 3}, numbers.data(), Memory::device}); }, {"host memory"});
}

TEST(Weights, AKernelInTensorFlowsOrderIsCaught) {
  const Tensor kernel(DType::f32, {5, 5, 3, 8});
  expect_error([&] { require_kernel_order(kernel.shape(), Sizes{5, 5}); }, {"transpose(3, 2, 0, 1)"});
  require_kernel_order(weights::to_torch(kernel.view()).shape(), Sizes{5, 5});

  Graph graph;
  const Value x = graph.input("x", DType::f32, {1, 3, 16, 16});
  expect_error([&] { graph.op("Conv", {x, graph.constant(kernel.view())}); }, {"TensorFlow's order"});
}

}  // namespace
}  // namespace camshaft
