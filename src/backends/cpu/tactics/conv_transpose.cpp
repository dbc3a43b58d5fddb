// Transposed convolution. Within a stretch of an output row, each tap adds to evenly spaced pixels from consecutive
// input pixels, which is one small GEMM. No zero is ever multiplied.
#include <cstring>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

/// A task has about this many rows in each GEMM, and at most this many output pixels and columns.
constexpr int64_t kGemmRows = 48, kMostPixels = 384, kMostColumns = 128;

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        op(*request.problem.op.as<ops::ConvTranspose>()),
        weights(request.problem.inputs[1].shape),
        output(request.problem.outputs[0].shape),
        k_size(element_count(std::span(weights).subspan(1))),
        gemm(on.simd, request.problem.inputs[0].dtype),
        factors{{on, request.problem, 0, Staged::Need::adjacent_columns, request.symbols},
                {on, request, 1, request.problem.inputs[1], Axes::along({0}, weights.size()), panels(request.symbols)}},
        epilogue(on.simd, request.problem, false) {}

  Panels panels(Symbols symbols) const {
    return gemm.panels(op.groups, weights[0].eval(symbols) / op.groups, k_size.eval(symbols));
  }

  Machine machine;
  ops::ConvTranspose op;
  Shape weights, output;
  Dim k_size;
  Gemm gemm;
  Factors factors;
  Epilogue epilogue;
};

/// The input position that reaches output `position` through `tap`, or -1.
int64_t origin(const Geometry::Axis& axis, int64_t position, int64_t tap) {
  const int64_t scaled = position + axis.before - tap * axis.dilation;
  return scaled % axis.stride == 0 && axis.contains(scaled / axis.stride) ? scaled / axis.stride : -1;
}

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        geometry_(setup.op.window, taps_of(setup.weights), setup.factors.input.operand(), setup.output, launch.symbols),
        panels_(setup.panels(launch.symbols)),
        width_(setup.gemm.element_width()),
        factors_(setup.factors, launch, panels_, 1, workspace),
        slots_(workspace, setup.machine.threads, setup.epilogue.is_direct() ? 0 : kMostPixels * kMostColumns * width_) {
  }

  void execute() const {
    factors_.fill();
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int64_t length = geometry_.x.out,
                  parts = ceil_div(length, std::min(kMostPixels, kGemmRows * geometry_.x.stride));
    const int64_t stretches = geometry_.pixels() / length * parts, panels_each = kMostColumns / panels_.width;
    parallel_for(setup_.machine.threads, stretches * ceil_div(panels_.count(), panels_each),
                 [&](int64_t task, int slot) {
                   const int64_t stretch = task % stretches, start = stretch / parts * length,
                                 panel = task / stretches * panels_each;
                   geometry_.for_segments(
                       start + part_start(length, parts, stretch % parts),
                       start + part_start(length, parts, stretch % parts + 1), [&](const Geometry::Segment& s) {
                         compute(epilogue, s, panel, std::min(panels_.count(), panel + panels_each), slots_[slot]);
                       });
                 });
  }

 private:
  void compute(const Epilogue::Bound& epilogue, const Geometry::Segment& segment, int64_t first_panel,
               int64_t end_panel, std::byte* scratch) const {
    const int64_t column = panels_[first_panel].column;
    const Region region{segment.pixel, segment.count, column, panels_[end_panel].column - column};
    const Epilogue::Target target = epilogue.target(region, scratch);
    for (int64_t r = 0; r < region.rows; ++r) {
      std::memset(static_cast<std::byte*>(target.data) + r * target.pitch * width_, 0, region.columns * width_);
    }
    const Geometry& g = geometry_;
    for (int64_t tap_row = 0; tap_row < g.tap_rows(); ++tap_row) {
      const int64_t z = origin(g.z, segment.z, tap_row / g.y.taps), y = origin(g.y, segment.y, tap_row % g.y.taps);
      if (z < 0 || y < 0) continue;
      const std::byte* row =
          factors_.input() + (segment.image * g.image_pitch + z * g.z.pitch + y * g.y.pitch) * width_;
      for (int64_t tap = 0; tap < g.x.taps; ++tap) {
        GemmArgs args{.k_size = g.channels / setup_.op.groups, .b = factors_.weights(), .accumulate = true};
        args.first_panel = first_panel;
        args.end_panel = end_panel;
        args.first_step = (tap_row * g.x.taps + tap) * args.k_size;
        add_tap(args, row, segment, tap, target);
      }
    }
    epilogue.complete(region, target);
  }

  void add_tap(GemmArgs& args, const std::byte* row, const Geometry::Segment& segment, int64_t tap,
               Matrix target) const {
    const Geometry::Axis& x = geometry_.x;
    const int64_t first = ceil_div(std::max<int64_t>(segment.x - x.source(0, tap), 0), x.stride);
    std::array<const void*, kMostPixels> pointers;
    for (int64_t i = first; i < x.in && x.source(i, tap) < segment.x + segment.count; ++i) {
      pointers[args.rows++] = row + i * x.pitch * width_;
    }
    args.a = pointers.data();
    args.c = static_cast<std::byte*>(target.data) + (x.source(first, tap) - segment.x) * target.pitch * width_;
    args.c_pitch = target.pitch * x.stride;
    setup_.gemm.multiply(args, panels_);
  }

  const Setup& setup_;
  const Launch& launch_;
  Geometry geometry_;
  Panels panels_;
  int64_t width_;
  Factors::Bound factors_;
  Slots slots_;
};

}  // namespace

const Family conv_transpose_family = {"conv_transpose", offer_for<ops::ConvTranspose>,
                                      make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
