// Expand, depthwise and project as one kernel (kernels/inverted_residual.cuh): its tilings and their costs.
#include <algorithm>
#include <cmath>

#include "backends/cuda/tactics/depthwise_chain.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int tiles(int64_t size, int64_t tile) { return static_cast<int>(ceil_div(size, tile)); }

struct Knobs {
  int rows, columns, chunk, warps, split, stages;
};

/// What one step asks of a multiprocessor, in cycles.
struct Load {
  double tensor = 0, shared = 0, issue = 0;
  double path = 0;  ///< The time of the busiest warp, were it alone.

  double busy() const { return 0.6 * std::max({tensor, shared, issue}) + 0.4 * (tensor + shared + issue); }
  double weight() const { return busy() + path; }
  Load operator+(const Load& o) const { return {tensor + o.tensor, shared + o.shared, issue + o.issue, path + o.path}; }
};

/// One of the kernel's three steps, with its work shared among warps in one way.
struct Step {
  int choice = 1;  ///< Warps along a product's rows, or the rows of a strip.
  int registers = 0;
  Load load;
};

/// Sizes are in tiles of 16. `finish` is the instructions for each pair of results.
Step best_product(int row_tiles, int column_tiles, int depth_tiles, int warps, double finish) {
  std::optional<Step> best;
  for (int row_warps = 1; row_warps <= warps; ++row_warps) {
    if (warps % row_warps != 0) continue;
    const int rows = tiles(row_tiles, row_warps), columns = tiles(column_tiles, warps / row_warps);
    const int active = std::min(row_warps, row_tiles) * std::min(warps / row_warps, column_tiles);
    const double products = 2. * rows * columns * depth_tiles, loads = (rows + columns) * depth_tiles;
    const double pairs = finish > 0 ? 4 * rows * columns : 0, instructions = products + loads + pairs * finish + 10;
    const Load load{tiles(active, 4) * products * 6.4, active * (4 * loads + pairs), active * instructions / 4,
                    100 + std::max(products * 8, depth_tiles * 33.) + 3 * (instructions - products)};
    if (!best || load.weight() < best->load.weight())
      best = {row_warps, 8 * rows * columns + (finish > 0 ? 6 : 4) * rows, load};
  }
  return best.value();
}

int span(const Planar::Axis& axis, int outputs) {
  return static_cast<int>((outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1);
}

Step best_filter(const Planar& filter, const Knobs& knobs, double finish) {
  std::optional<Step> best;
  const double taps = static_cast<double>(filter.taps());
  for (int strip = 1; strip <= std::min(knobs.rows, 8); ++strip) {
    const int items = tiles(tiles(knobs.rows, strip) * tiles(knobs.columns, 8), 2) * knobs.chunk / 8;
    const double products = strip * taps * 0.6, loads = span(filter.rows, strip) * filter.columns.taps / 2.;
    const double instructions = products + loads + 2 * strip * finish + taps + 20;
    const Load load{
        tiles(items, 4) * products * 6.4, items * (4 * loads + 2 * strip + taps), items * instructions / 4,
        tiles(items, knobs.warps) * (100 + std::max(products * 8, taps * 18) + 3 * (instructions - products))};
    if (!best || load.weight() < best->load.weight()) best = {strip, 4 * strip + static_cast<int>(taps) + 16, load};
  }
  return best.value();
}

double finish_instructions(const ChannelEpilogue& epilogue) {
  return 3. + 2. * static_cast<double>(epilogue.maths.code().size());
}

/// All that follows from a chain and the knobs.
struct Layout {
  Layout(const DepthwiseChain& chain, const Knobs& knobs, const Target& target);

  DepthwiseChain::Chunk chunk;
  int input_rows, input_columns;  ///< The pixels that are expanded.
  Step expand, filter, project;
  bool clustered;
  int stage_bytes, inputs_at, hidden_at, filtered_at, parts_at, shared_bytes, resident;
};

Layout::Layout(const DepthwiseChain& chain, const Knobs& knobs, const Target& target)
    : chunk(chain.chunk(knobs.chunk)), clustered(chain.project && knobs.split > 1) {
  const Planar& window = chain.filter;
  const int span_columns = span(window.columns, knobs.columns), pixels = knobs.rows * knobs.columns;
  input_rows = static_cast<int>(std::clamp<int64_t>(window.x().shape[1].upper(), 1, span(window.rows, knobs.rows)));
  input_columns = static_cast<int>(std::clamp<int64_t>(window.x().shape[2].upper(), 1, span_columns));
  const int input_tiles = tiles(input_rows * input_columns, 16), depth_tiles = tiles(chain.input_channels(), 16);
  const int output_tiles = tiles(chain.output_channels(), 16);
  if (chain.expand) {
    expand = best_product(input_tiles, knobs.chunk / 16, depth_tiles, knobs.warps,
                          finish_instructions(chain.expand_epilogue));
  }
  filter = best_filter(window, knobs, finish_instructions(chain.filter_epilogue));
  if (chain.project) project = best_product(tiles(pixels, 16), output_tiles, knobs.chunk / 16, knobs.warps, 0);

  const int pitch = knobs.chunk * 2 + 16;
  // The last strip may read past the rows that matter.
  const int hidden_bytes = span(window.rows, static_cast<int>(round_up(knobs.rows, filter.choice))) *
                           static_cast<int>(round_up(span_columns, window.columns.stride)) * pitch;
  stage_bytes = chunk.bytes + (chain.expand ? 0 : hidden_bytes);
  inputs_at = knobs.stages * stage_bytes;
  hidden_at = inputs_at + (chain.expand ? input_tiles * 16 * (depth_tiles * 32 + 16) : 0);
  filtered_at = hidden_at + (chain.expand ? hidden_bytes : 0);
  const int end = filtered_at + tiles(pixels, 16) * 16 * pitch;
  const int parts_bytes =
      chain.project ? static_cast<int>(round_up(pixels, knobs.split)) * (output_tiles * 16 + 8) * 4 : 0;
  parts_at = clustered ? end : 0;
  shared_bytes = std::max(end, parts_at + parts_bytes);
  const int registers = 44 + project.registers + std::max(expand.registers, filter.registers);
  resident = resident_blocks(target, 32 * knobs.warps, registers, shared_bytes);
}

Dim block_count(const DepthwiseChain& chain, const Knobs& knobs) {
  const Shape& out = chain.filter.out().shape;
  return out[0] * ceil_div(out[1], knobs.rows) * ceil_div(out[2], knobs.columns) * knobs.split;
}

/// In cycles.
double cost_of(const DepthwiseChain& chain, const Knobs& knobs, const Layout& layout, const Ints& out,
               const Target& target) {
  const int64_t blocks = out[0] * ceil_div(out[1], knobs.rows) * ceil_div(out[2], knobs.columns) * knobs.split;
  const int steps = tiles(tiles(chain.hidden_channels(), knobs.chunk), knobs.split);
  const double copied = layout.stage_bytes;
  const Load step =
      layout.expand.load + layout.filter.load + layout.project.load + Load{0, copied / 64, copied / 600, 60};
  const double inputs = layout.hidden_at - layout.inputs_at,
               outputs = 4. * knobs.rows * knobs.columns * chain.output_channels();
  const double ends_busy = (inputs + outputs) / 32 + 60 * knobs.warps + (layout.clustered ? outputs / 16 : 0);
  const double ends_path = 2200 + (layout.clustered ? 700 : 0);

  // Clusters leave some multiprocessors unused.
  const int64_t rounds = ceil_div(blocks, layout.clustered ? target.multiprocessors * 9 / 10 : target.multiprocessors);
  const double waves = static_cast<double>(ceil_div(rounds, layout.resident));
  const double refill = knobs.stages >= steps ? 0 : knobs.stages == 2 ? 400 + copied / 100 : 0;
  const double busy = rounds * (steps * std::max(step.busy(), copied / 36) + ends_busy);
  const double path = waves * (steps * (step.path + refill) + ends_path);
  // A kernel that leaves no room for the next one keeps it from fetching its weights early.
  const double crowding = rounds == 1 && layout.resident == 1 ? 300 : 0;
  return std::hypot(busy, path) + 0.2 * std::min(busy, path) + crowding;
}

/// Sizes from `wanted`, each shrunk as far as it can be without making more tiles.
std::vector<int> even_tiles(int64_t size, std::initializer_list<int> wanted) {
  std::vector<int> sizes;
  for (const int tile : wanted) sizes.push_back(tiles(size, tiles(size, tile)));
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

/// The cheapest way to run one tile shape with one split.
std::optional<Tactic> best_tactic(const DepthwiseChain& chain, Knobs knobs, const Ints& out, const Target& target) {
  std::optional<std::pair<double, Knobs>> best;
  for (const int chunk : {16, 32, 48, 64, 80, 96, 128}) {
    const int chunks = tiles(chain.hidden_channels(), chunk), steps = tiles(chunks, knobs.split);
    if (chunks < knobs.split) continue;
    knobs.chunk = chunk;
    for (knobs.stages = std::min(steps, 2); knobs.stages <= std::min(steps, 3); ++knobs.stages) {
      const Layout layout(chain, knobs, target);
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

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (target.capability < 80) return {};
  const std::optional<DepthwiseChain> chain = DepthwiseChain::of(problem);
  if (!chain || span(chain->filter.rows, 1) > 32 || span(chain->filter.columns, 1) > 32) return {};
  Ints out = eval(chain->filter.out().shape, symbols);
  for (int64_t& size : out) size = std::max<int64_t>(size, 1);
  const bool has_clusters = target.capability == 90 || target.capability == 100;
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond;
  std::vector<Tactic> tactics;
  for (const int rows : even_tiles(out[1], {1, 2, 4, 8, 16})) {
    for (const int columns : even_tiles(out[2], {8, 16, 32})) {
      const int64_t tile_count = out[0] * ceil_div(out[1], rows) * ceil_div(out[2], columns);
      for (const int split : {1, 2, 3, 4, 6, 8, 16}) {
        const int most = !chain->project ? 16 : has_clusters ? 8 : 1;
        if (split > 1 && (split > most || tile_count * split > 4 * target.multiprocessors)) break;
        for (const int warps : {4, 8, 16}) {
          if (std::optional<Tactic> tactic = best_tactic(*chain, {rows, columns, 0, warps, split, 0}, out, target)) {
            tactic->cost = kLaunchCost + std::max(tactic->cost, memory) + std::min(tactic->cost, memory) / 5;
            tactics.push_back(std::move(*tactic));
          }
        }
      }
    }
  }
  return cheapest(std::move(tactics), 12);
}

Recipe recipe(const Problem& problem, const Tactic& tactic, const Target& target) {
  const auto knobs = knobs_of<Knobs>(tactic);
  const DepthwiseChain chain = DepthwiseChain::of(problem).value();
  const Layout layout(chain, knobs, target);
  // A step that is absent is still compiled, at the least size.
  const int output_channels = chain.project ? chain.output_channels() : 8;
  const std::pair<const char*, int> constants[] = {
      {"kExpands", chain.expand.has_value()},
      {"kProjects", chain.project.has_value()},
      {"kInputChannels", chain.input_channels()},
      {"kInputTiles", std::max(tiles(chain.input_channels(), 16), 1)},
      {"kHiddenChannels", chain.hidden_channels()},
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
  Recipe recipe("inverted_residual.cuh");
  for (const auto& [name, value] : constants) recipe.define(name, value);
  recipe.define_type("T", chain.x().dtype);
  recipe.declare(chain.expand_epilogue.declaration("ExpandLayer"));
  recipe.declare(chain.filter_epilogue.declaration("FilterLayer"));
  chain.filter.describe(recipe);
  recipe.input("x", chain.x());
  recipe.output("out", chain.last().out());
  Expr epilogue;
  epilogue.finish(epilogue.acc(chain.x().dtype));
  if (chain.project) epilogue = problem.links.back().problem.epilogue;
  recipe.expression("epilogue", epilogue, maths_for(epilogue.type()), chain.last().operands);
  recipe.packed(
      "chunks", [chain, chunk = layout.chunk](auto constants) { return chain.pack(chunk, constants); },
      chain.packed_inputs());
  recipe.add_stage({"inverted_residual", block_count(chain, knobs), 32 * knobs.warps, layout.shared_bytes,
                    layout.clustered ? knobs.split : 1});
  return recipe;
}

}  // namespace

extern constinit const Family inverted_residual = recipe_family<recipe>("inverted_residual", tactics, nullptr, 3);

}  // namespace camshaft::core::cuda
