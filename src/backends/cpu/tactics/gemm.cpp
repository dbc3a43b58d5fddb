// MatMul and convolution of any type, as an indirect GEMM with packed weights. A convolution has a pointer for each
// output pixel and tap, so it needs no im2col.
#include "backends/cpu/tactics/gemm.h"

#include <cstring>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "base/error.h"
#include "base/pool.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {
namespace {

/// With fewer channels than this, a row of taps is read as one run.
constexpr int64_t kFewChannels = 32;

/// A MatMul or convolution as a GEMM.
struct GemmShape {
  explicit GemmShape(const Problem& problem)
      : op(problem.op), conv(op.as<ops::Conv>()), weights(problem.inputs[1]), output(problem.outputs[0].shape) {
    const size_t rank = weights.rank();
    const Dim all_rows = element_count(std::span(output).first(rank - 1));
    if (conv != nullptr) {
      weight_axes = Axes::along({0}, rank);
      groups = conv->groups;
      k_size = element_count(std::span(weights.shape).subspan(1));
      rows = all_rows;
      return;
    }
    weight_axes = Axes::last_of(rank);
    k_size = weights.shape[rank - 2];
    const bool is_shared =
        std::all_of(weights.strides.begin(), weights.strides.end() - 2, [](const Dim& stride) { return stride == 0; });
    if (is_shared) std::fill(weights.shape.begin(), weights.shape.end() - 2, 1);
    batches = element_count(std::span(weights.shape).first(rank - 2));
    rows = is_shared ? all_rows : output[rank - 2];
  }

  Panels panels(const Gemm& gemm, Symbols symbols) const {
    return gemm.panels(groups, output.back().eval(symbols) / groups, k_size.eval(symbols));
  }

  Op op;
  const ops::Conv* conv;
  View weights;
  Axes weight_axes;
  Shape output;
  int64_t groups = 1;
  Dim batches = 1, rows, k_size;  ///< Each batch has its own weights, and `rows` rows.
};

struct Setup : GemmShape {
  Setup(const Machine& on, const KernelRequest& request, const TileLoops* loops = nullptr)
      : GemmShape(request.problem),
        machine(on),
        knobs(GemmKnobs::of(request.tactic)),
        gemm(loops != nullptr ? Gemm(*loops, 4, knobs.vectors, knobs.k_block)
                              : Gemm(on.simd, request.problem.inputs[0].dtype, knobs.vectors, knobs.k_block)),
        factors{{on, request.problem, 0, conv != nullptr ? Staged::Need::adjacent_columns : Staged::Need::even_rows,
                 request.symbols},
                {on, request, 1, weights, weight_axes, panels(gemm, request.symbols)}},
        epilogue(on.simd, request.problem, knobs.in_registers != 0),
        row_pitch(conv == nullptr || is_one_to_one(*conv) ? even_pitch(factors.input.operand()) : std::nullopt) {
    if (row_pitch) return;
    const View& view = factors.input.operand();
    const Dim& channels = view.shape.back();
    merges_taps = groups == 1 && conv->window.dilations.back() == 1 && view.strides[view.rank() - 2] == channels &&
                  channels.is_static() && channels.value() < kFewChannels;
  }

  bool is_one_to_one(const ops::Conv& convolution) const {
    const ops::Window& window = convolution.window;
    for (size_t i = 0; i < window.rank(); ++i) {
      if (weights.shape[i + 1] != 1 || window.strides[i] != 1 || window.before[i] != 0 || window.after[i] != 0) {
        return false;
      }
    }
    return true;
  }

  Machine machine;
  GemmKnobs knobs;
  Gemm gemm;
  Factors factors;
  Epilogue epilogue;
  std::optional<Dim> row_pitch;  ///< Set where each output row reads just the input row of the same number.
  bool merges_taps = false;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        panels_(setup.panels(setup.gemm, launch.symbols)),
        width_(setup.gemm.element_width()),
        batches_(setup.batches.eval(launch.symbols)),
        rows_(setup.rows.eval(launch.symbols)),
        k_size_(panels_.k_size),
        factors_(setup.factors, launch, panels_, batches_, workspace) {
    if (setup.row_pitch) {
      row_pitch_ = setup.row_pitch->eval(launch.symbols);
    } else {
      geometry_ = {setup.conv->window, taps_of(setup.weights.shape), setup.factors.input.operand(), setup.output,
                   launch.symbols};
      taps_ = setup.merges_taps ? geometry_.tap_rows() : geometry_.taps();
      k_size_ = setup.merges_taps ? geometry_.x.taps * geometry_.channels : geometry_.channels / setup.groups;
    }
    slots_ = Slots(workspace, setup.machine.threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  void prepare() const { factors_.fill(); }

  void execute() const {
    prepare();
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int64_t row_bytes = (setup_.row_pitch ? k_size_ : geometry_.channels * geometry_.y.taps) * width_;
    const Split split = choose_split(setup_.machine, batches_, rows_, row_bytes, panels_, &setup_.gemm.loops());
    const int64_t blocks = split.row_blocks * split.panel_blocks, grain = setup_.gemm.tile_rows();
    // Each thread's share of the tasks is a slice of the larger operand.
    const bool by_rows = rows_ * row_bytes >= panels_.elements() * width_;
    parallel_for(setup_.machine.threads, batches_ * blocks, [&](int64_t task, int slot) {
      const int64_t batch = task / blocks, block = task % blocks;
      const int64_t i = by_rows ? block / split.panel_blocks : block % split.row_blocks;
      const int64_t j = by_rows ? block % split.panel_blocks : block / split.row_blocks;
      multiply(epilogue, batch, part_start(rows_, split.row_blocks, i, grain),
               part_start(rows_, split.row_blocks, i + 1, grain), part_start(panels_.count(), split.panel_blocks, j),
               part_start(panels_.count(), split.panel_blocks, j + 1), slots_[slot]);
    });
  }

  void compute(const Epilogue::Bound& epilogue, int64_t first, int64_t end, int slot) const {
    multiply(epilogue, 0, first, end, 0, panels_.count(), slots_[slot]);
  }

 private:
  struct Scratch {
    const void** pointers;
    std::byte *zeros, *patches, *sums;
    float* gathered;
  };

  int64_t zero_bytes() const { return setup_.row_pitch ? 0 : k_size_ * setup_.groups * width_; }

  Scratch cut_scratch(BumpAllocator& memory) const {
    const TileLoops& loops = setup_.gemm.loops();
    const int64_t rows = round_up(std::min<int64_t>(rows_, setup_.knobs.row_block), setup_.gemm.tile_rows());
    const int64_t gathered = rows * gathered_pitch(panels_.k_size, loops.gathered_copies) + kMaxLanes;
    return {memory.take<const void*>(rows * taps_), memory.take(zero_bytes()),
            memory.take(setup_.merges_taps ? rows * panels_.k_size * width_ : 0),
            memory.take(setup_.epilogue.is_direct() ? 0 : rows * setup_.knobs.column_block * width_),
            memory.take<float>(loops.gather != nullptr ? gathered : 0)};
  }

  void multiply(const Epilogue::Bound& epilogue, int64_t batch, int64_t first_row, int64_t end_row, int64_t first_panel,
                int64_t end_panel, std::byte* memory) const {
    BumpAllocator allocator(memory);
    const Scratch scratch = cut_scratch(allocator);
    std::memset(scratch.zeros, 0, zero_bytes());
    const int64_t grain = setup_.gemm.tile_rows(), count = end_row - first_row;
    const int64_t row_blocks = ceil_div(count, setup_.knobs.row_block);
    const int64_t panel_blocks = ceil_div(end_panel - first_panel, setup_.knobs.column_block / panels_.width);
    const bool gathers = setup_.gemm.loops().gather != nullptr;
    GemmArgs args{.a = scratch.pointers, .taps = gathers ? 1 : taps_, .k_size = gathers ? panels_.k_size : k_size_};
    args.is_cold = setup_.epilogue.is_direct() || setup_.epilogue.adds_residual();
    args.b = factors_.weights() + batch * panels_.elements() * width_;
    for (int64_t i = 0, row = first_row; i < row_blocks; ++i, row += args.rows) {
      args.rows = std::min(round_up(ceil_div(end_row - row, row_blocks - i), grain), end_row - row);
      point_at_rows(batch * rows_ + row, args.rows, scratch);
      if (gathers) gather(args.rows, scratch);
      for (int64_t j = 0; j < panel_blocks; ++j) {
        args.first_panel = first_panel + part_start(end_panel - first_panel, panel_blocks, j);
        args.end_panel = first_panel + part_start(end_panel - first_panel, panel_blocks, j + 1);
        const int64_t column = panels_[args.first_panel].column;
        const Region region{batch * rows_ + row, args.rows, column, panels_[args.end_panel].column - column};
        const Epilogue::Target target = epilogue.target(region, scratch.sums);
        args.c = target.data;
        args.c_pitch = target.pitch;
        args.tile_epilogue = target.tile_epilogue;
        setup_.gemm.multiply(args, panels_);
        epilogue.complete(region, target);
      }
    }
  }

  /// Copies the rows that are pointed at, and points at the copies.
  void gather(int64_t rows, const Scratch& scratch) const {
    const TileLoops& loops = setup_.gemm.loops();
    const int64_t pitch = gathered_pitch(panels_.k_size, loops.gathered_copies);
    loops.gather({scratch.pointers, rows, taps_, k_size_, scratch.gathered, pitch});
    for (int64_t r = 0; r < rows; ++r) scratch.pointers[r] = scratch.gathered + r * pitch;
  }

  void point_at_rows(int64_t first, int64_t rows, const Scratch& scratch) const {
    if (setup_.row_pitch) {
      for (int64_t r = 0; r < rows; ++r) scratch.pointers[r] = factors_.input() + (first + r) * row_pitch_ * width_;
      return;
    }
    const int64_t taps_across = setup_.merges_taps ? 1 : geometry_.x.taps;
    std::byte* patch = scratch.patches;
    geometry_.for_segments(first, first + rows, [&](const Geometry::Segment& segment) {
      geometry_.for_tap_rows(segment, [&](int64_t tap_row, bool is_inside, int64_t offset) {
        for (int64_t tap = 0; tap < taps_across; ++tap) {
          const void** pointers = scratch.pointers + (tap_row * taps_across + tap) * rows + segment.pixel - first;
          if (is_inside) {
            point_along(factors_.input() + offset * width_, segment, tap, pointers, scratch.zeros, patch);
          } else {
            std::fill_n(pointers, segment.count, scratch.zeros);
          }
        }
      });
    });
  }

  /// Points a segment's pixels at what one tap reads of the input `row`. A merged run of taps that crosses the edge is
  /// copied, with its padding, to `patch`.
  void point_along(const std::byte* row, const Geometry::Segment& segment, int64_t tap, const void** pointers,
                   const std::byte* zeros, std::byte*& patch) const {
    const Geometry::Axis x = geometry_.x;
    const int64_t span = setup_.merges_taps ? x.taps : 1, pixel_bytes = x.pitch * width_;
    int64_t position = x.source(segment.x, tap);
    for (int64_t i = 0, count = segment.count; i < count; ++i, position += x.stride) {
      if (position >= 0 && position + span <= x.in) {
        const int64_t room = x.in - span - position;
        const int64_t last = std::min(count - 1, i + (x.stride == 1 ? room : room / x.stride));
        const std::byte* pixel = row + position * pixel_bytes;
        position += (last - i) * x.stride;
        for (; i < last; ++i, pixel += x.stride * pixel_bytes) pointers[i] = pixel;
        pointers[i] = pixel;
        continue;
      }
      const int64_t begin = std::max<int64_t>(position, 0), end = std::min(position + span, x.in);
      pointers[i] = begin < end ? patch : zeros;
      if (begin >= end) continue;
      std::memset(patch, 0, span * pixel_bytes);
      std::memcpy(patch + (begin - position) * pixel_bytes, row + begin * pixel_bytes, (end - begin) * pixel_bytes);
      patch += span * pixel_bytes;
    }
  }

  const Setup& setup_;
  const Launch& launch_;
  Panels panels_;
  Geometry geometry_;
  int64_t width_, batches_, rows_, taps_ = 1, k_size_, row_pitch_ = 0;
  Factors::Bound factors_;
  Slots slots_;
};

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::MatMul>() && !problem.op.is<ops::Conv>()) return {};
  const GemmShape shape(problem);
  const DType type = problem.inputs[0].dtype;
  const int64_t rows = shape.rows.eval(symbols);
  const double traffic = problem.bytes(symbols) / Machine::cache_bytes();
  const auto offer = [&](GemmKnobs knobs, double penalty) {
    const Gemm gemm(machine.simd, type, knobs.vectors, knobs.k_block);
    const double effort =
        gemm.effort(rows, shape.panels(gemm, symbols)) * static_cast<double>(shape.batches.eval(symbols));
    return Offer{fmt::format("{}x{}_k{}", knobs.row_block, knobs.vectors * machine.simd.lanes(), knobs.k_block),
                 (2 * effort / machine.flops() + traffic / 2) * penalty, false, knobs.list()};
  };

  const int usual = usual_vectors(machine.simd);
  Offers result = {offer({usual, 96, 512, 0}, carrier(type) == DType::f32 ? 1.3 : 8)};
  result[0].variant = "plain";
  result[0].trusted = true;
  if (carrier(type) != DType::f32) return result;

  // Weights that stay in the second-level cache can be swept for every few rows, which streams the activations.
  const bool weights_stay = shape.k_size.eval(symbols) * shape.output.back().eval(symbols) * 4 <= (256 << 10);
  result.push_back(offer({usual, 144, 512, 1}, 1));
  result.push_back(offer({3, 144, 512, 1}, 1.01));
  if (weights_stay && rows > 48) result.push_back(offer({usual, 48, 512, 1}, 1.02));
  return result;
}

}  // namespace

std::unique_ptr<Kernel> make_dot_gemm(const Machine& machine, const KernelRequest& request, const TileLoops& loops) {
  return std::make_unique<SizedPixelKernel<Setup, Run>>(machine, request, &loops);
}

const Family gemm_family = {"gemm", offers, make_kernel<SizedPixelKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
