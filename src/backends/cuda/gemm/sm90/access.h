// How the GEMM kernel reaches each of its operands, given their strides.
#pragma once

#include "backends/cuda/gemm/gemm_desc.h"
#include "backends/cuda/gemm/sm90/args.h"

namespace camshaft::core::cuda::wgmma {

/// How TMA reads a source's input.
struct InputAccess {
  enum class Copy : uint8_t {
    none,
    /// It is first copied to the workspace, with rows padded to TMA's alignment.
    padded,
    /// It is first copied to the workspace, with each whole window as a row: an explicit im2col.
    unfolded
  };

  Copy copy = Copy::none;
  /// What TMA loads, the input or its copy: [batch, row, channel], or [image, down, across, channel] for im2col.
  /// A volume has its frames after the image.
  View loaded;
  /// The window that TMA's im2col mode slides over `loaded`.
  Window window = Window(2);
  /// The weights' last three axes, in the order in which an unfolded row has them.
  std::array<size_t, 3> k_order = {0, 1, 2};

  bool is_im2col() const { return loaded.rank() >= 4; }
  /// The size of `loaded` along one of the window's axes.
  const Dim& size_along(size_t axis) const { return loaded.shape[loaded.rank() - 2 - axis]; }
  int64_t taps() const { return taps_of(window); }
};

std::optional<InputAccess> input_access(const GemmDesc& gemm, const Source& source);

/// A halo tactic loads pixels once for all taps. It sees the padded images as one flat list of pixels, in which each
/// tap is a fixed shift. The padding after one row also serves as that before the next.
struct HaloGrid {
  int64_t width = 0;
  Dim height;
  /// How many pixels of the list lie between the first tap and the last.
  int64_t reach = 0;
};

/// Nothing unless the window has stride 1 and a known width.
std::optional<HaloGrid> halo_grid(const InputAccess& access);

/// How an epilogue reads and writes.
struct OutputAccess {
  enum class Kind : uint8_t { per_column, residual, strided, gate };

  /// For each operand that the expression loads, in ascending order.
  std::vector<Kind> kinds;
  std::vector<Bound> per_column, strided;
  /// As [batch, row, column].
  std::optional<Bound> residual;
  /// As [batch, row, column] when staged. Otherwise it has, like each strided operand, the axes `row_sizes`.
  Bound output;
  Shape row_sizes;
  /// How many neighbouring columns a thread holds, and whether it stores them as one vector.
  int run = 2;
  bool stores_runs = false;
  int chunk_columns = kChunk;

  /// Whether TMA brings the residual. A shortcut's is in registers already.
  bool loads_residual() const { return residual && !residual->buffer.is_link(); }
};

/// Nothing if the operands' strides or types rule it out. A staged epilogue goes through shared memory and TMA. A block
/// runs the epilogue on `block_columns` of each tile.
std::optional<OutputAccess> output_access(const GemmDesc& gemm, const Epilogue& epilogue, bool is_staged, bool has_halo,
                                          int block_columns = kChunk);

}  // namespace camshaft::core::cuda::wgmma
