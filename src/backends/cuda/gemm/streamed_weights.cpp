#include "backends/cuda/gemm/streamed_weights.h"

namespace camshaft::core::cuda {

bool has_streamable_rows(const Operand& weights) {
  return weights.strides[0].lower() > 0 && moves_in_vectors(weights, static_cast<int64_t>(16 / size_of(weights.dtype)));
}

Bound streamable(KernelSpec& spec, const Bound& weights) {
  if (has_streamable_rows(weights)) return weights;
  Bound copy = weights;
  copy.set_view(View::dense(weights.shape));
  copy.buffer = spec.pack_shared([weights](Constants constants, Symbols, Bytes& packed) {
    append(packed, gather_constant(weights, constants, {0, 1}));
  });
  return copy;
}

std::optional<Bound> unpacked_matrix(const Source& source) {
  Bound matrix = source.weights;
  if (source.has_known_weights() || !source.window.empty() || source.groups > 1 || matrix.rank() != 4 ||
      !is_16_bit_float(matrix.dtype) || !is_static(matrix.shape) || element_count(matrix.shape) == 0) {
    return std::nullopt;
  }
  matrix.set_view({{matrix.shape[0], matrix.shape[3]}, {matrix.strides[0], matrix.strides[3]}, matrix.offset});
  const bool can_copy = is_packable(matrix) && matrix.shape[1].divisible_by(8) && matrix.shape[0] != 1;
  return can_copy || has_streamable_rows(matrix) ? std::optional(matrix) : std::nullopt;
}

}  // namespace camshaft::core::cuda
