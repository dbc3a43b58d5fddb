// What the converters of ONNX Runtime's attention operators share.
#pragma once

#include "import/onnx/call.h"

namespace camshaft::core::onnx {

/// Which keys count, from a mask of ones and zeros, or from each sequence's end and perhaps its start.
Array unmasked_keys(const Array& mask, const Dim& batch, const Dim& keys);

/// The queries, keys and values that lie side by side in `projected`, by the node's qkv_hidden_sizes.
Arrays split_projection(Call& c, const Array& projected);

/// From [tokens, features] to [batch, longest, features], with zeros for the padding.
Array with_padding(const Array& x, const Array& token_offset);

/// Longformer's attention, from two projections of the queries, keys and values. A negative `mask` hides a token.
Array longformer_attention(Call& c, const Array& local, const Array& global, const Array& mask, const Array& flags);

}  // namespace camshaft::core::onnx
