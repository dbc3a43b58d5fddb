// The description of a MatMul or convolution as a GEMM, from which every GEMM family starts. Rows are M, columns are N,
// and K runs over the taps and the channels.
#pragma once

#include "backends/cuda/operands/window.h"

namespace camshaft::core::cuda {

/// The A and B operands of one GEMM.
struct Source {
  /// [image, spatial axes..., channel] when there is a window, else [batches..., rows..., channel].
  Bound input;
  /// [batches..., column, taps..., channel of the group]. A MatMul has two tap axes of size 1.
  Bound weights;
  Window window = {};
  int64_t groups = 1;
  bool is_transposed = false;

  const Dim& channels() const { return weights.shape.back(); }
  int64_t taps() const { return taps_of(window); }
  /// Whether the weights can be packed once, when the kernel is made.
  bool has_known_weights() const { return is_packable(weights) && !weights.shared; }
};

/// Maths that the input passes through as it is read. Padding is added after it.
struct Prologue {
  /// Its `acc` is the input.
  Expr expr;
  /// Indexed by the operand numbers in `expr`'s loads.
  std::vector<Bound> operands;
};

/// The second of two back-to-back GEMMs. Its input is the first one's result, after the epilogue.
struct SecondGemm {
  Source source;
  Epilogue epilogue;
};

/// A second product of the same input, whose sums only the epilogue reads, as in a gated activation.
struct Gate {
  Bound weights;
  /// The epilogue's operand that stands for those sums. It has no buffer.
  int64_t operand = -1;
};

struct GemmDesc {
  /// Nothing unless the layer is a MatMul, Conv or ConvTranspose.
  static std::optional<GemmDesc> of(const Problem& layer);
  /// The same for a link of a chain, with the chain's buffers.
  static std::optional<GemmDesc> of(const Problem& chain, size_t link);
  /// A chain's first two links, if they are an image's preprocessing and its convolution.
  static std::optional<GemmDesc> of_preprocessed(const Problem& chain);

  /// Turns a 1-D convolution into a 2-D one. False for what tensor-core kernels cannot take: three spatial axes, a
  /// transposed convolution, or weights of dynamic size.
  bool make_planar();
  /// Whether tensor cores multiply these types.
  bool suits_tensor_cores() const;
  /// Whether tensor cores must multiply it in parts, to keep FP32's accuracy. See primitives/split_fp32.cuh.
  bool splits_operands() const { return element == DType::f32 && !allow_tf32; }
  /// Whether it splits its operands and is so small that the general kernel, which layers share, is as good.
  bool is_too_small_to_split(Symbols symbols) const;

  Dim batches() const;
  /// The rows of each batch.
  Dim rows() const;
  const Dim& columns() const { return epilogue.columns(); }

  /// The type in which the input is multiplied. It is stored in another if a cast or preprocessing has been fused in.
  DType element = DType::f16;
  bool allow_tf32 = false;
  /// The output's leading axes, along which the weights differ. Its other axes but the last are rows.
  size_t batch_axes = 0;
  /// With two sources, the result is the sum of their GEMMs.
  std::vector<Source> sources;
  Epilogue epilogue;
  std::optional<Prologue> prologue = {};
  std::optional<SecondGemm> second_gemm = {};
  std::optional<Gate> gate = {};
  /// The sums are max-pooled, 2 by 2, and the epilogue has the pooled shape.
  bool pools = false;
  /// If set, two sources are not summed. The first one's sums pass through this, and the epilogue loads its result.
  std::optional<Epilogue> shortcut = {};
  /// An `i32`: how many last rows need not be computed. A kernel may read it before it waits for its producers, since a
  /// gather of the tokens always runs between its writer and any GEMM.
  std::optional<Bound> padding = {};
};

}  // namespace camshaft::core::cuda
