// One way to tile a GEMM, and what follows from it. gemm/sm90/gemm.cuh explains the terms.
#pragma once

#include <string>

#include "backends/cuda/gemm/sm90/access.h"
#include "backends/cuda/target.h"
#include "runtime/backend.h"

namespace camshaft::core::cuda::wgmma {

/// The choices that make a tactic, and that its code is compiled for.
struct Tiling {
  /// The consumer warpgroups: one, two that share each tile, or two that take tiles in turn.
  enum class Form : int32_t { single, cooperative, ping_pong };

  Form form = Form::single;
  int32_t row_tiles = 1, columns = 64;
  /// How many blocks share a multiprocessor. With two, the next layer can start beside this one.
  int32_t blocks = 1;
  int32_t is_staged = 0, split = 1, multicast = 1, has_halo = 0;

  int groups() const { return form == Form::single ? 1 : 2; }
  int rows() const { return (form == Form::cooperative ? 2 : 1) * row_tiles * 64; }
  int cluster() const { return split * multicast; }
  bool operator==(const Tiling&) const = default;
  std::string name() const;
  /// A tactic has room for two tilings, for a chain of two launches. `place` is 0 or 1.
  void store(Tactic& tactic, size_t place = 0) const;
  static Tiling of(const Tactic& tactic, size_t place = 0);
};

/// The sizes of a launch.
struct Extent {
  int64_t batches = 0, rows = 0, columns = 0;  ///< A halo's padding counts as rows.
  int64_t row_tiles = 0, column_tiles = 0, padded_columns = 0, parts = 1, items = 0;
  /// For each source.
  std::array<int64_t, 2> channel_blocks = {}, source_loads = {};
  int64_t loads = 0, steps = 0;
  int64_t clusters = 0;
};

/// A GEMM with its tiling. It holds for all symbol values.
struct GemmConfig {
  GemmDesc gemm;
  Tiling tiling;
  NormPart norm_part = NormPart::none;
  /// Another skeleton takes each tile's sums in place of the epilogue.
  bool hands_over = false;
  /// Another skeleton sees each chunk of the result in shared memory.
  bool shows_chunks = false;
  /// If not empty, the column of the weights that each column of sums is made with.
  Ints column_order;
  /// The rows that a tile moves on by. It is never more than the tile has.
  Dim row_step;
  std::vector<InputAccess> inputs;
  OutputAccess output;
  std::optional<OutputAccess> second_gemm, shortcut;
  std::optional<HaloGrid> halo;
  /// Weights, [column, K], that TMA loads as they lie, with no packing. A gate's come second.
  std::vector<Bound> mapped_weights;
  Dim batches, rows;
  /// For each source, the K that one tile covers for each tap.
  std::vector<Dim> k_sizes;
  int row_bytes = 128, second_gemm_columns = 0;
  int threads = 0, registers = 0, producer_registers = 0;

  int pieces = 1, piece_rows = 0;
  int input_stages = 0, weight_stages = 0, slots = 0;
  /// The weight stages hold all of a tile's weights at once.
  bool holds_weights = false;
  /// A block's share of K may be too long for the tensor cores to sum accurately in one go.
  bool has_long_sums = false;
  int inputs_at = 0, weights_at = 0, column_values_at = 0, shared_bytes = 0;
  int64_t resident_clusters = 0;
  /// If not zero, the tiles are taken in bands of this many columns of them, so that a band's weights stay in L2.
  int band_tiles = 0;
  /// The column of tiles that the first band starts at. The last band wraps around.
  int first_tile = 0;

  int element_bytes() const { return static_cast<int>(size_of(gemm.element)); }
  /// The columns of the result that a tile has. A gate takes the other half of its accumulators.
  int result_columns() const { return gemm.gate ? tiling.columns / 2 : tiling.columns; }
  int second_gemm_row_bytes() const { return output.chunk_columns * element_bytes(); }
  int tile_k() const { return row_bytes / element_bytes(); }
  int64_t taps_per_load() const { return halo ? taps_of(std::span(inputs[0].window).first(2)) : 1; }
  /// The weight stages that one step takes. Split weights have their high part and then their low part.
  int weight_parts() const { return gemm.splits_operands() ? 2 : 1; }
  /// The first input channel that the tile at `column` loads. Only groups make it more than zero.
  int64_t first_channel(int64_t column) const;
  /// Allocates nothing.
  Extent extent(Symbols symbols) const;
};

/// Nothing when the tiling does not suit the GEMM, or does not fit the GPU.
std::optional<GemmConfig> make_config(const GemmDesc& gemm, const Tiling& tiling, const Target& target);

}  // namespace camshaft::core::cuda::wgmma
