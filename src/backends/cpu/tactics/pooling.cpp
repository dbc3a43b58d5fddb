// Max and mean pooling, one output pixel at a time.
#include <cmath>
#include <limits>
#include <vector>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

using Kind = ops::Pool::Kind;

/// The most pixels computed before the epilogue catches up.
constexpr int64_t kBatchPixels = 32;
/// The most terms of one running FP32 sum.
constexpr int64_t kMostTerms = 512;

/// `WindowLoops::pool_sum`, with the parts of a large window added in FP64.
void sum_windows(const WindowLoops& loops, const Windows& windows) {
  if (windows.count <= kMostTerms) return loops.pool_sum(windows);
  std::vector<double> totals(windows.repeats * windows.channels);
  Windows part = windows;
  for (int64_t first = 0; first < windows.count; first += kMostTerms) {
    part.pixels = windows.pixels + first;
    part.count = std::min(kMostTerms, windows.count - first);
    loops.pool_sum(part);
    for (int64_t repeat = 0; repeat < windows.repeats; ++repeat) {
      float* sums = windows.out + repeat * windows.out_pitch;
      double* total = &totals[repeat * windows.channels];
      for (int64_t c = 0; c < windows.channels; ++c) {
        total[c] += sums[c];
        sums[c] = static_cast<float>(total[c]);
      }
    }
  }
}

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        op(*request.problem.op.as<ops::Pool>()),
        type(pools_bytes(request.problem) ? DType::f32 : request.problem.inputs[0].dtype),
        taps(shape_of(op.taps)),
        output(request.problem.outputs[0].shape),
        input(on, request.problem, 0, Staged::Need::adjacent_columns, request.symbols, carrier(type)),
        epilogue(on.simd, type == DType::f32 ? with_real_sums(request.problem) : request.problem, false) {}

  Machine machine;
  ops::Pool op;
  DType type;
  Shape taps, output;
  Staged input;
  Epilogue epilogue;
};

/// The taps that lie inside the padded input.
int64_t padded_taps(const Geometry::Axis& axis, int64_t position) {
  return std::clamp<int64_t>(ceil_div(axis.in + axis.after - axis.source(position, 0), axis.dilation), 0, axis.taps);
}

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        geometry_(setup.op.window, setup.taps, setup.input.operand(), setup.output, launch.symbols),
        input_(setup.input.locate(launch, workspace)),
        pointers_(workspace, setup.machine.threads, geometry_.taps() * sizeof(void*)),
        sums_(workspace, setup.machine.threads,
              setup.epilogue.is_direct() ? 0 : kBatchPixels * geometry_.channels * width_of(carrier(setup.type))) {}

  void prepare() const { setup_.input.fill(launch_, input_); }

  void execute() const {
    prepare();
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int threads = setup_.machine.threads;
    const int64_t vectors = ceil_div(geometry_.channels, setup_.machine.simd.lanes());
    const int64_t each = pixels_per_task(geometry_, geometry_.taps() * (vectors + 2), threads);
    parallel_for(threads, ceil_div(geometry_.pixels(), each), [&](int64_t task, int slot) {
      compute(epilogue, task * each, std::min(geometry_.pixels(), (task + 1) * each), slot);
    });
  }

  void compute(const Epilogue::Bound& epilogue, int64_t start, int64_t end, int slot) const {
    for (int64_t first = start; first < end; first += kBatchPixels) {
      const Region region{first, std::min(kBatchPixels, end - first), 0, geometry_.channels};
      const Epilogue::Target target = epilogue.target(region, sums_[slot]);
      with_carrier(setup_.type,
                   [&]<class T>(T) { pool(region, target, reinterpret_cast<const T**>(pointers_[slot])); });
      epilogue.complete(region, target);
    }
  }

 private:
  template <class T>
  void pool(const Region& region, Matrix target, const T** pixels) const {
    T* out = static_cast<T*>(target.data);
    geometry_.for_segments(region.row, region.row + region.rows, [&](const Geometry::Segment& segment) {
      const Geometry::Axis x = geometry_.x;
      for (int64_t position = segment.x, repeats = 1; position < segment.x + segment.count; position += repeats) {
        if (std::is_same_v<T, float>)
          repeats = std::clamp<int64_t>(x.clear_from(position), 1, segment.x + segment.count - position);
        int64_t count = 0;
        geometry_.for_tap_rows(segment, [&](int64_t /*tap_row*/, bool is_inside, int64_t offset) {
          for (int64_t tap = 0; is_inside && tap < x.taps; ++tap) {
            const int64_t at = x.source(position, tap);
            if (x.contains(at)) pixels[count++] = reinterpret_cast<const T*>(input_) + offset + at * x.pitch;
          }
        });
        const int64_t divisor =
            setup_.op.kind != Kind::mean_with_padding
                ? count
                : padded_taps(geometry_.z, segment.z) * padded_taps(geometry_.y, segment.y) * padded_taps(x, position);
        if constexpr (std::is_same_v<T, float>) {
          const WindowLoops& loops = setup_.machine.simd.windows;
          const bool is_max = setup_.op.kind == Kind::max;
          const float scale = is_max ? 1 : 1 / static_cast<float>(divisor);
          const Windows windows{pixels, count, geometry_.channels, repeats, x.stride * x.pitch,
                                scale,  out,   target.pitch};
          if (is_max) {
            loops.pool_max(windows);
          } else {
            sum_windows(loops, windows);
          }
        } else {
          combine(pixels, count, divisor, out);
        }
        out += repeats * target.pitch;
      }
    });
  }

  template <class T>
  void combine(const T* const* pixels, int64_t count, int64_t divisor, T* out) const {
    const bool is_max = setup_.op.kind == Kind::max;
    std::fill_n(out, geometry_.channels, is_max ? lowest_of<T>(setup_.type) : 0);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < geometry_.channels; ++c) {
        const T x = pixels[i][c];
        out[c] = !is_max                       ? static_cast<T>(Wrapping<T>(out[c]) + Wrapping<T>(x))
                 : x > out[c] || std::isnan(x) ? x
                                               : out[c];
      }
    }
    if (is_max || (std::is_integral_v<T> && divisor == 0)) return;
    for (int64_t c = 0; c < geometry_.channels; ++c) out[c] /= static_cast<T>(divisor);
  }

  const Setup& setup_;
  const Launch& launch_;
  Geometry geometry_;
  std::byte* input_;
  Slots pointers_, sums_;
};

}  // namespace

const Family pooling_family = {"pool", offer_for<ops::Pool>, make_kernel<SizedPixelKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
