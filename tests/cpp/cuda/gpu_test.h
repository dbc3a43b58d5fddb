#pragma once

#include <gtest/gtest.h>

#include "runtime/backend.h"
#include "support/harness.h"

namespace camshaft::core::test {

/// A pointwise layer on dense operands of one shape.
Problem pointwise_problem(const Shape& shape, const Expr& expr, const std::vector<DType>& inputs);

/// Skips its test without a GPU.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override;

  /// Device memory that lasts for the test.
  void* allocate(size_t bytes);
  void* upload(const Tensor& tensor);
  Ints download(const void* data, DType dtype, int64_t count);
  std::unique_ptr<Kernel> kernel(const Problem& problem, const Tactic& tactic, Symbols symbols = {});

  std::shared_ptr<Backend> backend;
  std::unique_ptr<Queue> queue;

 private:
  std::vector<std::shared_ptr<void>> buffers_;
};

}  // namespace camshaft::core::test
