#include "ops/flex_attention.h"

#include <algorithm>

#include "base/error.h"
#include "ops/loops.h"

namespace camshaft::core::ops {
namespace {

void check_expression(const Expr& expr, std::span<const Type> operands) {
  if (!expr.empty() && expr.type() != DType::f32) fail("a bias must be float32, not {}", name_of(expr.type()));
  for (const Instruction& leaf : expr.code()) {
    if (leaf.opcode == Opcode::acc) fail("a bias has no acc");
    if (leaf.opcode != Opcode::load) continue;
    if (leaf.integer < 0 || leaf.integer >= std::ssize(operands) || operands[leaf.integer].dtype != leaf.type)
      fail("a bias has no operand {} of type {}", leaf.integer, name_of(leaf.type));
  }
}

/// The fields of a group of one query.
Ints row_fields(std::span<const float> row, double level) {
  const auto is_hidden = [&](float bias) { return bias <= level; };
  const auto is_finite_fill = [&](float bias) { return is_hidden(bias) && bias != -INFINITY; };
  const int64_t keys = std::ssize(row), shown = keys - std::ranges::count_if(row, is_hidden);
  const int64_t before = std::ranges::find_if_not(row, is_hidden) - row.begin();
  const int64_t after = std::find_if_not(row.rbegin(), row.rend(), is_hidden) - row.rbegin();
  const bool is_solid = before + shown + after == keys;
  const bool is_finite = std::ranges::any_of(row, is_finite_fill);
  const bool is_irregular = std::ranges::count(row, 0.0F) != shown || (shown == 0 && is_finite);
  return {before, after, is_solid ? before : keys, is_solid ? after : keys, is_irregular, is_finite};
}

/// The values of `expr` over the scores.
std::vector<double> bias_values(const Expr& expr, std::span<const Tensor> operands, const Ints& scores,
                                int64_t key_columns) {
  if (expr.empty()) return std::vector<double>(product(scores));
  const int64_t columns = std::max<int64_t>(key_columns, 1);
  const auto split = [&](Ints shape) {
    if (shape.size() == 5) return shape;
    shape.push_back(shape[3] == 1 ? 1 : columns);
    shape[3] /= shape[4];
    return shape;
  };
  std::vector<Tensor> tensors;
  for (const Tensor& operand : operands)
    tensors.emplace_back(operand.dtype(), split(operand.shape()), operand.storage());
  const Tensor values(DType::f32, split(scores));
  evaluate(expr, tensors, nullptr, values);
  return to_doubles(values);
}

/// Puts `shown` and -infinity in the place of `bias` wherever the block mask is regular.
void apply_block_mask(std::vector<double>& bias, const std::vector<double>& shown, const Tensor& spans,
                      const Tensor& bits, const Ints& scores, bool has_limits) {
  const Ints span_strides = broadcast_strides(spans.shape()), bit_strides = broadcast_strides(bits.shape());
  size_t at = 0;
  for_each_index(scores, [&](const Ints& i) {
    const int32_t* fields = &spans.as<int32_t>()[dot(Ints{i[0], i[1], i[2] / BlockMask::kRows}, span_strides)];
    const uint32_t word = bits.as<uint32_t>()[dot(Ints{i[0], i[1], i[3] / 32, i[2]}, bit_strides)];
    // Other limits may hide every key that the mask shows, and then a finite bias hides nothing.
    if (fields[BlockMask::kIrregular] == 0 && !(has_limits && fields[BlockMask::kFinite] != 0))
      bias[at] = (word >> i[3] % 32 & 1) != 0 ? -INFINITY : shown[at];
    ++at;
  });
}

/// For each token of the sequences, its packed row, or -1.
Ints packed_rows(const Tensor& segments, int64_t length) {
  const Ints fields = to_ints(segments);
  Ints rows;
  for_each_index({segments.shape()[0], length}, [&](const Ints& i) {
    const int64_t* segment = &fields[i[0] * Segment::kFields];
    const bool is_kept = i[1] >= segment[Segment::kDroppedBefore] && i[1] < length - segment[Segment::kDroppedAfter];
    rows.push_back(is_kept ? i[0] * length + i[1] - segment[Segment::kShift] : -1);
  });
  return rows;
}

/// Calls `visit(padded, packed)` with the two offsets of each kept element of a tensor of that padded shape.
template <class Visit>
void for_each_kept(const Ints& shape, const Ints& rows, const Visit& visit) {
  int64_t padded = 0;
  for_each_index(shape, [&](const Ints& i) {
    const int64_t row = rows[i[0] * shape[2] + i[2]];
    if (row >= 0) visit(padded, (i[1] * std::ssize(rows) + row) * shape[3] + i[3]);
    ++padded;
  });
}

Tensor unpacked(const Tensor& packed, const Ints& scores, const Ints& rows) {
  const Ints shape = {scores[0], packed.shape()[1], scores[3], packed.shape()[3]};
  const std::vector<double> from = to_doubles(packed);
  std::vector<double> to(product(shape));
  for_each_kept(shape, rows, [&](int64_t padded, int64_t at) { to[padded] = from[at]; });
  return tensor_of_doubles(packed.dtype(), shape, to);
}

}  // namespace

Types BlockMask::infer(TypeContext& c) const {
  if (shape.size() != 4 || expr.empty()) fail("a block mask needs an expression over four axes");
  check_expression(expr, c.inputs());
  for (const Type& input : c.inputs()) c.require_fits(input.shape, shape, "an operand");
  return {{DType::i32, {shape[0], shape[1], ceil_div(shape[2], kRows), kFields}},
          {DType::u32, {shape[0], shape[1], ceil_div(shape[3], 32), shape[2]}}};
}

void BlockMask::reference(const Evaluation& e) const {
  const Ints sizes = eval(shape, e.symbols);
  const Tensor mask(DType::f32, sizes);
  evaluate(expr, e.in, nullptr, mask);
  const Ints mask_strides = dense_strides(sizes), bit_strides = dense_strides(e.out[1].shape());
  Ints spans, bits(e.out[1].size());
  for_each_index({sizes[0], sizes[1], ceil_div(sizes[2], kRows)}, [&](const Ints& group) {
    Ints fields = {sizes[3], sizes[3], 0, 0, 0, 0, 0, 0};
    for (int64_t query = group[2] * kRows; query < std::min(sizes[2], (group[2] + 1) * kRows); ++query) {
      const auto row = mask.as<float>().subspan(dot(Ints{group[0], group[1], query}, mask_strides), sizes[3]);
      const Ints own = row_fields(row, level);
      for (size_t i = 0; i < own.size(); ++i)
        fields[i] = i <= kUnseenAfter ? std::min(fields[i], own[i]) : std::max(fields[i], own[i]);
      for (int64_t key = 0; key < sizes[3]; ++key)
        bits[dot(Ints{group[0], group[1], key / 32, query}, bit_strides)] |= int64_t{row[key] <= level} << key % 32;
    }
    if (fields[kIrregular] != 0) std::fill_n(fields.begin(), kIrregular, 0);
    spans.insert(spans.end(), fields.begin(), fields.end());
  });
  store(e.out[0], spans);
  store(e.out[1], bits);
}

FlexAttention::Inputs FlexAttention::inputs() const {
  Inputs at;
  size_t next = 3;
  if (core.key_lengths) at.lengths = next++;
  if (has_block_mask) at.spans = next++;
  if (has_block_mask) at.bits = next++;
  if (!packed.empty()) at.segments = next++;
  at.first_operand = next;
  return at;
}

Shape FlexAttention::scores(const Shape& q, const Shape& k) const {
  if (packed.empty()) return {q[0], q[1], q[2], k[2]};
  return {packed[0], q[1], packs_queries ? packed[1] : q[2], packed[1]};
}

FlexAttention FlexAttention::of(const Attention& op, std::span<const Type> inputs, std::vector<size_t>& order) {
  FlexAttention flex{op};
  order = {0, 1, 2};
  if (op.key_lengths) order.push_back(inputs.size() - 1);
  if (!op.has_bias(inputs.size())) return flex;
  order.push_back(3);
  flex.bias.finish(flex.bias.cast(flex.bias.load(0, inputs[3].dtype), DType::f32));
  return flex;
}

void FlexAttention::fields(FieldVisitor& f) {
  core.fields(f);
  f("bias", bias);
  f.optional("has_block_mask", has_block_mask);
  f("shown_bias", shown_bias);
  f.optional("key_columns", key_columns);
  f.optional("packed", packed);
  f.optional("packs_queries", packs_queries);
}

Types FlexAttention::infer(TypeContext& c) const {
  const Inputs at = inputs();
  c.require_inputs(at.first_operand, SIZE_MAX);
  Types plain(c.inputs().begin(), c.inputs().begin() + 3);
  if (std::ranges::any_of(plain, [](const Type& type) { return type.rank() != 4; }) || key_columns < 0 ||
      (packed.size() != 2 && (!packed.empty() || packs_queries))) {
    fail("the attention is malformed");
  }
  const Shape all = scores(plain[0].shape, plain[1].shape);
  for (size_t i = packs_queries ? 0 : 1; i < 3 && !packed.empty(); ++i) {
    c.require_fits({plain[i].shape[0], plain[i].shape[2]}, {1, all[0] * all[3]}, "the packed tokens");
    plain[i].shape[0] = all[0];
    plain[i].shape[2] = all[3];
  }
  plain.push_back({DType::f32, all});
  if (core.key_lengths) plain.push_back(c.input(at.lengths));
  TypeContext inner(plain);
  Type result = core.infer(inner)[0];
  c.guards().insert(c.guards().end(), inner.guards().begin(), inner.guards().end());

  const std::span<const Type> operands = c.inputs().subspan(at.first_operand);
  check_expression(bias, operands);
  check_expression(shown_bias, operands);
  for (const Type& operand : operands) {
    const bool is_split = key_columns > 0 && operand.rank() == 5 && (operand.shape[3] == 1 || operand.shape[4] == 1);
    const Shape whole = is_split ? Shape{all[0], all[1], all[2], floor_div(all[3], key_columns), key_columns} : all;
    c.require_fits(operand.shape, whole, "an operand of the bias");
  }
  result.shape[0] = c.input(0).shape[0];
  result.shape[2] = c.input(0).shape[2];
  return {result};
}

void FlexAttention::reference(const Evaluation& e) const {
  const Inputs at = inputs();
  const Ints all = eval(scores(shape_of(e.in[0].shape()), shape_of(e.in[1].shape())), e.symbols);
  const std::span<const Tensor> operands = e.in.subspan(at.first_operand);
  std::vector<double> biases = bias_values(bias, operands, all, key_columns);
  if (has_block_mask) {
    apply_block_mask(biases, bias_values(shown_bias, operands, all, key_columns), e.in[at.spans], e.in[at.bits], all,
                     core.causal || core.window > 0 || core.key_lengths);
  }
  std::vector<Tensor> plain(e.in.begin(), e.in.begin() + 3);
  const Ints rows = packed.empty() ? Ints{} : packed_rows(e.in[at.segments], all[3]);
  if (!packed.empty()) {
    for (size_t i = packs_queries ? 0 : 1; i < 3; ++i) plain[i] = unpacked(plain[i], all, rows);
    size_t next = 0;
    for_each_index(all, [&](const Ints& i) {
      if (rows[i[0] * all[3] + i[3]] < 0) biases[next] = -INFINITY;
      ++next;
    });
  }
  plain.push_back(tensor_of_doubles(DType::f32, all, biases));
  if (core.key_lengths) plain.push_back(e.in[at.lengths]);
  Attention op = core;
  if (has_block_mask && !op.has_mask_level()) op.mask_level = -INFINITY;
  if (!packs_queries) return op.reference({plain, e.out, e.symbols});

  const Tensor padded(DType::f64, {all[0], all[1], all[2], e.out[0].shape()[3]});
  op.reference({plain, {&padded, 1}, e.symbols});
  std::vector<double> result(e.out[0].size());
  for_each_kept(padded.shape(), rows, [&](int64_t from, int64_t to) { result[to] = padded.as<double>()[from]; });
  store(e.out[0], result);
}

const Attention* attention_of(const Op& op) {
  const auto* flex = op.as<FlexAttention>();
  return flex != nullptr ? &flex->core : op.as<Attention>();
}

CAMSHAFT_DEFINE_OP(BlockMask);
CAMSHAFT_DEFINE_OP(FlexAttention);

}  // namespace camshaft::core::ops
