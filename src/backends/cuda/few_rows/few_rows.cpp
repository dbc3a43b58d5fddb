// Products of a few rows with constant weights, which take as long as reading those does (few_rows/few_rows.cuh).
#include <algorithm>
#include <bit>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/family.h"
#include "backends/cuda/few_rows/config.h"
#include "backends/cuda/gemm/streamed_weights.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace few_rows {
namespace {

bool is_worth_trying(const Problem& problem, const Product& product, Symbols symbols, const Target& target) {
  constexpr int64_t kLeastDepth = 32, kMostColumns = 1 << 24;
  if (!target.chip.has(Chip::kTuringMma) || product.depth % 8 != 0 || product.depth < kLeastDepth ||
      product.depth > kLongestTensorCoreSum || product.columns() < kChunkColumns || product.columns() > kMostColumns) {
    return false;
  }
  // A chain keeps to this family at every size, whereas a layer changes to another once it has more rows.
  const Dim& rows = product.row_count();
  if (!problem.links.empty()) return rows.upper() <= 64;
  return rows.eval(symbols) <= most_rows(product, target) * (product.table() ? 8 : 2);
}

/// The rows of a block. Up to 8 cost about the same, so where they vary it takes more than the tuning shape has.
int rows_for(const Product& product, Symbols symbols, const Target& target) {
  const Dim& rows = product.row_count();
  const int64_t usual = rows.eval(symbols);
  const int64_t wanted = std::min(rows.upper(), usual <= 2 ? 2 : std::max<int64_t>(usual, 8));
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(wanted, 1, most_rows(product, target))));
}

/// Sets the fewest passes, and then the most stages, that leave room for `resident` blocks.
std::optional<Config> fitted(const Product& product, Tiling tiling, int resident, const Target& target) {
  constexpr int kMostWarpStages = 48;
  for (tiling.passes = 1; tiling.passes <= 16; tiling.passes *= 2) {
    tiling.stages = 1;
    const Config least(product, tiling, target);
    const int64_t steps = least.rounds * tiling.passes * ceil_div(least.panel_chunks, tiling.depth_warps);
    const auto most = static_cast<int>(std::min<int64_t>(steps, kMostWarpStages / least.warps));
    const int fewest = target.has_async_copies() ? std::min(most, 2) : 1;
    for (tiling.stages = target.has_async_copies() ? most : 1; tiling.stages >= fewest; --tiling.stages) {
      const Config config(product, tiling, target);
      if (config.resident >= resident && config.is_valid(product, target)) return config;
    }
  }
  return std::nullopt;
}

std::vector<Tactic> tactics_for(const Product& product, int rows, int split, Symbols symbols, const Target& target) {
  const int projections = static_cast<int>(product.projections.size());
  std::vector<Tactic> all;
  for (const int warps : {2, 4, 8, 16}) {
    if (warps > 8 && product.table() && projections == 1) break;  // Unpacking wants more registers than that leaves.
    for (int depth_warps = 1; depth_warps * projections <= warps; depth_warps *= 2) {
      for (const int resident : {2, 1}) {
        const Tiling tiling{rows, warps / projections / depth_warps, depth_warps, split};
        const std::optional<Config> config = fitted(product, tiling, resident, target);
        if (!config) continue;
        all.push_back(tactic_with(config->tiling, config->tiling.name(), config->cost(product, symbols, target)));
      }
    }
  }
  return all;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  constexpr double kMostTimedCost = 1.25;
  const std::optional<Product> product = Product::of(problem);
  if (!product || !is_worth_trying(problem, *product, symbols, target)) return {};
  std::vector<Tactic> all;
  for (int rows = rows_for(*product, symbols, target); rows > 0 && all.empty(); rows /= 2) {
    // The cost model ranks tilings well for one split, and badly across them.
    for (const int split : {1, 2, 4, 8}) {
      std::ranges::move(cheapest(tactics_for(*product, rows, split, symbols, target), split == 1 ? 2 : 1),
                        std::back_inserter(all));
    }
  }
  all = cheapest(std::move(all), product->row_count().eval(symbols) > 8 ? 4 : 3);
  for (Tactic& tactic : all) tactic.must_be_timed = tactic.cost <= kMostTimedCost * all[0].cost;
  return all;
}

void add_rows(KernelSpec& spec, const Product& product, const Config& config) {
  const Rows& rows = product.rows;
  const Bound* const plain = rows.plain();
  const bool permutes = config.uses_mma && product.table() && product.table()->bits == 4;
  const bool is_copied = plain != nullptr && !permutes && vector_width(*plain) * size_of(plain->dtype) == 16;
  spec.define("kIsCopied", is_copied);
  spec.define("kPermutes", permutes);
  spec.define("kNormalises", rows.norm.has_value());
  spec.define("kCenter", rows.norm && rows.norm->center);
  spec.define_real("kEpsilon", rows.norm ? rows.norm->epsilon : 0);
  spec.define("kStoresRows", rows.output.has_value());
  spec.define("kRowThreads", config.row_threads);
  spec.define("kHeldRows", config.held_rows);
  if (is_copied) spec.add("x", tensor(*plain));
  if (rows.output) spec.add("rows_out", tensor(*rows.output));
  spec.add("maths", expression(rows.maths, maths_for(rows.maths.type()), rows.operands));
  spec.add("after_norm", stored_expression(rows.norm ? rows.norm->epilogue : bare_acc(product.element), rows.operands));
}

void add_weights(KernelSpec& spec, const Product& product) {
  std::vector<Record> records;
  Bound weights;
  BufferRef table;
  for (const Projection& projection : product.projections) {
    if (projection.first_column == 0) {
      weights = streamable(spec, projection.weights);
      if (projection.table) table = projection.table->pack(spec);
    }
    const auto width = static_cast<int64_t>(size_of(weights.dtype));
    const int64_t pitch = weights.strides[0].value() * width;
    const int64_t start = weights.offset.value() * width + projection.first_column * pitch;
    Record& record = records.emplace_back();
    record.pointer("data", "const char", weights.buffer, start);
    record.stride("pitch", pitch);
    if (projection.table) {
      record.pointer("table", "const char", table,
                     projection.first_column / kChunkColumns * projection.table->tile_bytes());
    }
    if (records.size() > 1) continue;
    BufferRef first = weights.buffer;
    first.byte_offset = start;
    spec.name_weights(first, (product.columns() - 1) * pitch + product.depth_bytes());
  }
  spec.add_array("weights", records);
}

/// A multiprocessor otherwise gives shared memory only what this kernel needs, and the next cannot start beside it.
void prefer_shared_memory(const Device& device, const Function& function) {
  constexpr auto kPreferredCarveout = static_cast<FunctionAttribute>(9);
  constexpr int kPercent = 100;
  const Device::Scope scope(device);
  check(driver().FuncSetAttribute(function.handle, kPreferredCarveout, kPercent), "preparing a kernel");
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Product product = Product::of(problem).value();
  const Config config(product, knobs_of<Tiling>(tactic), target);
  const Tiling& tiling = config.tiling;
  KernelSpec spec("few_rows/few_rows.cuh", "operands/four_axes.cuh");
  // It fetches nothing for the next kernel, as its own weights would push that out of L2 again.
  spec.take_part_in_prefetching();
  spec.declare_global(cluster_macro(tiling.split));
  spec.define_type("T", product.element);
  if (product.table()) product.table()->declare(spec);
  spec.declare_global(fmt::format("#define IS_QUANTIZED {}\n", product.table() ? 1 : 0));
  const std::pair<const char*, int64_t> constants[] = {{"kUsesMma", config.uses_mma},
                                                       {"kRows", tiling.rows},
                                                       {"kColumns", product.columns()},
                                                       {"kDepth", product.depth},
                                                       {"kProjections", std::ssize(product.projections)},
                                                       {"kColumnWarps", tiling.column_warps},
                                                       {"kDepthWarps", tiling.depth_warps},
                                                       {"kSplit", tiling.split},
                                                       {"kPasses", tiling.passes},
                                                       {"kStages", tiling.stages},
                                                       {"kPanelChunks", config.panel_chunks},
                                                       {"kPanelPitch", config.panel_pitch},
                                                       {"kClusters", config.clusters},
                                                       {"kRounds", config.rounds},
                                                       {"kSumsPitch", config.sums_pitch},
                                                       {"kResidentBlocks", tiling.rows <= 2 ? 2 : config.resident}};
  for (const auto& [name, value] : constants) spec.define(name, value);
  add_rows(spec, product, config);
  add_weights(spec, product);
  const Epilogue& first = product.projections[0].epilogue;
  if (product.projections.size() > 1) spec.add("gate", stored_expression(first.expr, first.operands));
  const auto is_given = [&](int64_t i) { return product.epilogue().operands[i].buffer.is_link(); };
  spec.define("kReadsGate", std::ranges::any_of(loaded_operands(product.epilogue().expr), is_given));
  spec.add("epilogue", stored_expression(product.epilogue().expr, product.epilogue().operands));
  spec.add("out", tensor(product.epilogue().output));
  const Dim row_groups = ceil_div(product.row_count(), tiling.rows);
  spec.size("rows", product.row_count());
  spec.size("row_groups", product.row_count().upper() <= tiling.rows ? 1 : row_groups);
  const Dim busy_blocks = row_groups * config.clusters * tiling.split;
  spec.size("busy_blocks", busy_blocks);
  KernelSpec::Stage stage{"few_rows", busy_blocks, 32 * config.warps, config.reserved_bytes};
  if (config.is_spread) {
    stage.blocks = max(busy_blocks, Dim(target.multiprocessors));
    stage.on_load = prefer_shared_memory;
  }
  spec.add_stage(std::move(stage));
  return {spec};
}

}  // namespace
}  // namespace few_rows

extern const Family few_rows_family = {"few_rows", few_rows::tactics, few_rows::specs, 3};

}  // namespace camshaft::core::cuda
