// Expand, filter and project as one kernel (depthwise/inverted_residual.cuh): its tilings and their costs.
#include <algorithm>
#include <cmath>

#include "backends/cuda/depthwise/depthwise_chain.h"
#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace {

constexpr int tiles(int64_t size, int64_t tile) { return static_cast<int>(ceil_div(size, tile)); }

struct Knobs {
  int rows, columns, chunk, warps, split, stages;
};

/// The cycles that one chunk of channels takes on a multiprocessor's tensor cores, shared memory and issue slots.
struct Cycles {
  double tensor = 0, shared = 0, issue = 0;
  double path = 0;  ///< The time of the busiest warp, were it alone.

  double busy() const { return 0.6 * std::max({tensor, shared, issue}) + 0.4 * (tensor + shared + issue); }
  double weight() const { return busy() + path; }
  Cycles operator+(const Cycles& o) const {
    return {tensor + o.tensor, shared + o.shared, issue + o.issue, path + o.path};
  }
};

/// One of the kernel's three phases, with its work shared among warps in one way.
struct Phase {
  int choice = 1;  ///< Warps along a GEMM's rows, or the rows of a strip.
  int registers = 0;
  Cycles load;
};

/// The best way to share a 1x1 convolution among warps. Sizes are in tiles of 16, and `finish` is the epilogue's
/// instructions for each pair of results.
Phase best_gemm(int row_tiles, int column_tiles, int k_tiles, int warps, double finish) {
  std::optional<Phase> best;
  for (int row_warps = 1; row_warps <= warps; ++row_warps) {
    if (warps % row_warps != 0) continue;
    const int rows = tiles(row_tiles, row_warps), columns = tiles(column_tiles, warps / row_warps);
    const int active = std::min(row_warps, row_tiles) * std::min(warps / row_warps, column_tiles);
    const double mmas = 2. * rows * columns * k_tiles, loads = (rows + columns) * k_tiles;
    const double pairs = finish > 0 ? 4 * rows * columns : 0, instructions = mmas + loads + pairs * finish + 10;
    const Cycles load{tiles(active, 4) * mmas * 6.4, active * (4 * loads + pairs), active * instructions / 4,
                      100 + std::max(mmas * 8, k_tiles * 33.) + 3 * (instructions - mmas)};
    if (!best || load.weight() < best->load.weight())
      best = {row_warps, 8 * rows * columns + (finish > 0 ? 6 : 4) * rows, load};
  }
  return best.value();
}

int span(const WindowAxis& axis, int outputs) { return static_cast<int>(axis.span(outputs)); }

double finish_instructions(const ChannelEpilogue& epilogue) {
  return 3. + 2. * static_cast<double>(epilogue.maths.code().size());
}

Phase best_filter(const DepthwiseChain& chain, const Knobs& knobs) {
  std::optional<Phase> best;
  const Planar& filter = chain.filter;
  const int pieces = tiles(chain.group_channels(), 8), taps = static_cast<int>(filter.taps()) * pieces;
  for (int strip = 1; strip <= std::min(knobs.rows, 8); ++strip) {
    const int items = tiles(tiles(knobs.rows, strip) * tiles(knobs.columns, 8), 2) * knobs.chunk / 8;
    const double mmas = strip * taps * 0.6, loads = span(filter.down(), strip) * filter.across().taps * pieces / 2.;
    const double others = loads + 2 * strip * finish_instructions(chain.filter_epilogue) + taps + 20;
    const Cycles load{tiles(items, 4) * mmas * 6.4, items * (4 * loads + 2 * strip + taps), items * (mmas + others) / 4,
                      tiles(items, knobs.warps) * (100 + std::max(mmas * 8, taps * 18.) + 3 * others)};
    if (!best || load.weight() < best->load.weight()) best = {strip, 4 * strip + taps / pieces + 16, load};
  }
  return best.value();
}

/// The shared-memory layout, the warps' work and the occupancy that follow from a chain and its knobs.
struct SharedLayout {
  SharedLayout(const DepthwiseChain& chain, const Knobs& knobs, const Target& target);

  DepthwiseChain::Chunk chunk;
  int input_rows, input_columns;  ///< The pixels that are expanded.
  Phase expand, filter, project;
  bool clustered;
  int stage_bytes, inputs_at, hidden_at, filtered_at, parts_at, shared_bytes, resident;
};

SharedLayout::SharedLayout(const DepthwiseChain& chain, const Knobs& knobs, const Target& target)
    : chunk(chain.chunk(knobs.chunk)), clustered(chain.project && knobs.split > 1) {
  const Planar& window = chain.filter;
  const int span_columns = span(window.across(), knobs.columns), pixels = knobs.rows * knobs.columns;
  input_rows = static_cast<int>(std::clamp<int64_t>(window.x().shape[1].upper(), 1, span(window.down(), knobs.rows)));
  input_columns = static_cast<int>(std::clamp<int64_t>(window.x().shape[2].upper(), 1, span_columns));
  const int input_tiles = tiles(input_rows * input_columns, 16), k_tiles = tiles(chain.input_channels(), 16);
  const int output_tiles = tiles(chain.output_channels(), 16);
  if (chain.expand) {
    expand = best_gemm(input_tiles, knobs.chunk / 16, k_tiles, knobs.warps, finish_instructions(chain.expand_epilogue));
  }
  filter = best_filter(chain, knobs);
  if (chain.project) project = best_gemm(tiles(pixels, 16), output_tiles, knobs.chunk / 16, knobs.warps, 0);

  const int pitch = knobs.chunk * 2 + 16;
  // The last strip may read past the rows that matter.
  const int hidden_bytes = span(window.down(), static_cast<int>(round_up(knobs.rows, filter.choice))) *
                           static_cast<int>(round_up(span_columns, window.across().stride)) * pitch;
  stage_bytes = chunk.bytes + (chain.expand ? 0 : hidden_bytes);
  inputs_at = knobs.stages * stage_bytes;
  hidden_at = inputs_at + (chain.expand ? input_tiles * 16 * (k_tiles * 32 + 16) : 0);
  filtered_at = hidden_at + (chain.expand ? hidden_bytes : 0);
  const int end = filtered_at + tiles(pixels, 16) * 16 * pitch;
  const int parts_bytes =
      chain.project ? static_cast<int>(round_up(pixels, knobs.split)) * (output_tiles * 16 + 8) * 4 : 0;
  parts_at = clustered ? end : 0;
  shared_bytes = std::max(end, parts_at + parts_bytes);
  const int registers = 44 + project.registers + std::max(expand.registers, filter.registers);
  resident = target.resident_blocks(32 * knobs.warps, registers, shared_bytes);
}

Dim block_count(const DepthwiseChain& chain, const Knobs& knobs) {
  const Shape& out = chain.filter.out().shape;
  return out[0] * ceil_div(out[1], knobs.rows) * ceil_div(out[2], knobs.columns) * knobs.split;
}

/// In cycles. The factors are fitted to MobileNetV2's blocks on an H200, which they predict to about 8%.
double cost_of(const DepthwiseChain& chain, const Knobs& knobs, const SharedLayout& layout, const Ints& out,
               const Target& target) {
  const int64_t blocks = out[0] * ceil_div(out[1], knobs.rows) * ceil_div(out[2], knobs.columns) * knobs.split;
  const int steps = tiles(tiles(chain.hidden_channels(), knobs.chunk), knobs.split);
  const Cycles step = layout.expand.load + layout.filter.load + layout.project.load;
  const double outputs = 4. * knobs.rows * knobs.columns * chain.output_channels();
  const double moved = layout.hidden_at - layout.inputs_at + outputs;
  // Large clusters leave some multiprocessors unused.
  const int64_t rounds = ceil_div(blocks, target.multiprocessors * (layout.clustered && knobs.split > 2 ? 9 : 10) / 10);
  const double waves = static_cast<double>(ceil_div(rounds, layout.resident));

  // A block's warps move in step, so only other blocks fill its gaps.
  const double gaps =
      0.21 * (step.tensor + step.shared) / static_cast<double>(std::min<int64_t>(rounds, layout.resident));
  const double streamed = chain.expand ? layout.stage_bytes / 400. : layout.stage_bytes / 40.;
  const double busy = steps * (std::max(0.79 * step.tensor + 0.39 * step.shared, step.issue) + gaps + streamed) +
                      moved / 50 + 22 * knobs.warps + (layout.clustered ? outputs / 43 : 0);
  const double refill = knobs.stages == 2 && steps > 2 ? 180 : 0;
  const double path = steps * (0.22 * step.path + 400 + refill) + 480 + moved / 33 + (layout.clustered ? 380 : 0);
  return static_cast<double>(rounds) * busy + waves * path;
}

/// Sizes from `wanted`, each shrunk as far as it can be without making more tiles.
std::vector<int> even_tiles(int64_t size, std::initializer_list<int> wanted) {
  std::vector<int> sizes;
  for (const int tile : wanted) sizes.push_back(tiles(size, tiles(size, tile)));
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

/// Tile shapes, warps and splits, with the other knobs left open.
std::vector<Knobs> candidates(const DepthwiseChain& chain, const Ints& out, const Target& target) {
  std::vector<Knobs> all;
  for (const int rows : even_tiles(out[1], {1, 2, 4, 8, 16})) {
    for (const int columns : even_tiles(out[2], {8, 16, 32})) {
      const int64_t tile_count = out[0] * ceil_div(out[1], rows) * ceil_div(out[2], columns);
      // The blocks of a split add up a projection as a cluster, which pays only while the GPU has room to spare.
      const int64_t most_clustered =
          target.chip.has(Chip::kClusters) ? std::min<int64_t>(8, 4 * target.multiprocessors / tile_count) : 1;
      for (const int split : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
        if (split > 1 && chain.project && split > most_clustered) break;
        for (const int warps : {4, 8}) all.push_back({rows, columns, 0, warps, split, 0});
      }
    }
  }
  return all;
}

/// The cheapest way to run one tile shape with one split.
std::optional<Tactic> best_tactic(const DepthwiseChain& chain, Knobs knobs, const Ints& out, const Target& target) {
  std::optional<std::pair<double, Knobs>> best;
  for (const int chunk : {16, 32, 48, 64, 80, 96, 128}) {
    const int chunks = tiles(chain.hidden_channels(), chunk), steps = tiles(chunks, knobs.split);
    if (chunks < knobs.split || !chain.suits_chunk(chunk)) continue;
    knobs.chunk = chunk;
    for (knobs.stages = std::min(steps, 2); knobs.stages <= std::min(steps, 3); ++knobs.stages) {
      const SharedLayout layout(chain, knobs, target);
      if (layout.resident == 0) continue;
      const double cost = cost_of(chain, knobs, layout, out, target);
      if (!best || cost < best->first) best = {cost, knobs};
    }
  }
  if (!best) return std::nullopt;
  knobs = best->second;
  return tactic_with(knobs,
                     fmt::format("{}x{}_c{}_w{}_split{}_s{}", knobs.rows, knobs.columns, knobs.chunk, knobs.warps,
                                 knobs.split, knobs.stages),
                     best->first / 1700);
}

/// Ordinary arithmetic keeps up with memory on a small depthwise window that stands alone.
bool is_worth_trying(const DepthwiseChain& chain) {
  return chain.expand || chain.project || chain.group_channels() > 1 || chain.filter.taps() > 9;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<DepthwiseChain> chain = DepthwiseChain::of(problem);
  if (chain && !target.has_mma(chain->filter.x().dtype)) return {};
  if (!chain || !is_worth_trying(*chain) || span(chain->filter.down(), 1) > 32 || span(chain->filter.across(), 1) > 32)
    return {};
  Ints out = eval(chain->filter.out().shape, symbols);
  for (int64_t& size : out) size = std::max<int64_t>(size, 1);
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond;
  std::vector<Tactic> tactics;
  for (const Knobs& knobs : candidates(*chain, out, target)) {
    if (std::optional<Tactic> tactic = best_tactic(*chain, knobs, out, target)) {
      tactic->cost = kLaunchCost + std::max(tactic->cost, memory) + std::min(tactic->cost, memory) / 5;
      tactics.push_back(std::move(*tactic));
    }
  }
  // Each takes about a second to compile, and a chain's parts are offered as well as the whole.
  return cheapest(std::move(tactics), chain->expand && chain->project ? 4 : 2);
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const auto knobs = knobs_of<Knobs>(tactic);
  const DepthwiseChain chain = DepthwiseChain::of(problem).value();
  const SharedLayout layout(chain, knobs, target);
  // A step that is absent is still compiled, at the least size.
  const int output_channels = chain.project ? chain.output_channels() : 8;
  const std::pair<const char*, int> constants[] = {
      {"kExpands", chain.expand.has_value()},
      {"kProjects", chain.project.has_value()},
      {"kInputChannels", chain.input_channels()},
      {"kInputTiles", std::max(tiles(chain.input_channels(), 16), 1)},
      {"kHiddenChannels", chain.hidden_channels()},
      {"kGroupChannels", chain.group_channels()},
      {"kOutputChannels", output_channels},
      {"kOutputWidth", dividing_power(output_channels, layout.clustered ? 4 : 8)},
      {"kThreads", 32 * knobs.warps},
      {"kResidentBlocks", layout.resident},
      {"kTileRows", knobs.rows},
      {"kTileColumns", knobs.columns},
      {"kInputRows", layout.input_rows},
      {"kInputColumns", layout.input_columns},
      {"kChunk", knobs.chunk},
      {"kSplit", knobs.split},
      {"kClustered", layout.clustered},
      {"kStages", knobs.stages},
      {"kExpandRowWarps", layout.expand.choice},
      {"kStripRows", layout.filter.choice},
      {"kProjectRowWarps", layout.project.choice},
      {"kProjectionAt", layout.chunk.projection},
      {"kTapsAt", layout.chunk.taps},
      {"kExpandConstantsAt", layout.chunk.expand_constants},
      {"kFilterConstantsAt", layout.chunk.filter_constants},
      {"kChunkBytes", layout.chunk.bytes},
      {"kStageBytes", layout.stage_bytes},
      {"kInputsAt", layout.inputs_at},
      {"kHiddenAt", layout.hidden_at},
      {"kFilteredAt", layout.filtered_at},
      {"kPartsAt", layout.parts_at}};
  KernelSpec spec = four_axes_spec("depthwise/inverted_residual.cuh");
  for (const auto& [name, value] : constants) spec.define(name, value);
  spec.define_type("T", chain.x().dtype);
  spec.declare_global(cluster_macro(layout.clustered ? knobs.split : 1));
  spec.declare_global(chain.expand_epilogue.declaration("ExpandLayer"));
  spec.declare_global(chain.filter_epilogue.declaration("FilterLayer"));
  add_window(spec, chain.filter.window, chain.filter.x(), chain.filter.out());
  spec.add("x", tensor(chain.x()));
  spec.add("out", tensor(chain.last().out()));
  const Expr epilogue = chain.project ? problem.links.back().problem.epilogue : bare_acc(chain.x().dtype);
  spec.add("epilogue", stored_expression(epilogue, chain.last().operands));
  const BufferRef chunks = spec.pack([chain, chunk = layout.chunk](Constants constants, Symbols, Bytes& packed) {
    append(packed, chain.pack(chunk, constants));
  });
  spec.pointer("chunks", "const char", chunks);
  spec.add_stage({"inverted_residual", block_count(chain, knobs), 32 * knobs.warps, layout.shared_bytes});
  return {spec};
}

}  // namespace

extern const Family inverted_residual_family = {"inverted_residual", tactics, specs, 3};

}  // namespace camshaft::core::cuda
