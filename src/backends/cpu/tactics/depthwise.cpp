// Depthwise and finely grouped convolutions, a strip of pixels at a time. A group has as many outputs as inputs, and
// one or more groups fill a vector.
#include <cstring>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

/// The most pixels computed before the epilogue catches up.
constexpr int64_t kBatchPixels = 16 * kStripPixels;

/// A slab's input stays in the second-level cache while each vector of channels goes through it.
constexpr int64_t kSlabElements = 32768;

/// FP32 holds a sum of this many products of 8-bit integers exactly.
constexpr int64_t kMostExactTaps = 256;

/// Each panel is [taps][group][its channels]. A strip's weights would compete for a few sets of the cache unless each
/// vector of channels had its own, but a last vector that overlaps the one before cannot.
Panels panels_for(const Machine& machine, const KernelRequest& request) {
  const Shape& weights = request.problem.inputs[1].shape;
  const int64_t channels = weights[0].value(), lanes = machine.simd.lanes();
  const bool is_by_vector = request.tactic.knobs[0] == 0 && channels % lanes == 0;
  return {1, channels, element_count(std::span(weights).subspan(1)).value(), is_by_vector ? lanes : channels, 1};
}

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        window(request.problem.op.as<ops::Conv>()->window),
        weights(request.problem.inputs[1].shape),
        output(request.problem.outputs[0].shape),
        panels(panels_for(on, request)),
        factors{{on, request.problem, 0, Staged::Need::adjacent_columns, request.symbols, DType::f32},
                {on, request, 1, request.problem.inputs[1], Axes::along({0}, weights.size()), panels, DType::f32}},
        epilogue(on.simd, with_real_sums(request.problem), true),
        group(weights.back().value()),
        width(taps_of(weights).back().value()),
        loop(window.dilations.back() == 1 ? on.simd.windows.strip(width, window.strides.back(), group) : nullptr) {
    // Without a loop for whole rows of taps, each tap is a row.
    if (loop == nullptr || width == 1) {
      width = 1;
      loop = on.simd.windows.strip(1, 1, group);
    }
    if (request.tactic.knobs[0] != 0) slab_loop = on.simd.windows.slab[window.strides.back() - 1];
  }

  Machine machine;
  ops::Window window;
  Shape weights, output;
  Panels panels;
  Factors factors;
  Epilogue epilogue;
  int64_t group, width;
  StripLoop loop;
  SlabLoop slab_loop = nullptr;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        geometry_(setup.window, taps_of(setup.weights), setup.factors.input.operand(), setup.output, launch.symbols),
        panels_(setup.panels),
        inputs_(setup.width == 1 ? kStripPixels : (kStripPixels - 1) * geometry_.x.stride + setup.width),
        factors_(setup.factors, launch, panels_, 1, workspace) {
    slots_ = Slots(workspace, setup.machine.threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  void prepare() const { factors_.fill(); }

  void execute() const {
    prepare();
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int threads = setup_.machine.threads;
    int64_t each = pixels_per_task(geometry_, panels_.elements() / setup_.machine.simd.lanes(), threads);
    if (setup_.slab_loop != nullptr) each = round_up(each, 2 * geometry_.x.out);
    parallel_for(threads, ceil_div(geometry_.pixels(), each), [&](int64_t task, int slot) {
      compute(epilogue, task * each, std::min(geometry_.pixels(), (task + 1) * each), slot);
    });
  }

  void compute(const Epilogue::Bound& epilogue, int64_t first, int64_t end, int slot) const {
    BumpAllocator allocator(slots_[slot]);
    const Scratch scratch = cut_scratch(allocator);
    if (setup_.slab_loop != nullptr) return compute_slabs(epilogue, first, end, scratch.sums);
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
                     .weight_pitch = panels_.width,
                     .channel_pitch = panels_.count() > 1 ? panels_.k_size : 1,
                     .tap_rows = point_at_strip(segment, x, scratch),
                     .channels = geometry_.channels,
                     .group = setup_.group,
                     .repeats = repeats,
                     .advance = kStripPixels * geometry_.x.stride * geometry_.x.pitch,
                     .out = static_cast<float*>(target.data),
                     .out_pitch = target.pitch,
                     .count = count,
                     .tile_epilogue = target.tile_epilogue});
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

  int64_t slab_pixels() const {
    const int64_t row_elements = geometry_.x.in * geometry_.channels * geometry_.y.stride;
    return 2 * ceil_div(kSlabElements / 2, std::max<int64_t>(row_elements, 1)) * geometry_.x.out;
  }

  /// The pixels are whole rows.
  void compute_slabs(const Epilogue::Bound& epilogue, int64_t first, int64_t end, float* sums) const {
    const Geometry::Axis x = geometry_.x, y = geometry_.y;
    for (int64_t pixel = first, rows = 0; pixel < end; pixel += rows * x.out) {
      const int64_t image = pixel / x.out / y.out, row = pixel / x.out % y.out;
      rows = std::min(std::min(end - pixel, slab_pixels()) / x.out, y.out - row);
      const Region region{pixel, rows * x.out, 0, geometry_.channels};
      const Epilogue::Target target = epilogue.target(region, sums);
      setup_.slab_loop({.image = reinterpret_cast<const float*>(factors_.input()) + image * geometry_.image_pitch,
                        .height = y.in,
                        .width = x.in,
                        .row_pitch = y.pitch,
                        .pixel_pitch = x.pitch,
                        .channels = geometry_.channels,
                        .top = y.source(row, 0),
                        .left = x.source(0, 0),
                        .row_stride = y.stride,
                        .weights = reinterpret_cast<const float*>(factors_.weights()),
                        .out = static_cast<float*>(target.data),
                        .rows = rows,
                        .columns = x.out,
                        .out_pitch = target.pitch,
                        .tile_epilogue = target.tile_epilogue});
      epilogue.complete(region, target);
    }
  }

  Scratch cut_scratch(BumpAllocator& memory) const {
    const int64_t tap_rows = geometry_.taps() / setup_.width, channels = geometry_.channels;
    // A bound on the slab's size. Unlike the size itself it grows with the image, so the workspace suits smaller ones.
    const int64_t sums =
        setup_.slab_loop != nullptr ? kSlabElements + 2 * geometry_.x.out * channels : kBatchPixels * channels;
    return {memory.take<const float*>(tap_rows * inputs_), memory.take<const float*>(tap_rows),
            memory.take<float>(channels), memory.take<float>(setup_.epilogue.is_direct() ? 0 : sums)};
  }

  /// Lists the pixels and weights of the rows of taps that lie inside the input, and returns how many there are.
  int64_t point_at_strip(const Geometry::Segment& segment, int64_t position, const Scratch& scratch) const {
    const Geometry::Axis x = geometry_.x;
    const int64_t step = setup_.width == 1 ? x.stride : 1, inputs = inputs_;
    int64_t rows = 0;
    geometry_.for_tap_rows(segment, [&](int64_t tap_row, bool is_inside, int64_t offset) {
      for (int64_t tap = 0; is_inside && tap < x.taps; tap += setup_.width, ++rows) {
        const float* row = reinterpret_cast<const float*>(factors_.input()) + offset;
        const float** pixels = scratch.pixels + rows * inputs;
        for (int64_t i = 0, at = x.source(position, tap); i < inputs; ++i, at += step) {
          pixels[i] = x.contains(at) ? row + at * x.pitch : scratch.zeros;
        }
        scratch.weights[rows] = reinterpret_cast<const float*>(factors_.weights()) +
                                (tap_row * x.taps + tap) * setup_.group * panels_.width;
      }
    });
    return rows;
  }

  const Setup& setup_;
  const Launch& launch_;
  Geometry geometry_;
  const Panels& panels_;
  int64_t inputs_;  // For each row of taps in a strip.
  Factors::Bound factors_;
  Slots slots_;
};

bool suits_slabs(const Machine& machine, const Problem& problem, const ops::Window& window) {
  const Shape& weights = problem.inputs[1].shape;
  if (window.dilations != Ints{1, 1} || window.strides[1] > 2 || weights != Shape{weights[0], 3, 3, 1}) return false;
  const auto is_slight = [](const Dim& amount) { return amount.lower() >= 0 && amount.upper() <= 1; };
  return std::all_of(window.before.begin(), window.before.end(), is_slight) &&
         std::all_of(window.after.begin(), window.after.end(), is_slight) &&
         !Epilogue(machine.simd, with_real_sums(problem), true).adds_residual();
}

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  const auto* conv = problem.op.as<ops::Conv>();
  if (conv == nullptr) return {};
  const Shape& weights = problem.inputs[1].shape;
  if (!is_static(weights) || weights[0] != weights.back() * conv->groups) return {};
  const int64_t lanes = machine.simd.lanes(), group = weights.back().value();
  if (weights[0].value() < lanes || lanes % group != 0 || conv->groups == 1) return {};
  // Its one running sum would lose accuracy over more.
  constexpr int64_t kMostTerms = 4096;
  if (element_count(std::span(weights).subspan(1)).value() > kMostTerms) return {};
  const DType type = problem.inputs[0].dtype;
  const bool is_exact = size_of(type) == 1 && element_count(taps_of(weights)).value() * group <= kMostExactTaps;
  if (carrier(type) != DType::f32 && !is_exact) return {};
  const double maths = problem.flops(symbols) / machine.flops(),
               traffic = problem.bytes(symbols) / Machine::cache_bytes();
  Offers result = {{"strips", (group == lanes && weights[weights.size() - 2] == 3 ? 1.2 : 1.5) * maths + traffic / 2}};
  if (suits_slabs(machine, problem, conv->window)) result.push_back({"slabs", 1.2 * maths + traffic / 2, false, {1}});
  return result;
}

}  // namespace

const Family depthwise_family = {"depthwise", offers, make_kernel<SizedPixelKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
