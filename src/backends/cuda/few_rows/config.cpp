#include "backends/cuda/few_rows/config.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/family.h"
#include "base/error.h"

namespace camshaft::core::cuda::few_rows {
namespace {

/// For the norm's statistics.
constexpr int kStaticSharedBytes = 2048;

bool multiplies_with_mma(const Product& product, const Target& target) {
  if (!is_16_bit_float(product.element) || !target.has_mma(product.element)) return false;
  const std::optional<ScaleTable>& table = product.table();
  // One instruction takes 16 bytes of each column, which must have one scale.
  return !table || (!table->has_float_zero_points() && table->unit() * table->bits >= 128);
}

int divide_up(int64_t count, int64_t each) { return static_cast<int>(ceil_div(count, each)); }

}  // namespace

std::string Tiling::name() const {
  std::string text = fmt::format("{}x{}_k{}_s{}", rows, column_warps * kChunkColumns, depth_warps, stages);
  if (split > 1) text += fmt::format("_split{}", split);
  if (passes > 1) text += fmt::format("_passes{}", passes);
  return text;
}

int most_rows(const Product& product, const Target& target) { return multiplies_with_mma(product, target) ? 32 : 8; }

Config::Config(const Product& product, const Tiling& chosen, const Target& target)
    : tiling(chosen),
      uses_mma(multiplies_with_mma(product, target)),
      warps(static_cast<int>(product.projections.size()) * tiling.column_warps * tiling.depth_warps),
      chunks(divide_up(product.depth_bytes(), kChunkRowBytes)),
      panel_chunks(divide_up(chunks, tiling.split * tiling.passes)) {
  const std::optional<ScaleTable>& table = product.table();
  const auto width = static_cast<int>(size_of(product.element));
  const int chunk_depth = table ? table->chunk_depth() : kChunkRowBytes / width;
  panel_depth = panel_chunks * chunk_depth;
  // Each row is read 16 bytes of weights' worth at a time, so that much padding keeps the rows in different banks.
  panel_pitch = panel_depth * width + chunk_depth / 8 * width;

  // Without dependent launch, a second block of the same kernel takes the place of the next kernel's.
  const int slots = target.has_dependent_launch() ? target.multiprocessors : 2 * target.multiprocessors;
  // Clusters lie within groups of about 16 multiprocessors, which leaves a few over.
  const int most_clusters = std::max(tiling.split > 2 ? slots / 16 * 16 / tiling.split : slots / tiling.split, 1);
  const int sets = divide_up(product.columns(), kChunkColumns * tiling.column_warps);
  rounds = divide_up(sets, most_clusters);
  clusters = divide_up(sets, rounds);

  sums_pitch = kChunkColumns * tiling.column_warps / tiling.split + (tiling.rows > 2 ? 4 : 0);
  buffers = rounds > 1 ? 2 : 1;
  ring_bytes = warps * tiling.stages * (kChunkColumns * kChunkRowBytes + (table ? table->chunk_bytes() : 0));
  panel_bytes = tiling.rows * panel_pitch;
  sums_bytes = warps / tiling.column_warps * tiling.split * tiling.rows * sums_pitch * 4;
  const int extra = product.rows.norm ? kStaticSharedBytes : 0;
  resident = std::min(target.resident_blocks(32 * warps, 64, shared_bytes() + extra), 2);
  // Blocks that start early go wherever there is room, and two on one multiprocessor unpack at half the speed. So each
  // multiprocessor gets a block of nearly half its size, and the next kernel's find just one place on each. A large
  // gate takes over half, which spreads its blocks even where attention has left both places free.
  is_spread = table && target.has_dependent_launch() && tiling.split == 1;
  const int sixteenths = product.projections.size() > 1 && ring_bytes >= 64 << 10 ? 8 : 7;
  reserved_bytes = std::max(shared_bytes(), is_spread ? target.shared_per_multiprocessor / 16 * sixteenths : 0);

  // A norm's sums cross fewer threads if each has several vectors of a row, so long as there are rows for all.
  const int vectors = static_cast<int>(std::bit_ceil<unsigned>(panel_depth / 8));
  const int wanted = product.rows.norm ? std::clamp(32 * warps / tiling.rows, vectors / 4, vectors) : vectors;
  row_threads = std::clamp(wanted, 32, 32 * warps);
  row_vectors = divide_up(panel_depth / 8, row_threads);
  const int rows_each = divide_up(tiling.rows * row_threads, 32 * warps);
  held_rows = std::min(static_cast<int>(std::bit_floor<unsigned>(std::max(most_held() / row_vectors, 1))), rows_each);
}

bool Config::is_valid(const Product& product, const Target& target) const {
  const int outputs_each = tiling.rows * kChunkColumns * tiling.column_warps / tiling.split / (32 * warps);

  const int statistics_bytes = 2 * 4 * tiling.rows * tiling.split * row_threads / 32;
  if (product.rows.norm && (tiling.passes > 1 || row_vectors > most_held() || statistics_bytes > kStaticSharedBytes))
    return false;
  if (tiling.split > 1 && !target.chip.has(Chip::kClusters)) return false;
  const bool are_all_busy =
      tiling.depth_warps <= panel_chunks && (tiling.split * tiling.passes - 1) * panel_chunks < chunks;
  return resident > 0 && are_all_busy && outputs_each <= most_held();
}

double Config::cost(const Product& product, Symbols symbols, const Target& target) const {
  const std::optional<ScaleTable>& table = product.table();
  const double row_groups = std::max(divide_up(product.row_count().eval(symbols), tiling.rows), 1);
  const double waves = std::ceil(row_groups * clusters * tiling.split / target.multiprocessors);
  const double chunk_bytes = static_cast<double>(ring_bytes) / (warps * tiling.stages);
  const double all_chunks =
      static_cast<double>(std::ssize(product.projections)) * chunks * divide_up(product.columns(), kChunkColumns);
  const double steps = rounds * tiling.passes * divide_up(panel_chunks, tiling.depth_warps);

  const double dram = all_chunks * chunk_bytes / target.bytes_per_microsecond;
  // A multiprocessor's loads are bound by its bytes in flight over a microsecond's latency, and by its link to L2.
  const double loads = waves * steps * warps * chunk_bytes / std::min(ring_bytes * 0.6, 50e3);
  const double weights_each = 16. * panel_depth / panel_chunks / 32;
  const double row_tiles = divide_up(tiling.rows, 8);
  double instructions = 40 + weights_each * (uses_mma ? 0.25 * row_tiles : 1 + 1.3 * tiling.rows);
  if (table) instructions += weights_each * (uses_mma ? 1.3 + 0.3 * row_tiles : 2);
  const double compute = waves * steps * instructions * std::max(warps / 4. * 1.3, 4.) / 1700;

  const double fills = tiling.passes > 1 ? rounds * tiling.passes : 1;
  const double filling = waves * fills * (0.4 + panel_bytes / (product.rows.norm ? 25e3 : 45e3));
  const double summing = waves * rounds * (sums_bytes / 60e3 + (tiling.split > 1 ? 0.5 + tiling.rows / 32. : 0.05));
  const double stream = std::max({dram, loads, compute}) + 0.1 * (loads + compute);
  // Large clusters are placed unevenly, and a norm's statistics must cross them.
  const double exchange =
      tiling.split > 1 ? (product.rows.norm ? 0.8 + tiling.rows / 3. : 0.3) + 0.2 * tiling.split : 0;
  // Without room for the next kernel, its weights come late. Packed ones are few enough for that not to matter.
  const double crowding = resident < 2 && !table ? 1.5 : 0;
  // Other families' costs have the weights in L2, so what that spares them is left out, with DRAM's latency.
  const double cost = kLaunchCost - 1 + stream - 0.8 * dram + (filling + summing + exchange + crowding) / 2;
  // That flatters them further in a decoder's step, where they were measured to be slower at every size.
  return product.projections[0].weights.shared && row_groups == 1 ? cost / 2 : cost;
}

}  // namespace camshaft::core::cuda::few_rows
