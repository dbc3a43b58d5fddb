#include "import/onnx/converters/packed.h"

#include <cmath>

#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// The sequences' starts, or with `first` of 1 their ends.
Array bounds(const Array& offsets, int64_t first) {
  offsets.require_rank("the cumulative lengths", 1);
  offsets.builder().require(is_at_most(2, offsets.size(0)), "there must be at least 2 cumulative lengths, but are {}",
                            {offsets.size(0)});
  return offsets.slice(0, first, offsets.size(0) - 1).cast(DType::i64);
}

}  // namespace

Array sequence_lengths(const Array& offsets) { return bounds(offsets, 1) - bounds(offsets, 0); }

TokenPlaces token_places(const Array& offsets, const Dim& tokens) {
  const Array starts = bounds(offsets, 0), token = iota(offsets.builder(), tokens);
  const Array has_begun = starts <= token.unsqueeze({1});
  const Array sequence = (has_begun.cast(DType::i64).sum({1}).squeeze({1}) - 1).stored();
  return {sequence, token - starts.take(sequence, 0)};
}

Array to_padded(const Array& x, const Array& offsets, const Dim& longest, bool pads_left) {
  x.require_rank("a packed tensor", 3);
  const Array start = bounds(offsets, 0).along(0, 4), end = bounds(offsets, 1).along(0, 4);
  const Array wanted = (pads_left ? end - longest : start) + iota(x.builder(), longest).along(2, 4);
  // Another sequence's token, were it NaN, could reach this one's results.
  const Array token = maximum(clamp(wanted, start, end - 1), 0);
  return gather(x, {token, 1, 3}, {start.size(0), x.size(1), longest, x.size(2)});
}

Array to_packed(const Array& x, const Array& offsets, const Dim& tokens, bool pads_left) {
  const auto [sequence, position] = token_places(offsets, tokens);
  const Array place = pads_left ? position + (x.size(2) - sequence_lengths(offsets)).take(sequence, 0) : position;
  return gather(x, {sequence.along(0, 3), 1, place.along(0, 3), 2}, {tokens, x.size(1), x.size(3)});
}

Array packed_attention(Call& c, const Arrays& qkv, const Array& offsets, const Dim& longest, const Array& bias) {
  Arrays inputs;
  for (const Array& part : qkv) inputs.push_back(to_padded(part, offsets, longest));
  inputs.insert(inputs.end(), {bias, {}, {}, sequence_lengths(offsets)});
  // ONNX Runtime writes a scale of zero for the default.
  std::vector<AttributeProto> scale;
  if (c.real("scale", 0) == 0)
    scale.push_back({.name = "scale", .reals = {std::pow(c.known_size(qkv[0].size(2), "the head size"), -0.5)}});
  return to_packed(convert_as(c, "Attention", inputs, scale)[0], offsets, qkv[0].size(0));
}

}  // namespace camshaft::core::onnx
