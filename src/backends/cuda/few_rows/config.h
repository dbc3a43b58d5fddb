// One way to share out a product of few rows, and what follows from it. few_rows/few_rows.cuh explains the terms.
#pragma once

#include "backends/cuda/few_rows/describe.h"

namespace camshaft::core::cuda::few_rows {

struct Tiling {
  int rows, column_warps, depth_warps, split, passes, stages;

  std::string name() const;
};

struct Config {
  Config(const Product& product, const Tiling& tiling, const Target& target);

  /// Whether the kernel can be built so, and a block fits the GPU.
  bool is_valid(const Product& product, const Target& target) const;
  /// In microseconds.
  double cost(const Product& product, Symbols symbols, const Target& target) const;
  /// What a thread has registers for, in vectors or results.
  int most_held() const { return warps * resident > 16 ? 4 : 8; }
  int shared_bytes() const { return ring_bytes + panel_bytes + buffers * sums_bytes; }

  Tiling tiling;
  bool uses_mma;
  int warps;
  /// Of a column's weights in all, and of those that a block multiplies in one pass.
  int chunks, panel_chunks;
  int panel_depth, panel_pitch;
  /// The threads that fill one row of the panel, the vectors of it that each has, and the rows that each holds for a
  /// norm.
  int row_threads, row_vectors, held_rows;
  /// The clusters that take the same rows, and how many sets of columns each of them takes in turn.
  int clusters, rounds;
  int sums_pitch, buffers;
  int ring_bytes, panel_bytes, sums_bytes;
  /// How many blocks a multiprocessor should hold.
  int resident;
  /// The shared memory to launch with, which may be more than it needs.
  int reserved_bytes;
  /// Whether every multiprocessor gets a block, even one with no work.
  bool is_spread;
};

/// The most rows that a block can take.
int most_rows(const Product& product, const Target& target);

}  // namespace camshaft::core::cuda::few_rows
