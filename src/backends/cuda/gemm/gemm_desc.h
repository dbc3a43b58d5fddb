// The one description of a matrix product or a convolution, from which every GEMM family starts.
#pragma once

#include "backends/cuda/operands/window.h"

namespace camshaft::core::cuda {

/// The two operands of one product.
struct Source {
  /// [image, spatial axes..., channel] when there is a window, else [batches..., rows..., channel].
  Bound input;
  /// [batches..., column, taps..., channel of the group]. A matrix product has two axes of one tap.
  Bound weights;
  Window window = {};
  int64_t groups = 1;
  bool is_transposed = false;

  const Dim& channels() const { return weights.shape.back(); }
  int64_t taps() const { return taps_of(window); }
  /// Whether the weights can be packed once, when the kernel is made.
  bool has_known_weights() const { return is_packable(weights); }
};

/// Maths that the input passes through as it is read. Padding is added after it.
struct Prologue {
  /// Its `acc` is the input.
  Expr expr;
  /// By the number that `expr` loads.
  std::vector<Bound> operands;
};

/// A product whose input is another one's finished rows.
struct SecondGemm {
  Source source;
  Epilogue epilogue;
};

struct GemmDesc {
  /// Nothing unless the layer is a MatMul, Conv or ConvTranspose.
  static std::optional<GemmDesc> of(const Problem& layer);
  /// The same for a link of a chain, with the chain's buffers.
  static std::optional<GemmDesc> of(const Problem& chain, size_t link);
  /// A chain's first two links, if they are an image's preprocessing and its convolution.
  static std::optional<GemmDesc> of_preprocessed(const Problem& chain);

  /// Gives a window over one axis a second. False for a window that the tensor-core kernels do not slide.
  bool make_planar();
  /// Whether tensor cores multiply these types.
  bool suits_tensor_cores() const;

  Dim batches() const;
  /// In each batch.
  Dim rows() const;
  const Dim& columns() const { return epilogue.columns(); }

  /// The type in which the input is multiplied. One that a chain casts or preprocesses is stored in another.
  DType element = DType::f16;
  bool allow_tf32 = false;
  /// The output's leading axes, along which the weights differ. Its other axes but the last are rows.
  size_t batch_axes = 0;
  /// The products of two sources are summed.
  std::vector<Source> sources;
  Epilogue epilogue;
  std::optional<Prologue> prologue = {};
  std::optional<SecondGemm> second_gemm = {};
};

}  // namespace camshaft::core::cuda
