// 3x3 convolution in a quarter of the multiplications, by Winograd's F(4x4, 3x3).
// Transformed weights would be four times as large, and streaming them from memory costs more than making them. So they
// are made as needed, a cache-sized piece at a time, from packed weights of the original size.
// Each output takes rounding errors from its whole 6x6 patch, so one of very uneven magnitudes is convolved directly.
#include <cmath>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "backends/cpu/tactics/gemm.h"
#include "base/error.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kSide = WinogradLoops::kSide, kOutputs = WinogradLoops::kOutputs, kPoints = WinogradLoops::kPoints;
constexpr int64_t kTaps = 9, kGroup = 4, kMostPatches = 96;
/// Added to pitches, so that a patch's points do not all fall in one set of the cache.
constexpr int64_t kSkew = 16;
/// The columns that are computed before the epilogue catches up, where they wait in scratch memory.
constexpr int64_t kWaitingColumns = 64;

struct Knobs {
  int32_t vectors, patch_block, channel_block;
};

/// Whether there are enough blocks of patches to give each thread its own.
bool works_apart(int64_t blocks, int64_t threads) { return blocks >= 2 * threads || blocks == threads; }

using Pixels = std::array<const float*, kPoints>;

/// A patch's sum of squares is usually 4 times that of one of its 3x3 windows. At this ratio the window's error is 32
/// times the usual one, and beyond it the patch counts as uneven.
constexpr float kMostEnergyRatio = 4096;

/// Whether each of the first `rows` by `columns` windows has a sum of squares of at least `least`.
bool windows_reach(const Simd& simd, const Pixels& pixels, int64_t channels, int64_t rows, int64_t columns,
                   float least) {
  std::array<float, kPoints> energies;
  energies.fill(NAN);
  const auto reaches = [&](int64_t corner) {
    float sum = 0;
    for (int64_t tap = 0; tap < kTaps && sum < least; ++tap) {
      const int64_t i = corner + tap / 3 * kSide + tap % 3;
      if (std::isnan(energies[i])) energies[i] = simd.elementwise.spread(pixels[i], 0, channels);
      sum += energies[i];
    }
    return sum >= least;
  };
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t x = 0; x < columns; ++x) {
      if (!reaches(y * kSide + x)) return false;
    }
  }
  return true;
}

/// The weights as [K, C / kGroup, 3, 3, kGroup], so that the taps that are transformed together are packed together.
View grouped(const View& weights) {
  const Shape &sizes = weights.shape, &strides = weights.strides;
  return {{sizes[0], floor_div(sizes[3], kGroup), 3, 3, kGroup},
          {strides[0], strides[3] * kGroup, strides[1], strides[2], strides[3]},
          weights.offset};
}

struct Setup {
  Setup(const Machine& on, const KernelRequest& request, const TileLoops& tiles, const WinogradLoops& transforms)
      : machine(on),
        loops(transforms),
        knobs{request.tactic.knobs[0], request.tactic.knobs[1], request.tactic.knobs[2]},
        window(request.problem.op.as<ops::Conv>()->window),
        weights(request.problem.inputs[1].shape),
        output(request.problem.outputs[0].shape),
        gemm(tiles, sizeof(float), knobs.vectors, knobs.channel_block),
        panels(gemm.panels(1, weights[0].value(), kTaps * weights[3].value())),
        factors{{on, request.problem, 0, Staged::Need::adjacent_columns, request.symbols},
                {on, request, 1, grouped(request.problem.inputs[1]), Axes::along({0}, 5), panels}},
        epilogue(on.simd, request.problem,
                 &tiles == &on.simd.tiles && Epilogue(on.simd, request.problem, false).is_direct()) {}

  Machine machine;
  const WinogradLoops& loops;
  Knobs knobs;
  ops::Window window;
  Shape weights, output;
  Gemm gemm;
  Panels panels;
  Factors factors;
  Epilogue epilogue;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        loops_(setup.loops),
        geometry_(setup.window, taps_of(setup.weights), setup.factors.input.operand(), setup.output, launch.symbols),
        across_(ceil_div(geometry_.x.out, kOutputs)),
        down_(ceil_div(geometry_.y.out, kOutputs)),
        patches_(geometry_.images * down_ * across_),
        most_(std::min(patches_, patch_block())),
        chunk_(setup.knobs.channel_block),
        input_pitch_(most_ * chunk_ + kSkew),
        weight_pitch_(chunk_ * setup.panels.width + kSkew),
        product_pitch_(most_ * setup.panels.width + kSkew),
        factors_(setup.factors, launch, setup.panels, 1, workspace),
        zeros_(workspace.take<float>(geometry_.channels)),
        inputs_(workspace, buffers(), ceil_div(geometry_.channels, chunk_) * kPoints * input_pitch_ * sizeof(float)),
        uneven_(workspace, buffers(), most_),
        scratch_(workspace, threads(), (kSide * weight_pitch_ + kPoints * product_pitch_) * sizeof(float)),
        sums_(workspace, threads(),
              setup.epilogue.is_direct() ? 0 : most_ * kOutputs * kOutputs * kWaitingColumns * sizeof(float)) {}

  void execute() const {
    factors_.fill();
    std::fill_n(zeros_, geometry_.channels, 0.0F);
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int64_t blocks = ceil_div(patches_, most_);
    if (works_apart(blocks, threads())) {
      run_apart(epilogue, std::min(patches_, round_up(blocks, threads())));
    } else {
      run_together(epilogue, blocks);
    }
  }

 private:
  /// Some consecutive patches, and their transformed input: [channel chunk][point][patch][channel].
  struct Patches {
    int64_t first, count;
    float* points;
    bool* uneven;
  };
  /// A patch's first output pixel.
  struct Corner {
    int64_t image, y, x, pixel;
  };

  int threads() const { return setup_.machine.threads; }
  /// Each block transforms the weights anew, so one that was chosen for a small input grows with a dynamic one.
  int64_t patch_block() const {
    constexpr int64_t kStep = 12, kLargest = 36, kBlocksEach = 4;
    const int64_t affordable = is_static(setup_.output) ? 0 : patches_ / (kBlocksEach * threads()) / kStep * kStep;
    return std::max<int64_t>(setup_.knobs.patch_block, std::min(affordable, kLargest));
  }
  int buffers() const {
    return static_cast<int>(std::min<int64_t>(ceil_div(patches_, setup_.knobs.patch_block), 2 * threads()));
  }

  Patches block_of(int64_t index, int64_t blocks, int buffer) const {
    const int64_t grain = most_ % setup_.gemm.tile_rows() == 0 ? setup_.gemm.tile_rows() : 1;
    const int64_t first = part_start(patches_, blocks, index, grain);
    return {first, part_start(patches_, blocks, index + 1, grain) - first, reinterpret_cast<float*>(inputs_[buffer]),
            reinterpret_cast<bool*>(uneven_[buffer])};
  }

  Corner corner_of(int64_t patch) const {
    const int64_t row = patch / across_, image = row / down_, y = row % down_ * kOutputs,
                  x = patch % across_ * kOutputs;
    return {image, y, x, (image * geometry_.y.out + y) * geometry_.x.out + x};
  }

  /// Each thread takes whole blocks of patches.
  void run_apart(const Epilogue::Bound& epilogue, int64_t blocks) const {
    parallel_for(threads(), blocks, [&](int64_t index, int slot) {
      const Patches block = block_of(index, blocks, slot);
      for (int64_t i = 0; i < block.count; ++i) transform_patch(block, i);
      const int64_t panels = setup_.panels.count();
      const int64_t each = setup_.epilogue.is_direct() ? panels : kWaitingColumns / setup_.panels.width;
      for (int64_t first = 0; first < panels; first += each) {
        convolve(epilogue, block, first, std::min(panels, first + each), slot);
      }
    });
  }

  /// With few blocks, the threads transform them together and then share out the output channels.
  void run_together(const Epilogue::Bound& epilogue, int64_t blocks) const {
    parallel_for(threads(), blocks * most_, [&](int64_t task, int /*slot*/) {
      const Patches block = block_of(task / most_, blocks, static_cast<int>(task / most_));
      if (task % most_ < block.count) transform_patch(block, task % most_);
    });
    const int64_t panels = setup_.panels.count();
    parallel_for(threads(), blocks * panels, [&](int64_t task, int slot) {
      const Patches block = block_of(task / panels, blocks, static_cast<int>(task / panels));
      convolve(epilogue, block, task % panels, task % panels + 1, slot);
    });
  }

  int64_t rows_of(const Corner& corner) const { return std::min(kOutputs, geometry_.y.out - corner.y); }
  int64_t width_of(const Corner& corner) const { return std::min(kOutputs, geometry_.x.out - corner.x); }

  Pixels pixels_of(const Corner& corner) const {
    const Geometry& g = geometry_;
    const float* image = reinterpret_cast<const float*>(factors_.input()) + corner.image * g.image_pitch;
    Pixels pixels;
    for (int64_t i = 0; i < kSide; ++i) {
      for (int64_t j = 0; j < kSide; ++j) {
        const int64_t y = corner.y + i - g.y.before, x = corner.x + j - g.x.before;
        pixels[i * kSide + j] = g.y.contains(y) && g.x.contains(x) ? image + y * g.y.pitch + x * g.x.pitch : zeros_;
      }
    }
    return pixels;
  }

  void transform_patch(const Patches& block, int64_t index) const {
    const Corner corner = corner_of(block.first + index);
    const Pixels pixels = pixels_of(corner);
    const int64_t channels = geometry_.channels;
    float* out = block.points + index * chunk_;
    float least = 0, middle = 0;
    for (int64_t c = 0; c < channels; c += chunk_, out += kPoints * input_pitch_) {
      const WinogradLoops::Energies part =
          loops_.input(pixels.data(), c, std::min(chunk_, channels - c), out, input_pitch_);
      least += part.patch / kMostEnergyRatio;
      middle += part.middle;
    }
    // Every window holds one of the middle pixels, which nearly always settles it.
    const bool is_even =
        std::isfinite(least) && (middle >= least || windows_reach(setup_.machine.simd, pixels, channels,
                                                                  rows_of(corner), width_of(corner), least));
    block.uneven[index] = !is_even;
  }

  void convolve(const Epilogue::Bound& epilogue, const Patches& block, int64_t first_panel, int64_t end_panel,
                int slot) const {
    auto* transformed = reinterpret_cast<float*>(scratch_[slot]);
    float* products = transformed + kSide * weight_pitch_;
    const int64_t column = setup_.panels[first_panel].column, columns = setup_.panels[end_panel].column - column;
    // Sums that wait for the epilogue are laid out as one image of all the patches side by side.
    const bool is_direct = setup_.epilogue.is_direct();
    auto* sums = reinterpret_cast<float*>(sums_[slot]);
    for (int64_t index = first_panel; index < end_panel; ++index) {
      const Panels::Panel panel = setup_.panels[index];
      multiply(block, panel, transformed, products);
      for (int64_t i = 0; i < block.count; ++i) {
        const Corner corner = corner_of(block.first + i);
        const Epilogue::Target target =
            epilogue.target({corner.pixel, 1, panel.column, panel.columns},
                            is_direct ? nullptr : sums + i * kOutputs * columns + panel.column - column);
        const WinogradLoops::Outputs outputs{.data = static_cast<float*>(target.data),
                                             .pitch = is_direct ? target.pitch : columns,
                                             .image_width = is_direct ? geometry_.x.out : block.count * kOutputs,
                                             .rows = rows_of(corner),
                                             .width = width_of(corner),
                                             .columns = panel.columns,
                                             .tile_epilogue = target.tile_epilogue};
        if (block.uneven[i]) {
          convolve_directly(pixels_of(corner), panel, outputs);
        } else {
          loops_.output(products + i * panel.columns, product_pitch_, outputs);
        }
      }
    }
    if (setup_.epilogue.interprets()) complete(epilogue, block, column, columns, is_direct ? nullptr : sums);
  }

  /// One patch, by the definition. The weights lie in groups of channels, so each group is a pass.
  void convolve_directly(const Pixels& pixels, const Panels::Panel& panel, const WinogradLoops::Outputs& to) const {
    const Sweep sweep = setup_.gemm.sweep(to.width, panel.columns / setup_.panels.lanes);
    const float* taps = reinterpret_cast<const float*>(factors_.weights()) + panel.offset;
    std::array<const void*, kTaps * kOutputs> rows;
    for (int64_t y = 0; y < to.rows; ++y) {
      for (int64_t tap = 0; tap < kTaps; ++tap)
        std::copy_n(&pixels[(y + tap / 3) * kSide + tap % 3], kOutputs, &rows[tap * kOutputs]);
      Tile tile{.a = rows.data(), .taps = kTaps, .tap_pitch = kOutputs, .k_size = kGroup};
      tile.c = to.data + y * to.image_width * to.pitch;
      tile.c_pitch = to.pitch;
      tile.columns = panel.columns;
      for (int64_t c = 0; c < geometry_.channels; c += kGroup) {
        tile.a_offset = c;
        tile.b = taps + c * kTaps * panel.columns;
        tile.accumulate = c > 0;
        if (c + kGroup == geometry_.channels) {
          tile.tile_epilogue = to.tile_epilogue;
          if (to.tile_epilogue.residual != nullptr)
            tile.tile_epilogue.residual += y * to.image_width * to.tile_epilogue.residual_pitch;
        }
        sweep(tile);
      }
    }
  }

  /// Fills `products`, which is [point][patch][column].
  void multiply(const Patches& block, const Panels::Panel& panel, float* transformed, float* products) const {
    const int64_t channels = geometry_.channels;
    const Sweep sweep = setup_.gemm.sweep(block.count, panel.columns / setup_.panels.lanes);
    const float* taps = reinterpret_cast<const float*>(factors_.weights()) + panel.offset;
    std::array<const void*, kMostPatches> rows;
    for (int64_t i = 0; i < block.count; ++i) rows[i] = block.points + i * chunk_;
    Tile tile{.a = rows.data(), .taps = 1, .c_pitch = panel.columns, .columns = panel.columns};
    // Meanwhile, it fetches the next panel's weights.
    tile.prefetch = reinterpret_cast<const std::byte*>(taps + kTaps * channels * panel.columns);
    tile.prefetch_step = ceil_div(kTaps * panel.columns * 4, kPoints * sweep.tiles);
    for (int64_t c = 0; c < channels; c += chunk_) {
      tile.k_size = std::min(chunk_, channels - c);
      tile.accumulate = c > 0;
      for (int64_t point = 0; point < kPoints; ++point) {
        if (point % kSide == 0) {
          loops_.weights(taps + c * kTaps * panel.columns, tile.k_size / kGroup, kGroup * panel.columns, point / kSide,
                         transformed, weight_pitch_);
        }

        tile.b = transformed + point % kSide * weight_pitch_;
        tile.c = products + point * product_pitch_;
        sweep(tile);
        tile.a_offset += input_pitch_;
      }
    }
  }

  /// Finishes the epilogue, for the block's stretch of each output row.
  void complete(const Epilogue::Bound& epilogue, const Patches& block, int64_t column, int64_t columns,
                float* sums) const {
    for (int64_t i = 0, patches = 0; i < block.count; i += patches) {
      const Corner corner = corner_of(block.first + i);
      patches = std::min(block.count - i, across_ - corner.x / kOutputs);
      for (int64_t y = 0; y < rows_of(corner); ++y) {
        const Region region{corner.pixel + y * geometry_.x.out,
                            std::min(patches * kOutputs, geometry_.x.out - corner.x), column, columns};
        float* waiting = sums != nullptr ? sums + (y * block.count + i) * kOutputs * columns : nullptr;
        epilogue.complete(region, epilogue.target(region, waiting));
      }
    }
  }

  const Setup& setup_;
  const Launch& launch_;
  const WinogradLoops& loops_;
  Geometry geometry_;
  int64_t across_, down_, patches_, most_, chunk_;
  int64_t input_pitch_, weight_pitch_, product_pitch_;  // From one point to the next.
  Factors::Bound factors_;
  float* zeros_;
  Slots inputs_, uneven_, scratch_, sums_;
};

bool applies(const Machine& machine, const Problem& problem, const Dim& channels) {
  const auto* conv = problem.op.as<ops::Conv>();
  if (conv == nullptr || conv->groups != 1) return false;
  const Shape& weights = problem.inputs[1].shape;
  const Ints ones = {1, 1};
  if (conv->window.strides != ones || conv->window.dilations != ones || !is_static(weights)) return false;
  const int64_t lanes = machine.simd.lanes();
  return weights[1] == 3 && weights[2] == 3 && weights[0].divisible_by(lanes) && channels.divisible_by(lanes) &&
         weights[0] != 0 && weights[3] != 0;
}

/// The microseconds that the last of `threads` threads takes.
double estimate(const Machine& machine, const Knobs& knobs, int64_t patches, int64_t channels, int64_t columns,
                int64_t threads) {
  // For each element, in the units of `Gemm::effort`. The transforms are bound by the second-level cache, so wider
  // vectors do not speed them up.
  const auto lanes = static_cast<double>(machine.simd.lanes());
  const double weight_effort = 21 * lanes, input_effort = 22 * lanes, output_effort = 20 * lanes, reread_effort = 12;
  const Gemm gemm(machine.simd, DType::f32, knobs.vectors, knobs.channel_block);
  const Panels panels = gemm.panels(1, columns, channels);
  int64_t blocks = ceil_div(patches, knobs.patch_block), tasks = blocks * panels.count();
  if (works_apart(blocks, threads)) {
    blocks = std::min(patches, round_up(blocks, threads));
    tasks = blocks;
  }
  const int64_t rows = ceil_div(patches, blocks);
  const double block = kPoints * gemm.effort(rows, panels) + weight_effort * static_cast<double>(channels * columns) +
                       output_effort * static_cast<double>(rows * columns) +
                       reread_effort * static_cast<double>(rows * channels * panels.count() * panels.lanes);
  const double share = static_cast<double>(blocks * ceil_div(tasks, threads)) / static_cast<double>(tasks);
  const double inputs = input_effort * static_cast<double>(patches * channels) / static_cast<double>(threads);
  return 2 * (block * share + inputs) / machine.flops();
}

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::Conv>() || carrier(problem.inputs[0].dtype) != DType::f32) return {};
  return winograd_offers(machine, problem, problem.inputs[1].shape.back(), symbols);
}

std::unique_ptr<Kernel> kernel(const Machine& machine, const KernelRequest& request) {
  return std::make_unique<SizedKernel<Setup, Run>>(machine, request, machine.simd.tiles, machine.simd.winograd);
}

}  // namespace

Offers winograd_offers(const Machine& machine, const Problem& problem, const Dim& channels, Symbols symbols) {
  if (!applies(machine, problem, channels)) return {};
  const Ints output = eval(problem.outputs[0].shape, symbols);
  const int64_t k_size = channels.value(), columns = output[3];
  const int64_t patches =
      std::max<int64_t>(1, output[0] * ceil_div(output[1], kOutputs) * ceil_div(output[2], kOutputs));
  Offers result;
  for (const int chunk : {64, 32}) {
    Offers shapes;
    double alone = INFINITY;
    for (int vectors = 1; vectors <= kMaxTileVectors && machine.simd.tiles.tile[0][vectors - 1] != nullptr; ++vectors) {
      for (const int block : {6, 12, 24, 36, 60}) {
        const Knobs knobs{vectors, block, chunk};
        alone = std::min(alone, estimate(machine, knobs, patches, k_size, columns, 1));
        shapes.push_back({fmt::format("{}x{}_k{}", block, vectors * machine.simd.lanes(), chunk),
                          estimate(machine, knobs, patches, k_size, columns, machine.threads),
                          false,
                          {vectors, block, chunk}});
        if (block >= patches) break;
      }
    }
    // The threads decide the blocks' shape, which changes no bits, but not whether Winograd is used.
    std::stable_sort(shapes.begin(), shapes.end(), [](const Offer& a, const Offer& b) { return a.work < b.work; });
    for (size_t i = 0; i < std::min<size_t>(shapes.size(), chunk == 64 ? 2 : 1); ++i) {
      result.push_back(shapes[i]);
      result.back().work =
          alone * (shapes[i].work / shapes[0].work) + problem.bytes(symbols) / Machine::cache_bytes() / 2;
    }
  }
  return result;
}

std::unique_ptr<Kernel> make_pair_winograd(const Machine& machine, const KernelRequest& request) {
  const DotLoops& dots = machine.simd.dots;
  const TileLoops& tiles = dots.vnni_pairs != nullptr ? *dots.vnni_pairs : *dots.pairs;
  return std::make_unique<SizedKernel<Setup, Run>>(machine, request, tiles, *dots.pair_winograd);
}

const Family winograd_family = {"winograd", offers, kernel};

}  // namespace camshaft::core::cpu
