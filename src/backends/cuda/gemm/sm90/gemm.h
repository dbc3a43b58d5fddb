// A matmul, a convolution or a chain of them, in the one form that the wgmma kernels compute.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backends/cuda/gemm/sm90/args.h"
#include "runtime/problem.h"

namespace camshaft::core::cuda::wgmma {

/// An operand, and which of the launch's inputs or outputs it is.
struct Bound : Operand {
  size_t index = 0;
};

/// How a window moves along one axis of an image.
struct Slide {
  int64_t taps = 1, stride = 1, dilation = 1;
  Dim before, after, outputs = 1;
};

/// The two operands of one product.
struct Source {
  /// [image, down, across, channel] when there is a window, else [rows..., channel].
  Bound input;
  /// [batches..., column, tap down, tap across, channel of the group].
  Bound weights;
  /// {across, down}.
  std::optional<std::array<Slide, 2>> window;
  int64_t groups = 1;

  const Dim& channels() const { return weights.shape.back(); }
  int64_t taps() const { return window ? (*window)[0].taps * (*window)[1].taps : 1; }
};

/// What becomes of a product's accumulators. All views are [rows..., column].
struct Epilogue {
  Expr expr;
  /// By the number that `expr` loads.
  std::vector<Bound> operands;
  Bound output;
  bool is_stored = true;

  const Dim& columns() const { return output.shape.back(); }
};

/// A second product, whose input is the first one's finished rows.
struct SecondGemm {
  Source source;
  Epilogue epilogue;
};

/// The preprocessing of the input, which is `acc`. Padding is added after it.
struct Prologue {
  Expr expr;
  /// What it loads, in order.
  std::vector<Bound> per_channel;
};

struct Product {
  /// The type in which the tensor cores read the input. One that a chain casts is stored in another.
  DType element = DType::f16;
  /// The leading row axes along which the weights differ.
  size_t batch_axes = 0;
  /// The products of two sources are summed.
  std::vector<Source> sources;
  Epilogue epilogue;
  std::optional<SecondGemm> second_gemm;
  std::optional<Prologue> prologue;
  NormPart norm_part = NormPart::none;

  Dim batches() const;
  /// In each batch.
  Dim rows() const;
  const Dim& columns() const { return epilogue.columns(); }
};

/// Nothing unless it is a matmul or a convolution over one or two axes, of a type that wgmma takes.
std::optional<Product> describe_layer(const Problem& problem);
/// Also takes the first `links` layers of a chain: a cast and its reader, a sum of two products, a product that reads
/// the one before it, or these in that order. With `takes_prologue`, preprocessing may stand in the cast's place.
std::optional<Product> describe(const Problem& problem, size_t links, bool takes_prologue = false);

/// The axes from `first` up to `last`, merged wherever strides allow.
View merged_axes(const View& view, size_t first, size_t last);
/// [batch, row, column], if strides allow.
std::optional<View> as_matrix(const View& view, size_t batch_axes);
/// Whether columns are neighbours, and the offset and every other stride are multiples of `elements`.
bool has_aligned_rows(const View& view, int64_t elements);
/// Whether every run of `width` columns that starts at a multiple of it can move as one vector.
bool moves_in_vectors(const View& view, int64_t width);
/// Whether TMA can address it.
bool is_mappable(const View& view, DType dtype);
/// Whether the source's weights are packed once, when the kernel is made.
bool has_known_weights(const Source& source);
/// Whether it is a floating-point constant that differs only from column to column.
bool is_per_column(const Operand& operand);

}  // namespace camshaft::core::cuda::wgmma
