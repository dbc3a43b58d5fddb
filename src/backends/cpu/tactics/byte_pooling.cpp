// Max pooling of 8-bit integers as they are, a whole vector of bytes at a time.
#include <numeric>

#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "backends/cpu/simd/quantization.h"
#include "base/memory.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        op(*request.problem.op.as<ops::Pool>()),
        taps(shape_of(op.taps)),
        input(request.problem.inputs[0]),
        output(request.problem.outputs[0]),
        out_pitch(even_pitch(output).value()) {}

  Machine machine;
  ops::Pool op;
  Shape taps;
  Operand input, output;
  Dim out_pitch;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        geometry_(setup.op.window, setup.taps, setup.input, setup.output.shape, launch.symbols),
        pointers_(workspace, setup.machine.threads, geometry_.taps() * sizeof(void*)) {}

  void execute() const {
    const int threads = setup_.machine.threads;
    const int64_t vectors = ceil_div(geometry_.channels, 4 * setup_.machine.simd.lanes());
    const int64_t each = pixels_per_task(geometry_, geometry_.taps() * vectors, threads);
    parallel_for(threads, ceil_div(geometry_.pixels(), each), [&](int64_t task, int slot) {
      geometry_.for_segments(task * each, std::min(geometry_.pixels(), (task + 1) * each),
                             [&](const Geometry::Segment& segment) { pool(segment, slot); });
    });
  }

 private:
  void pool(const Geometry::Segment& segment, int slot) const {
    const Geometry::Axis x = geometry_.x;
    const auto* input = static_cast<const uint8_t*>(launch_.inputs[0]) + setup_.input.offset.eval(launch_.symbols);
    auto* output = static_cast<uint8_t*>(launch_.outputs[0]) + setup_.output.offset.eval(launch_.symbols);
    auto** pixels = reinterpret_cast<const uint8_t**>(pointers_[slot]);
    ByteWindows windows{.pixels = pixels,
                        .channels = geometry_.channels,
                        .advance = x.stride * x.pitch,
                        .out_pitch = setup_.out_pitch.eval(launch_.symbols),
                        .is_signed = setup_.input.dtype == DType::i8};
    for (int64_t done = 0; done < segment.count; done += windows.repeats) {
      windows.repeats = std::clamp<int64_t>(x.clear_from(segment.x + done), 1, segment.count - done);
      windows.out = output + (segment.pixel + done) * windows.out_pitch;
      windows.count = 0;
      geometry_.for_tap_rows(segment, [&](int64_t /*tap_row*/, bool is_inside, int64_t offset) {
        for (int64_t tap = 0; is_inside && tap < x.taps; ++tap) {
          const int64_t at = x.source(segment.x + done, tap);
          if (x.contains(at)) pixels[windows.count++] = input + offset + at * x.pitch;
        }
      });
      setup_.machine.simd.quantization.pool_bytes(windows);
    }
  }

  const Setup& setup_;
  const Launch& launch_;
  Geometry geometry_;
  Slots pointers_;
};

/// As when a model with Q/DQ nodes quantises the result just as it did the input.
bool changes_no_byte(const Problem& problem) {
  const DType type = problem.inputs[0].dtype;
  if (problem.outputs[0].dtype != type || problem.inputs.size() > 1 || problem.epilogue.loads(0)) return false;
  const Tensor all(type, {256}), results(type, {256});
  std::iota(static_cast<uint8_t*>(all.data()), static_cast<uint8_t*>(all.data()) + 256, 0);
  evaluate(problem.epilogue, {}, &all, results);
  return bytes_of(all) == bytes_of(results);
}

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::Pool>() || !pools_bytes(problem) || !changes_no_byte(problem)) return {};
  const Operand& input = problem.inputs[0];
  const bool fills_vectors = input.shape.back().lower() >= 4 * machine.simd.lanes();
  if (!fills_vectors || !has_adjacent_columns(input) || !even_pitch(problem.outputs[0])) return {};
  return {{"plain", problem.bytes(symbols) / Machine::cache_bytes() / 2}};
}

}  // namespace

const Family byte_pooling_family = {"byte_pool", offers, make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
