#include "backends/cuda/gemm/sm90/transposed.h"

#include "ops/conv.h"

namespace camshaft::core::cuda::wgmma {
namespace {

constexpr int64_t kMostPhases = 16;

void slice_axis(Operand& operand, size_t axis, int64_t start, int64_t step, const Dim& size) {
  Shape starts(operand.rank(), 0), steps(operand.rank(), 1), sizes = operand.shape;
  starts[axis] = start;
  steps[axis] = step;
  sizes[axis] = size;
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

}  // namespace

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

}  // namespace camshaft::core::cuda::wgmma
