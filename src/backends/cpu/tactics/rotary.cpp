// A rotary embedding in one pass, where its parts would be several layers.
#include "ops/rotary.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kTaskElements = 4096;

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        op(*request.problem.op.as<ops::Rotary>()),
        writer(Mapper::writer(on.simd, request.problem.epilogue, request.problem.inputs, request.problem.outputs[0],
                              Axes::last_of(4))) {
    for (size_t i = 0; i < request.problem.anchor_inputs; ++i)
      inputs.emplace_back(on, request.problem, i, Staged::Need::adjacent_columns, request.symbols, DType::f32);
  }

  Machine machine;
  ops::Rotary op;
  Mapper writer;
  std::vector<Staged> inputs;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace) : setup_(setup), launch_(launch) {
    for (size_t axis = 0; axis < 4; ++axis) shape_[axis] = setup.inputs[0].operand().shape[axis].eval(launch.symbols);
    for (size_t i = 0; i < setup.inputs.size(); ++i) {
      inputs_[i].data = setup.inputs[i].locate(launch, workspace);
      for (size_t axis = 0; axis < 4; ++axis)
        inputs_[i].strides[axis] = setup.inputs[i].operand().strides[axis].eval(launch.symbols);
    }
    task_rows_ = ceil_div(kTaskElements, shape_[3]);
    slots_ = Slots(workspace, setup.machine.threads, (task_rows_ + 1) * shape_[3] * sizeof(float));
  }

  void execute() const {
    for (size_t i = 0; i < setup_.inputs.size(); ++i) setup_.inputs[i].fill(launch_, inputs_[i].data);
    const Mapper::Bound writer(setup_.writer, launch_);
    const int64_t width = shape_[3];
    parallel_for(setup_.machine.threads, ceil_div(writer.rows(), task_rows_), [&](int64_t task, int slot) {
      auto* results = reinterpret_cast<float*>(slots_[slot]);
      const Region region{task * task_rows_, std::min(task_rows_, writer.rows() - task * task_rows_), 0, width};
      Position at = {region.row / (shape_[1] * shape_[2]), region.row / shape_[2] % shape_[1], region.row % shape_[2]};
      for (int64_t r = 0; r < region.rows; ++r) {
        const float* x = setup_.op.normalizes ? normalized(at, results + task_rows_ * width) : inputs_[0].row(at);
        rotate(x, inputs_[1].row(at), inputs_[2].row(at), results + r * width);
        core::advance(at, std::span(shape_).first(3));
      }
      writer.run(region, {results, width});
    });
  }

 private:
  using Position = std::array<int64_t, 3>;

  struct Input {
    std::byte* data = nullptr;
    std::array<int64_t, 4> strides = {};

    const float* row(const Position& at) const {
      return reinterpret_cast<const float*>(data) + at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
    }
  };

  const float* normalized(const Position& at, float* out) const {
    const int64_t width = shape_[3];
    const float* x = inputs_[0].row(at);
    const float* gain = inputs_[3].row(at);
    const float mean_square = setup_.machine.simd.elementwise.spread(x, 0, width) / static_cast<float>(width);
    const float factor = 1 / std::sqrt(mean_square + static_cast<float>(setup_.op.epsilon));
    for (int64_t k = 0; k < width; ++k) out[k] = x[k] * factor * gain[k * inputs_[3].strides[3]];
    return out;
  }

  void rotate(const float* x, const float* cos, const float* sin, float* out) const {
    const ops::Rotary& op = setup_.op;
    const int64_t pairs = op.rotated / 2;
    const bool is_by_pair = setup_.inputs[1].operand().shape[3] != op.rotated;
    const int64_t step = op.interleaved ? 2 : 1;
    const int64_t gap = op.interleaved ? 1 : pairs;
    const int64_t table_step = is_by_pair ? 1 : step;
    const int64_t table_gap = is_by_pair ? 0 : gap;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float a = x[pair * step];
      const float b = x[pair * step + gap];
      const int64_t angle = pair * table_step;
      out[pair * step] = a * cos[angle] - b * sin[angle];
      out[pair * step + gap] = b * cos[angle + table_gap] + a * sin[angle + table_gap];
    }
    std::copy(x + op.rotated, x + shape_[3], out + op.rotated);
  }

  const Setup& setup_;
  const Launch& launch_;
  std::array<int64_t, 4> shape_ = {};
  std::array<Input, 4> inputs_;
  int64_t task_rows_ = 0;
  Slots slots_;
};

}  // namespace

const Family rotary_family = {"rotary", offer_for<ops::Rotary>, make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
