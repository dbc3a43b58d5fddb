#include "gpu_test.h"

namespace camshaft::core::test {

Problem pointwise_problem(const Shape& shape, const Expr& expr, const std::vector<DType>& inputs) {
  Problem problem{.outputs = {{View::dense(shape), expr.type()}}, .epilogue = expr};
  for (const DType dtype : inputs) problem.inputs.push_back({View::dense(shape), dtype});
  return problem;
}

void GpuTest::SetUp() {
  backend = gpu();
  if (!backend) GTEST_SKIP() << "it needs a GPU";
  queue = backend->queue();
}

void* GpuTest::allocate(size_t bytes) { return buffers_.emplace_back(backend->allocate(bytes)).get(); }

void* GpuTest::upload(const Tensor& tensor) {
  void* data = allocate(tensor.bytes());
  queue->copy(data, tensor.data(), tensor.bytes(), Queue::Direction::to_device);
  return data;
}

Ints GpuTest::download(const void* data, DType dtype, int64_t count) {
  const Tensor tensor(dtype, {count});
  queue->copy(tensor.data(), data, tensor.bytes(), Queue::Direction::to_host);
  queue->synchronize();
  return to_ints(tensor);
}

std::unique_ptr<Kernel> GpuTest::kernel(const Problem& problem, const Tactic& tactic, Symbols symbols) {
  std::vector<std::string> code = backend->sources(problem, tactic);
  for (std::string& text : code) text = backend->compile(text);
  const std::vector<std::string_view> views(code.begin(), code.end());
  return backend->kernel({problem, tactic, std::vector<const Tensor*>(problem.inputs.size()), views, symbols});
}

}  // namespace camshaft::core::test
