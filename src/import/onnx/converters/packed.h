// Sequences of different lengths that lie end to end along a first axis. `offsets` has each one's start, and then the
// number of tokens.
#pragma once

#include "import/onnx/call.h"

namespace camshaft::core::onnx {

/// Where each token belongs: two int64 vectors.
struct TokenPlaces {
  Array sequence, position;
};

Array sequence_lengths(const Array& offsets);
TokenPlaces token_places(const Array& offsets, const Dim& tokens);

/// From [tokens, heads, size] to [batch, heads, longest, size]. The padding repeats a token of its own sequence.
Array to_padded(const Array& x, const Array& offsets, const Dim& longest, bool pads_left = false);
/// The inverse.
Array to_packed(const Array& x, const Array& offsets, const Dim& tokens, bool pads_left = false);

/// Attention within each sequence, of operands [tokens, heads, size]. It reads the node's `scale`.
/// The bias, if there is one, fits [batch, heads, longest, longest].
Array packed_attention(Call& c, const Arrays& qkv, const Array& offsets, const Dim& longest, const Array& bias = {});

}  // namespace camshaft::core::onnx
