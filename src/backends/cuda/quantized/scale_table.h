// The scales and zero points of a QuantizedMatMul, in the order that its kernels read them. See quantized/steps.cuh.
#pragma once

#include "backends/cuda/codegen/kernel_spec.h"
#include "ops/quantized_matmul.h"

namespace camshaft::core::cuda {

/// A chunk of weights has this many columns, and this many bytes of each.
constexpr int kChunkColumns = 16, kChunkRowBytes = 128;

struct ScaleTable {
  /// Whether the kernels take these sizes.
  static bool suits(const ops::QuantizedMatMul& op, int64_t depth);
  /// Nothing unless they do, and the layer's weights are all constants. `operands` starts with the layer's inputs.
  static std::optional<ScaleTable> of(const Problem& layer, std::span<const Bound> operands);

  int chunk_depth() const { return kChunkRowBytes * 8 / bits; }
  /// How many weights of a column share an entry.
  int unit() const;
  int chunk_bytes() const;
  /// Of the records for `kChunkColumns` whole columns.
  int64_t tile_bytes() const { return ceil_div(depth, chunk_depth()) * chunk_bytes(); }
  bool has_float_zero_points() const { return zero_points && is_float(zero_points->dtype); }
  bool has_format_of(const ScaleTable& other) const;

  /// Defines the constants that quantized/steps.cuh needs.
  void declare(KernelSpec& spec) const;
  BufferRef pack(KernelSpec& spec) const;

  int bits;
  int64_t group_size, depth;
  Bound scales;
  std::optional<Bound> zero_points;
};

}  // namespace camshaft::core::cuda
