// The family of transposed convolutions. The outputs at each phase of the stride are an ordinary convolution of the
// input with some of the taps, so a tactic is one wgmma product for each phase.
#include <algorithm>

#include "backends/cuda/driver/launch.h"
#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/config.h"
#include "ops/conv.h"

namespace camshaft::core::cuda {

extern const Family wgmma_products;

namespace wgmma {
namespace {

constexpr int64_t kMostPhases = 16;

void slice_axis(Operand& operand, size_t axis, int64_t start, int64_t step, const Dim& size) {
  Shape starts(operand.rank(), 0), steps(operand.rank(), 1), sizes = operand.shape;
  starts[axis] = start, steps[axis] = step, sizes[axis] = size;
  static_cast<View&>(operand) = operand.sliced(starts, steps, sizes);
}

/// The convolution that gives the outputs at `phase + stride * i` on each axis.
Problem phase_problem(Problem problem, const ops::ConvTranspose& op, const Ints& phase) {
  ops::Conv conv{op.window, op.groups};
  for (size_t i = 0; i < phase.size(); ++i) {
    const int64_t stride = op.window.strides[i], shifted = phase[i] + op.window.before[i].value();
    const int64_t first_tap = shifted % stride,
                  taps = ceil_div(problem.inputs[1].shape[i + 1].value() - first_tap, stride);
    const Dim outputs = ceil_div(problem.outputs[0].shape[i + 1] - phase[i], stride);
    conv.window.strides[i] = 1;
    conv.window.before[i] = taps - 1 - shifted / stride;
    conv.window.after[i] = outputs + shifted / stride - problem.inputs[0].shape[i + 1];
    slice_axis(problem.inputs[1], i + 1, first_tap + (taps - 1) * stride, -stride, taps);
    slice_axis(problem.outputs[0], i + 1, phase[i], stride, outputs);
    for (size_t input = problem.anchor_inputs; input < problem.inputs.size(); ++input) {
      slice_axis(problem.inputs[input], i + 1, phase[i], stride, outputs);
    }
  }
  problem.op = conv;
  return problem;
}

std::vector<Problem> phases_of(const Problem& problem) {
  const auto* op = problem.op.as<ops::ConvTranspose>();
  if (op == nullptr || !is_static(problem.inputs[1].shape) || product(op->window.strides) > kMostPhases ||
      problem.epilogue.loads(0) || problem.epilogue.loads(1)) {
    return {};
  }
  const ops::Window& window = op->window;
  for (size_t i = 0; i < window.rank(); ++i) {
    if (window.dilations[i] != 1 || !window.before[i].is_static() || window.before[i].value() < 0 ||
        problem.inputs[1].shape[i + 1].value() < window.strides[i]) {
      return {};
    }
  }
  std::vector<Problem> phases;
  Ints phase(window.rank());
  do {
    phases.push_back(phase_problem(problem, *op, phase));
  } while (core::advance(phase, window.strides));
  return phases;
}

class PhasedKernel final : public Kernel {
 public:
  PhasedKernel(const KernelRequest& request, const Device& device) {
    std::span<const std::string_view> code = request.code;
    for (const Problem& phase : phases_of(request.problem)) {
      const size_t count = wgmma_products.sources(phase, request.tactic, device.target()).size();
      phases_.push_back(wgmma_products.kernel(
          {phase, request.tactic, request.constants, code.first(count), request.symbols}, device));
      code = code.subspan(count);
    }
  }

  void launch(const Launch& launch) const override {
    for (const auto& phase : phases_) phase->launch(launch);
  }
  size_t workspace_bytes(Symbols symbols) const override {
    size_t most = 0;
    for (const auto& phase : phases_) most = std::max(most, phase->workspace_bytes(symbols));
    return most;
  }
  bool packs(size_t input) const override {
    return std::all_of(phases_.begin(), phases_.end(), [&](const auto& phase) { return phase->packs(input); });
  }

 private:
  std::vector<std::unique_ptr<Kernel>> phases_;
};

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::vector<Problem> phases = phases_of(problem);
  if (phases.empty()) return {};
  std::vector<Tactic> all = wgmma_products.tactics(phases[0], symbols, target);
  for (const Problem& phase : phases) {
    const std::optional<Product> product = describe_layer(phase);
    std::erase_if(all,
                  [&](const Tactic& tactic) { return !product || !make_config(*product, Tiling::of(tactic), target); });
  }
  for (Tactic& tactic : all) tactic.cost *= static_cast<double>(phases.size());
  return all;
}

std::vector<std::string> sources(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::vector<std::string> all;
  for (const Problem& phase : phases_of(problem)) {
    const std::vector<std::string> texts = wgmma_products.sources(phase, tactic, target);
    all.insert(all.end(), texts.begin(), texts.end());
  }
  return all;
}

std::unique_ptr<Kernel> kernel(const KernelRequest& request, const Device& device) {
  return std::make_unique<PhasedKernel>(request, device);
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_transposed = {"wgmma_transposed", wgmma::tactics, wgmma::sources, wgmma::kernel};

}  // namespace camshaft::core::cuda
