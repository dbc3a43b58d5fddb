// ONNX Runtime's packing mode, in which a transformer works on its tokens without their padding.
#include "import/onnx/converters/onnxruntime/attention.h"
#include "import/onnx/converters/packed.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// The permutation that undoes a vector's.
Array inverse_of(const Array& order) {
  const Array places = iota(order.builder(), order.size(0)).cast(DType::i32);
  return scatter_unique(places, {order}, places);
}

/// `token_offset` lists the tokens' places in the padded batch, and then the padding's.
Results remove_padding(Call& c) {
  const Array x = c[0].require_rank("the input", 3);
  const Dim &batch = x.size(0), &longest = x.size(1);
  require_equal(c.b, c[1].require_rank("sequence_token_count", 1).size(0), batch, "the number of token counts");
  const Array lengths = clamp(c[1].cast(DType::i64), 0, longest).stored();
  const Array offsets = lengths.pad(0, 1, 0).through(ops::Cumulative{0});
  const Array total = offsets.at(0, batch), start = offsets.slice(0, 0, batch).unsqueeze({1});
  const Array row = iota(c.b, batch).unsqueeze({1}), position = iota(c.b, longest), length = lengths.unsqueeze({1});
  const Array padding_before = row * longest - start + position - length;
  const Array token_offset = inverse_of(where(position < length, start + position, total + padding_before).flatten());
  const Dim tokens = c.dims(total, 0, (batch * longest).upper())[0];
  return Arrays{x.regroup(0, 2, {batch * longest}).take(token_offset.slice(0, 0, tokens), 0),
                token_offset.reshape({batch, longest}), offsets.cast(DType::i32),
                lengths.largest({0}).cast(DType::i32)};
}

Results restore_padding(Call& c) { return with_padding(c[0], c[1]); }

/// `token_offset` is at that input, and the cumulative lengths and the bias follow it.
Array attend(Call& c, Arrays qkv, size_t token_offset) {
  const int64_t heads = c.positive("num_heads");
  for (Array& part : qkv)
    part = part.regroup(1, 2, {heads, divide_evenly(c.b, part.size(1), heads, "the hidden size")});
  const Dim longest = c[token_offset].require_rank("token_offset", 2).size(1);
  const Array y = packed_attention(c, qkv, c[token_offset + 1], longest, c.optional(token_offset + 2));
  return y.regroup(1, 3, {heads * y.size(2)});
}

Results projected_attention(Call& c) {
  return attend(c, split_projection(c, biased(matmul(c[0].require_rank("the input", 2), c[1]), c[2])), 3);
}

Results multi_head_attention(Call& c) {
  c.ignore("mask_filter_value");  // There is no mask.
  Arrays qkv;
  Dim start = 0;
  for (int64_t i = 0; i < 3; ++i) {
    // Without keys, the three are interleaved as [tokens, heads, which, size].
    const Array part = c.has(1) ? c[i].require_rank("each operand", 2) : c[0].require_rank("the query", 4).at(2, i);
    const Dim width = element_count(part.sizes(1));
    qkv.push_back(biased(part.reshape({part.size(0), width}), c.has(3) ? c[3].slice(0, start, width) : Array()));
    start = start + width;
  }
  return attend(c, qkv, 4);
}

constexpr Entry kTable[] = {
    {"com.microsoft.PackedAttention", projected_attention},
    {"com.microsoft.PackedMultiHeadAttention", multi_head_attention},
    {"com.microsoft.RemovePadding", remove_padding},
    {"com.microsoft.RestorePadding", restore_padding},
};

}  // namespace

Array with_padding(const Array& x, const Array& token_offset) {
  const Dim& tokens = x.require_rank("a packed tensor", 2).size(0);
  const Array token = inverse_of(token_offset.require_rank("token_offset", 2).flatten()).reshape(token_offset.shape());
  return x.pad(0, 0, 1).take(minimum(token, tokens), 0);
}

Table packing_table() { return kTable; }

}  // namespace camshaft::core::onnx
