// ONNX Runtime's INT8 operators for cuBLASLt. They are symmetric, and each names the order of its matrices.
#include <cmath>

#include "import/onnx/converters/onnxruntime/attention.h"
#include "import/onnx/converters/quantization.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// ONNX Runtime's products take no other orders than rows and columns.
bool is_by_columns(Call& c, std::string_view attribute) {
  const int64_t order = c.integer(attribute, 1);
  if (order != 0 && order != 1) {
    fail(
        "{} must be 0, for columns, or 1, for rows, but is {}; for the COL32 orders, build the Q/DQ model that this "
        "one was made from",
        attribute, order);
  }
  return order == 0;
}

/// A matrix that is stored by columns keeps its declared shape.
Array from_order(Call& c, std::string_view attribute, const Array& x) {
  if (!is_by_columns(c, attribute)) return x;
  return x.regroup(x.axis(-2), x.rank(), {x.size(-1), x.size(-2)}).move_axis(-1, -2);
}

Array to_order(Call& c, std::string_view attribute, const Array& x) {
  return is_by_columns(c, attribute) ? x.move_axis(-1, -2).reshape(x.shape()) : x;
}

Array real(const Array& steps, const Array& scale) { return steps.cast(DType::f32) * scale.cast(DType::f32); }

Array steps_of(Call& c, const Array& x, const Array& scale) {
  const Array zero_point = full(c.b, DType::i8, {}, 0);
  return convert_as(c, "QuantizeLinear", {x.wide(), scale.cast(DType::f32), zero_point})[0].stored();
}

Results quantize(Call& c) {
  return to_order(c, "order_output", steps_of(c, from_order(c, "order_input", c[0]), c.scalar(1)));
}

Results dequantize(Call& c) {
  const Array y = real(from_order(c, "order_input", c[0]), c.scalar(1));
  return to_order(c, "order_output", y.cast(plain_type(c.integer("to"))));
}

Results gelu(Call& c) {
  const Array y = real(from_order(c, "order_X", c[0]), c.scalar(1)).apply(Opcode::gelu);
  return to_order(c, "order_Y", steps_of(c, y, c.scalar(2)));
}

Results normalize(Call& c) {
  const Array x = real(from_order(c, "order_X", c[0]), c.scalar(1));
  const Array shift = c.has(3) ? c[3].wide() : Array();
  const Array y = layer_norm(x, c[2].wide(), shift, c.integer("axis", -1), c.real("epsilon", 1e-5F));
  return to_order(c, "order_Y", steps_of(c, y, c.scalar(4)));
}

Results multiply(Call& c) {
  const Quantized x{from_order(c, "order_A", c[0]), c.scalar(1)}, weights{from_order(c, "order_B", c[2]), c[3]};
  Array y = biased(real_product(x, weights), c.optional(5));
  if (c.has(6)) y = y + real(from_order(c, "order_Y", c[6]), c.scalar(7));
  return to_order(c, "order_Y", steps_of(c, y, c.scalar(4)));
}

/// The scores and the probabilities are quantised too, as in the Q/DQ model that this was fused from.
Results attention(Call& c) {
  c.ignore("qkv_hidden_sizes");  // The weights' shapes say the same.
  const Quantized x{from_order(c, "order_input", c[0]), c.scalar(1)};
  const auto projection = [&](size_t i) {
    const Array y = biased(real_product(x, {from_order(c, "order_weight", c[5 + i]), c[8 + i]}), c[11 + i]);
    return Quantized{split_heads(steps_of(c, y, c.scalar(2 + i)), c.positive("num_heads")), c.scalar(2 + i)};
  };
  const Quantized q = projection(0), k = projection(1), v = projection(2);
  const Array products = steps_of(c, real_product(q, {k.steps.move_axis(3, 2), k.scale}), c.scalar(14));
  Array scores = real(products, c.scalar(14)) / std::sqrt(c.known_size(q.steps.size(3), "the head size"));
  const Dim& tokens = scores.size(3);
  Array is_seen = c.has(17) ? unmasked_keys(c[17], scores.size(0), tokens) : full(c.b, DType::boolean, {}, 1);
  if (c.flag("unidirectional")) is_seen = is_seen & (iota(c.b, tokens) <= iota(c.b, tokens).unsqueeze({1}));
  scores = where(is_seen, scores, scores - 10000);
  const Quantized probabilities{steps_of(c, scores.through(ops::Softmax{{3}}), c.scalar(15)), c.scalar(15)};
  return to_order(c, "order_output", merge_heads(steps_of(c, real_product(probabilities, v), c.scalar(16))));
}

/// Its biases are in steps of the results that they are added to.
Results longformer(Call& c) {
  c.optional(5);  // A reserved input.
  const Quantized x{from_order(c, "order_input", c[0]), c.scalar(1)};
  const auto projection = [&](std::string_view order, size_t weights, size_t result_scale) {
    const Array scale = c.scalar(result_scale);
    const Array y = real_product(x, {from_order(c, order, c[weights]), c[weights + 1]}) + real(c[weights + 2], scale);
    return real(steps_of(c, y, scale), scale);
  };
  const Array local = projection("order_weight", 2, 6), global = projection("order_global_weight", 8, 11);
  return to_order(c, "order_output", steps_of(c, longformer_attention(c, local, global, c[7], c[12]), c.scalar(13)));
}

constexpr Entry kTable[] = {
    {"com.microsoft.DequantizeWithOrder", dequantize},
    {"com.microsoft.QOrderedAttention", attention},
    {"com.microsoft.QOrderedGelu", gelu},
    {"com.microsoft.QOrderedLayerNormalization", normalize},
    {"com.microsoft.QOrderedLongformerAttention", longformer},
    {"com.microsoft.QOrderedMatMul", multiply},
    {"com.microsoft.QuantizeWithOrder", quantize},
};

}  // namespace

Table ordered_table() { return kTable; }

}  // namespace camshaft::core::onnx
