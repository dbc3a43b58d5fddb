#include "compiler/plan/host_fallback.h"

#include <algorithm>

namespace camshaft::core {
namespace {

/// The bytes from the start of the buffer to the end of the operand's furthest element.
int64_t reach(const Operand& operand, Symbols symbols) {
  int64_t last = operand.offset.eval(symbols);
  for (size_t i = 0; i < operand.rank(); ++i) {
    const int64_t size = operand.shape[i].eval(symbols);
    if (size == 0) return 0;
    last += std::max<int64_t>((size - 1) * operand.strides[i].eval(symbols), 0);
  }
  return (last + 1) * static_cast<int64_t>(size_of(operand.dtype));
}

class HostFallback final : public Kernel {
 public:
  HostFallback(std::unique_ptr<Kernel> kernel, const Problem& problem)
      : kernel_(std::move(kernel)), operands_(problem.inputs) {
    operands_.insert(operands_.end(), problem.outputs.begin(), problem.outputs.end());
  }

  void launch(const Launch& launch) const override {
    const size_t inputs = launch.inputs.size();
    const auto on_device = [&](size_t i) { return i < inputs ? launch.inputs[i] : launch.outputs[i - inputs]; };
    std::vector<Tensor> copies;
    std::vector<void*> pointers;
    // Outputs are fetched too, since a strided one has other data between its elements.
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Tensor& copy = copies.emplace_back(DType::u8, Ints{reach(operands_[i], launch.symbols)});
      pointers.push_back(copy.data());
      if (copy.bytes() > 0) launch.queue->copy(copy.data(), on_device(i), copy.bytes(), Queue::Direction::to_host);
    }
    launch.queue->synchronize();
    kernel_->launch({std::span(pointers).first(inputs), std::span(pointers).subspan(inputs), launch.symbols});
    for (size_t i = inputs; i < operands_.size(); ++i) {
      if (copies[i].bytes() > 0)
        launch.queue->copy(on_device(i), pointers[i], copies[i].bytes(), Queue::Direction::to_device);
    }
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  std::vector<Operand> operands_;
};

}  // namespace

std::unique_ptr<Kernel> host_fallback(std::unique_ptr<Kernel> kernel, const Problem& problem) {
  return std::make_unique<HostFallback>(std::move(kernel), problem);
}

}  // namespace camshaft::core
