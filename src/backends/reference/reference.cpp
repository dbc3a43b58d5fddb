#include "backends/reference/reference.h"

#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"
#include "runtime/host_backend.h"

namespace camshaft::core::reference {
namespace {

char* first_element(const Operand& operand, void* buffer, Symbols symbols) {
  return static_cast<char*>(buffer) + operand.offset.eval(symbols) * static_cast<int64_t>(size_of(operand.dtype));
}

class ReferenceKernel final : public Kernel {
 public:
  explicit ReferenceKernel(const Problem& problem) : problem_(problem), op_(problem.op) {
    if (problem.is_pointwise()) op_ = ops::Map{problem.epilogue};
    if (ops::Fused::takes_epilogue(problem.op)) {
      op_ = ops::Fused{problem.op, static_cast<int64_t>(problem.anchor_inputs), problem.prologue, problem.epilogue};
    }
  }

  void launch(const Launch& launch) const override {
    const Symbols symbols = launch.symbols;
    std::vector<Tensor> inputs;
    for (const Operand& operand : problem_.inputs) {
      const Ints shape = eval(operand.shape, symbols);
      Tensor& dense = inputs.emplace_back(operand.dtype, shape);
      copy_strided(shape, size_of(operand.dtype), first_element(operand, launch.inputs[inputs.size() - 1], symbols),
                   eval(operand.strides, symbols), dense.data(), dense_strides(shape));
    }
    std::vector<Tensor> outputs;
    for (const Operand& operand : problem_.outputs) outputs.emplace_back(operand.dtype, eval(operand.shape, symbols));
    op_.reference({inputs, outputs, symbols});
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Operand& operand = problem_.outputs[i];
      const Ints& shape = outputs[i].shape();
      copy_strided(shape, size_of(operand.dtype), outputs[i].data(), dense_strides(shape),
                   first_element(operand, launch.outputs[i], symbols), eval(operand.strides, symbols));
    }
  }

 private:
  Problem problem_;
  Op op_;
};

class ReferenceBackend final : public HostBackend {
 public:
  const DeviceInfo& device() const override { return device_; }
  std::string fingerprint() const override { return device_.id; }
  bool keeps_whole(const Op& op, std::span<const Type> /*inputs*/) const override {
    return op.is<ops::Attention>() || op.is<ops::QuantizedMatMul>();
  }

  std::vector<Tactic> tactics(const Problem& problem, Symbols /*symbols*/) const override {
    if (!problem.links.empty()) return {};
    return {{.implementation = "reference", .variant = "loop", .trusted = true}};
  }

  std::unique_ptr<Kernel> kernel(const KernelRequest& request) const override {
    return std::make_unique<ReferenceKernel>(request.problem);
  }

 private:
  DeviceInfo device_{"reference", "Reference loops", "portable", 1};
};

}  // namespace

std::shared_ptr<Backend> make_backend() { return std::make_shared<ReferenceBackend>(); }

}  // namespace camshaft::core::reference
