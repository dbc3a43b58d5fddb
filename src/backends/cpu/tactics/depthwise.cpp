// Convolutions with one input channel for each output channel, a strip of pixels at a time.
#include <cstring>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "backends/cpu/pool.h"

namespace camshaft::core::cpu {
namespace {

/// The most pixels computed before the epilogue catches up.
constexpr int64_t kBatchPixels = 16 * kStripPixels;

/// FP32 holds a sum of this many products of 8-bit integers exactly.
constexpr int64_t kMostExactTaps = 256;

/// `problem` with an epilogue that starts from FP32 sums.
Problem with_real_sums(Problem problem) {
  if (is_float(problem.inputs[0].dtype)) return problem;
  Expr expr;
  const Reg sum = expr.acc(DType::f32), integer = expr.cast(sum, DType::i32);
  std::vector<Reg> moved;
  for (Instruction instruction : problem.epilogue.code()) {
    for (Reg& argument : instruction.args) argument = argument >= 0 ? moved[argument] : argument;
    const bool is_undone =
        instruction.opcode == Opcode::cast && instruction.type == DType::f32 && instruction.args[0] == integer;
    moved.push_back(instruction.opcode == Opcode::acc ? integer : is_undone ? sum : expr.add(instruction));
  }
  problem.epilogue = expr.finish(moved.back());
  return problem;
}

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        window(request.problem.op.as<ops::Conv>()->window),
        weights(request.problem.inputs[1].shape),
        output(request.problem.outputs[0].shape),
        input(on, request.problem, 0, Staged::Need::adjacent_columns, request.symbols, DType::f32),
        packed(on, request, 1, request.problem.inputs[1], Axes::along({0}, weights.size()), panels(), DType::f32),
        epilogue(on.simd, with_real_sums(request.problem), true),
        loads_weights(request.problem.epilogue.loads(1)),
        width(taps_of(weights).back().value()),
        loop(window.dilations.back() == 1 ? on.simd.windows.strip(width, window.strides.back()) : nullptr) {
    // Without a loop for whole rows of taps, each tap is a row.
    if (loop == nullptr || width == 1) width = 1, loop = on.simd.windows.strip(1, 1);
  }

  /// One panel: [taps][channels].
  Panels panels() const {
    return {1, weights[0].value(), element_count(taps_of(weights)).value(), weights[0].value(), 1};
  }
  bool packs(size_t index) const { return index == 1 && packed.is_constant() && !loads_weights; }

  Machine machine;
  ops::Window window;
  Shape weights, output;
  Staged input;
  Packed packed;
  Epilogue epilogue;
  bool loads_weights;
  int64_t width;
  StripLoop loop;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, Carver& workspace)
      : setup_(setup),
        launch_(launch),
        geometry_(setup.window, taps_of(setup.weights), setup.input.operand(), setup.output, launch.symbols),
        panels_{1, geometry_.channels, geometry_.taps(), geometry_.channels, 1},
        inputs_(setup.width == 1 ? kStripPixels : (kStripPixels - 1) * geometry_.x.stride + setup.width),
        input_(setup.input.locate(launch, workspace)),
        weights_(setup.packed.locate(panels_, 1, workspace)) {
    Carver sizer;
    cut_scratch(sizer);
    slots_ = Slots(workspace, setup.machine.threads, sizer.used());
  }

  void prepare() const {
    setup_.input.fill(launch_, input_);
    setup_.packed.fill(launch_, panels_, weights_);
  }

  void execute() const {
    prepare();
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int threads = setup_.machine.threads;
    const int64_t each = pixels_per_task(geometry_, panels_.elements() / setup_.machine.simd.lanes(), threads);
    parallel_for(threads, ceil_div(geometry_.pixels(), each), [&](int64_t task, int slot) {
      compute(epilogue, task * each, std::min(geometry_.pixels(), (task + 1) * each), slot);
    });
  }

  void compute(const Epilogue::Bound& epilogue, int64_t first, int64_t end, int slot) const {
    Carver carver(slots_[slot]);
    const Scratch scratch = cut_scratch(carver);
    std::fill_n(scratch.zeros, geometry_.channels, 0.0F);
    geometry_.for_segments(first, end, [&](const Geometry::Segment& segment) {
      for (int64_t done = 0; done < segment.count;) {
        const int64_t x = segment.x + done, left = std::min(segment.count - done, kBatchPixels);
        const int64_t repeats = std::max<int64_t>(1, std::min(left, geometry_.x.clear_from(x)) / kStripPixels);
        const int64_t count = std::min(left, kStripPixels);
        const Region region{segment.pixel + done, repeats * count, 0, geometry_.channels};
        const Epilogue::Target target = epilogue.target(region, scratch.sums);
        setup_.loop({.pixels = scratch.pixels,
                     .weights = scratch.weights,
                     .tap_rows = point_at_strip(segment, x, scratch),
                     .channels = geometry_.channels,
                     .repeats = repeats,
                     .advance = kStripPixels * geometry_.x.stride * geometry_.x.pitch,
                     .out = static_cast<float*>(target.data),
                     .out_pitch = target.pitch,
                     .count = count,
                     .finish = target.finish});
        epilogue.complete(region, target);
        done += region.rows;
      }
    });
  }

 private:
  struct Scratch {
    const float **pixels, **weights;
    float *zeros, *sums;
  };

  Scratch cut_scratch(Carver& memory) const {
    const int64_t tap_rows = geometry_.taps() / setup_.width, channels = geometry_.channels;
    return {memory.take<const float*>(tap_rows * inputs_), memory.take<const float*>(tap_rows),
            memory.take<float>(channels),
            memory.take<float>(setup_.epilogue.is_direct() ? 0 : kBatchPixels * channels)};
  }

  /// Lists the pixels and weights of the rows of taps that lie inside the input, and returns how many there are.
  int64_t point_at_strip(const Geometry::Segment& segment, int64_t position, const Scratch& scratch) const {
    const Geometry::Axis x = geometry_.x;
    const int64_t step = setup_.width == 1 ? x.stride : 1, inputs = inputs_;
    int64_t rows = 0;
    geometry_.for_tap_rows(segment, [&](int64_t tap_row, bool is_inside, int64_t offset) {
      for (int64_t tap = 0; is_inside && tap < x.taps; tap += setup_.width, ++rows) {
        const float* row = reinterpret_cast<const float*>(input_) + offset;
        const float** pixels = scratch.pixels + rows * inputs;
        for (int64_t i = 0, at = x.source(position, tap); i < inputs; ++i, at += step) {
          pixels[i] = x.contains(at) ? row + at * x.pitch : scratch.zeros;
        }
        scratch.weights[rows] =
            reinterpret_cast<const float*>(weights_) + (tap_row * x.taps + tap) * geometry_.channels;
      }
    });
    return rows;
  }

  const Setup& setup_;
  const Launch& launch_;
  Geometry geometry_;
  Panels panels_;
  int64_t inputs_;  // For each row of taps in a strip.
  std::byte *input_, *weights_;
  Slots slots_;
};

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  const auto* conv = problem.op.as<ops::Conv>();
  if (conv == nullptr) return {};
  const Shape& weights = problem.inputs[1].shape;
  if (!is_static(weights) || weights.back() != 1 || weights[0] != conv->groups) return {};
  if (conv->groups < machine.simd.lanes()) return {};
  const DType type = problem.inputs[0].dtype;
  const bool is_exact = size_of(type) == 1 && element_count(taps_of(weights)).value() <= kMostExactTaps;
  if (carrier(type) != DType::f32 && !is_exact) return {};
  return {
      {"strips", 1.5 * problem.flops(symbols) / machine.flops() + problem.bytes(symbols) / Machine::cache_bytes() / 2}};
}

}  // namespace

const Implementation depthwise_implementation = {"depthwise", offers, make_kernel<SizedPixelKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
