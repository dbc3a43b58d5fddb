// QuantizedMatMul: the plain kernel, and for many rows, unpacking the weights into the workspace for any GEMM family.
// The kernel for few rows is in few_rows.
#include <algorithm>

#include "backends/cuda/family.h"
#include "backends/cuda/gemm/streamed_weights.h"
#include "backends/cuda/operands/tensors.h"
#include "backends/cuda/quantized/scale_table.h"
#include "base/error.h"
#include "ops/matmul.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kThreads = 256;

bool keeps_whole(const Op& op, std::span<const Type> inputs, const Target& /*target*/) {
  const auto* product = op.as<ops::QuantizedMatMul>();
  return product != nullptr && ScaleTable::suits(*product, inputs[1].shape[1].value() * 8 / product->bits);
}

std::vector<Tactic> plain_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::QuantizedMatMul>()) return {};
  const double cost = streaming_cost(problem, symbols, target, 0.05) +
                      12 * problem.flops(symbols) / target.fp32_flops_per_microsecond + 10;
  return {{.variant = "general", .cost = cost, .trusted = true}};
}

KernelSpecs plain_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  constexpr int kRows = 8;
  const auto& op = *problem.op.as<ops::QuantizedMatMul>();
  const std::vector<Bound> operands = bound_operands(problem);
  const Bound& out = operands.back();
  KernelSpec spec("quantized/plain.cuh", "operands/four_axes.cuh");
  spec.define("kThreads", kThreads);
  spec.define("kRows", kRows);
  spec.define("kBits", op.bits);
  spec.define("kGroupSize", checked_int(op.group_size));
  spec.define("kHasZeroPoints", problem.anchor_inputs > 3);
  spec.add("x", tensor(operands[0]));
  spec.add("steps", tensor(operands[1]));
  spec.add("scales", tensor(operands[2]));
  if (problem.anchor_inputs > 3) spec.add("zero_points", tensor(operands[3]));
  spec.add("epilogue", stored_expression(problem.epilogue, operands));
  spec.add("out", tensor(out));
  spec.size("rows", out.shape[0]);
  spec.size("columns", out.shape[1]);
  spec.size("depth", operands[0].shape[1]);
  spec.add_stage({"plain", ceil_div(out.shape[0], kRows) * ceil_div(out.shape[1], kThreads / 32), kThreads});
  return {spec};
}

/// The MatMul that follows the unpacking. Its inputs keep their numbers, so the scales are there but unused.
Problem as_matmul(const Problem& problem, const ScaleTable& table) {
  Problem matmul = problem;
  matmul.op = ops::MatMul{};
  matmul.anchor_inputs = 2;
  matmul.inputs[1] = {View::dense({problem.outputs[0].shape[1], table.depth}).transposed(Ints{1, 0}),
                      problem.inputs[0].dtype};
  return matmul;
}

/// A variant is the name of the MatMul's own tactic.
std::pair<const Family&, Tactic> inner_tactic(Tactic tactic) {
  const size_t slash = tactic.variant.find('/');
  tactic.implementation = tactic.variant.substr(0, slash);
  tactic.variant.erase(0, slash + 1);
  const auto all = families();
  return {**std::ranges::find(all, tactic.implementation, &Family::name), tactic};
}

std::vector<Tactic> unpacking_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<ScaleTable> table = ScaleTable::of(problem, bound_operands(problem));
  if (!table) return {};
  const Problem matmul = as_matmul(problem, *table);
  const auto bytes =
      static_cast<double>(element_count(matmul.inputs[1].shape).value() * size_of(matmul.inputs[1].dtype));
  std::vector<Tactic> all;
  for (const Family* family : families()) {
    for (Tactic& tactic : family->tactics(matmul, symbols, target)) {
      tactic.variant = fmt::format("{}/{}", family->name, tactic.variant);
      tactic.cost += kLaunchCost + 1.5 * bytes / target.bytes_per_microsecond;
      tactic.trusted = false;
      all.push_back(std::move(tactic));
    }
  }
  return cheapest(std::move(all), 5);
}

KernelSpecs unpacking_specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  constexpr int kItems = 4;
  const ScaleTable table = ScaleTable::of(problem, bound_operands(problem)).value();
  const Problem matmul = as_matmul(problem, table);
  const Operand& weights = matmul.inputs[1];
  const Dim count = element_count(weights.shape);
  KernelSpec spec("quantized/unpack.cuh", "operands/four_axes.cuh");
  table.declare(spec);
  spec.define_type("T", weights.dtype);
  spec.define("kThreads", kThreads);
  spec.define("kItems", kItems);
  spec.define("kDepth", checked_int(table.depth));
  spec.define("kColumns", checked_int(weights.shape[1].value()));
  spec.add("steps", tensor(streamable(spec, bound_input(problem, 1))));
  spec.pointer("table", "const char", table.pack(spec));
  spec.pointer("out", "T", BufferRef::workspace());
  spec.use_workspace(ceil_div(count * static_cast<int64_t>(size_of(weights.dtype)), Dim(1024)) * 1024);
  spec.add_stage({"unpack", ceil_div(count, Dim(8 * kItems * kThreads)), kThreads});
  const auto [family, inner] = inner_tactic(tactic);
  KernelSpecs specs = family.specs(matmul, inner, target);
  specs.insert(specs.begin(), std::move(spec));
  return specs;
}

/// The workspace holds the unpacked weights, and then the MatMul's own.
class UnpackingKernel final : public Kernel {
 public:
  UnpackingKernel(std::unique_ptr<Kernel> unpack, std::unique_ptr<Kernel> matmul, size_t anchor_inputs)
      : unpack_(std::move(unpack)), matmul_(std::move(matmul)), anchor_inputs_(anchor_inputs) {}

  void launch(const Launch& launch) const override {
    unpack_->launch(launch);
    std::array<void*, kMostInputs> inputs = {};
    std::ranges::copy(launch.inputs, inputs.begin());
    inputs[1] = launch.workspace;
    Launch inner = launch;
    inner.inputs = std::span(inputs).first(launch.inputs.size());
    inner.workspace = static_cast<char*>(launch.workspace) + unpack_->workspace_bytes(launch.symbols);
    matmul_->launch(inner);
  }
  size_t workspace_bytes(Symbols symbols) const override {
    return unpack_->workspace_bytes(symbols) + matmul_->workspace_bytes(symbols);
  }
  bool packs(size_t input) const override {
    return input > 0 && input < anchor_inputs_ ? unpack_->packs(input) : matmul_->packs(input);
  }

  static constexpr size_t kMostInputs = 32;

 private:
  std::unique_ptr<Kernel> unpack_, matmul_;
  size_t anchor_inputs_;
};

std::unique_ptr<Kernel> unpacking_kernel(KernelSpecs specs, const KernelRequest& request, const Device& device) {
  const Problem& problem = request.problem;
  if (request.code.size() != specs.size()) fail("the code of tactic \"{}\" is incomplete", request.tactic.name());
  if (problem.inputs.size() > UnpackingKernel::kMostInputs) fail("a product has {} operands", problem.inputs.size());
  std::unique_ptr<Kernel> unpack = make_kernel(
      {specs.front()}, {problem, request.tactic, request.constants, request.code.first(1), request.symbols}, device);
  specs.erase(specs.begin());
  const Problem matmul = as_matmul(problem, ScaleTable::of(problem, bound_operands(problem)).value());
  const auto [family, inner] = inner_tactic(request.tactic);
  const KernelRequest rest{matmul, inner, request.constants, request.code.subspan(1), request.symbols};
  return std::make_unique<UnpackingKernel>(std::move(unpack), family.kernel(std::move(specs), rest, device),
                                           problem.anchor_inputs);
}

}  // namespace

extern const Family quantized_plain_family = {"quantized_plain", plain_tactics, plain_specs, 1, keeps_whole};
extern const Family unpacked_product_family = {"unpacked_product", unpacking_tactics, unpacking_specs, 1, nullptr,
                                               unpacking_kernel};

}  // namespace camshaft::core::cuda
