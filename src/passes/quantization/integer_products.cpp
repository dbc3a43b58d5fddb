// A GEMM of dequantised operands is the GEMM of their quantised values, less the zero point times the weights' sums,
// times the two scales.
#include <algorithm>
#include <cmath>

#include "ops/conv.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/passes.h"
#include "passes/quantization/scheme.h"

namespace camshaft::core::passes {
namespace {

constexpr int kMostViews = 6;
/// Longer sums of 8-bit products could overflow int32.
constexpr int64_t kLongestSum = 1 << 16;

/// (quantized - zero) * scale, in the new graph. The last two may be missing, and otherwise broadcast to the first.
struct Dequantized {
  Value quantized, zero, scale;
};

bool is_byte_cast(const Term& term) {
  return term.is(Opcode::cast) && size_of(term[0].type()) == 1 && term[0].type() != DType::boolean;
}

/// Whether a term is a whole number that a byte holds, as a zero point is.
bool is_zero_point(const Term& term, const GraphBuilder& b, Value emitted) {
  if (is_byte_cast(term) && is_integer(term[0].type())) return true;
  const std::optional<Tensor> known = b.evaluate(emitted);
  if (!known) return false;
  const std::vector<double> values = to_doubles(*known);
  return std::all_of(values.begin(), values.end(),
                     [](double x) { return x >= -128 && x <= 255 && x == static_cast<int>(x); });
}

/// After a ReLU, quantisers write int8 with the zero point -128, which is uint8 with none and needs no padding copy.
/// Nothing if other maths reads the int8 form, as both would then be stored.
Value as_unsigned(Rewriter& r, const Term& quantized, Value dequantized) {
  if (quantized.type() != DType::i8 || !quantized.is(Opcode::cast) || !quantized[0].is(Opcode::add) ||
      !quantized[0][1].is(-128.0) || !quantized[0][0].is(Opcode::round) || !quantized.value() ||
      r.uses.sole_reader(quantized.value()) == nullptr) {
    return {};
  }
  const auto& readers = r.uses.readers(dequantized);
  const bool shared =
      std::any_of(readers.begin(), readers.end(), [](const Node* node) { return node->op.is<ops::Map>(); });
  return shared || r.uses.is_output(dequantized) ? Value{} : ops::cast(r.builder, quantized[0][0].emit(r), DType::u8);
}

std::optional<Dequantized> parse_maths(Rewriter& r, Value value) {
  Term term(r.source, value);
  if (term.is(Opcode::cast) && is_narrow_float(term.type()) && term[0].type() == DType::f32) term = term[0];
  if (term.type() != DType::f32 && term.type() != DType::i32) return std::nullopt;
  std::optional<Term> scale, zero;
  if (term.is(Opcode::mul) && is_float(term.type())) {
    scale = term[1];
    term = term[0];
  }
  if (term.is(Opcode::sub)) {
    zero = term[1];
    term = term[0];
  }
  if (!is_byte_cast(term) || (is_float(term[0].type()) && !is_float(term.type()))) return std::nullopt;
  if (const Value quantized = zero && zero->is(-128.0) ? as_unsigned(r, term[0], value) : Value{}) {
    return Dequantized{quantized, {}, scale ? scale->emit(r) : Value{}};
  }
  Dequantized result{term[0].emit(r), zero && !zero->is(0.0) ? zero->emit(r) : Value{},
                     scale ? scale->emit(r) : Value{}};
  if (result.zero && (is_float(term[0].type()) || !is_zero_point(*zero, r.builder, result.zero))) return std::nullopt;
  return result;
}

std::optional<Dequantized> parse(Rewriter& r, Value value, int views = kMostViews) {
  GraphBuilder& b = r.builder;
  const Node* node = r.source.producer(value);
  if (node == nullptr || !is_rearrangement(node->op)) {
    const std::optional<Dequantized> x = parse_maths(r, value);
    return x && b.shape(x->quantized) == r.source.type(value).shape ? x : std::nullopt;
  }
  std::optional<Dequantized> x = views > 0 ? parse(r, node->inputs[0], views - 1) : std::nullopt;
  if (!x) return std::nullopt;
  for (Value* part : {&x->quantized, &x->zero, &x->scale}) {
    if (!*part) continue;
    const std::optional<Value> moved =
        node->op.is<ops::Transpose>()
            ? viewed(b, node->op, *part)
            : reshaped_operand(b, *part, r.source.type(node->inputs[0]).shape, r.source.type(value).shape);
    if (!moved) return std::nullopt;
    *part = *moved;
  }
  return x;
}

/// Whether a scale or zero point varies along no axis but `axis`.
bool is_along(const GraphBuilder& b, Value parameter, std::optional<size_t> axis = {}) {
  return !parameter || element_count(b.shape(parameter)) == (axis ? b.shape(parameter)[*axis] : 1);
}

struct Centred {
  Tensor quantized;  ///< The weights less their zero points, plus their channel's shift, as int8.
  Ints sums;         ///< Of the weights less their zero points, by output channel.
  Ints shifts;       ///< Empty unless they were asked for.
};

/// Nothing where they do not fit int8. With `shifted` they always do, as they keep their own range.
std::optional<Centred> centre(const GraphBuilder& b, const Dequantized& weights, size_t axis, bool shifted) {
  const std::optional<Tensor> zero = weights.zero ? b.evaluate(weights.zero) : Tensor(DType::i32, {});
  if (!zero) return std::nullopt;
  const Tensor source = weight_of(b.graph(), weights.quantized);
  const Ints zeros = to_ints(convert(*zero, DType::i32));
  const int64_t channels = source.shape()[axis], run = dense_strides(source.shape())[axis];
  if (source.size() / channels > (shifted ? kLongestSum / 4 : kLongestSum)) return std::nullopt;
  Centred result{Tensor(DType::i8, source.shape()), Ints(channels), Ints(shifted ? channels : 0)};
  const uint8_t* in = source.as<const uint8_t>().data();
  int8_t* out = result.quantized.as<int8_t>().data();
  const int sign_bit = source.dtype() == DType::i8 ? 128 : 0;
  for (int64_t at = 0, channel = 0; at < source.size(); channel = channel + 1 < channels ? channel + 1 : 0) {
    const int64_t offset = sign_bit + zeros[zeros.size() > 1 ? channel : 0];
    const int64_t shift = shifted ? offset - 128 : 0;
    if (shifted) result.shifts[channel] = shift;
    for (const int64_t end = at + run; at < end; ++at) {
      const int64_t centred_weight = (in[at] ^ sign_bit) - offset;
      if (centred_weight + shift < -128 || centred_weight + shift > 127) return std::nullopt;
      out[at] = static_cast<int8_t>(centred_weight + shift);
      result.sums[channel] += centred_weight;
    }
  }
  return result;
}

/// Whether the quantised type can hold the zero point, so that the input can be padded with it.
bool can_pad(const GraphBuilder& b, const Dequantized& x, const ops::Window& window) {
  const std::optional<Tensor> known = b.evaluate(x.zero);
  const auto is_natural = [](const Dim& amount) { return amount.lower() >= 0; };
  return known && to_doubles(convert(*known, b.dtype(x.quantized))) == to_doubles(*known) &&
         std::all_of(window.before.begin(), window.before.end(), is_natural) &&
         std::all_of(window.after.begin(), window.after.end(), is_natural);
}

/// A convolution pads with 0, but the quantised value of zero is the zero point. So this pads its input beforehand.
bool pad_with_zero_point(GraphBuilder& b, Op& op, Dequantized& x) {
  if (!is_padded(op)) return true;
  const auto* conv = op.as<ops::Conv>();
  ops::Conv bare = *conv;
  bare.window.before = Shape(bare.window.rank(), 0);
  bare.window.after = bare.window.before;
  if (!can_pad(b, x, conv->window)) return false;
  ops::Pad pad{conv->window.before, conv->window.after};
  for (Shape* amounts : {&pad.before, &pad.after}) {
    amounts->insert(amounts->begin(), 0);
    amounts->push_back(0);
  }
  x.quantized = b.add1(pad, {x.quantized, reshaped(b, ops::cast(b, x.zero, b.dtype(x.quantized)), {})});
  op = bare;
  return true;
}

bool is_all_zero(const GraphBuilder& b, Value value) {
  const std::optional<Tensor> known = b.evaluate(value);
  return known && to_doubles(*known) == std::vector<double>(known->size());
}

/// What the weights' shifts have added to a product. A filter of ones sums the inputs that each result reads.
Value shifted_part(GraphBuilder& b, const Op& op, Value x, const Centred& weights, size_t axis) {
  Ints shape = weights.quantized.shape();
  shape[axis] = 1;
  const Value input_sums = b.add1(op, {x, b.constant(tensor_of_ints(DType::i8, shape, Ints(product(shape), 1)))});
  const Value shifts = b.constant(tensor_of_ints(DType::i32, {std::ssize(weights.shifts)}, weights.shifts));
  return ops::apply(b, Opcode::mul, {input_sums, shifts});
}

Value integer_sums(GraphBuilder& b, Op op, Dequantized x, const Dequantized& weights, size_t axis) {
  std::optional<Centred> centred = centre(b, weights, axis, false);
  // With groups, the filters of ones could cost as much as the convolution.
  const bool is_grouped = op.is<ops::Conv>() && op.as<ops::Conv>()->groups > 1;
  if (!centred && !is_grouped) centred = centre(b, weights, axis, true);
  if (x.zero && is_all_zero(b, x.zero)) x.zero = {};
  // A depthwise layer gains nothing from integers that would pay for a padded copy.
  if (x.zero && is_grouped && b.shape(weights.quantized).back() == 1 && is_padded(op)) return {};
  if (!centred || (x.zero && !pad_with_zero_point(b, op, x))) return {};
  Value sums = b.add1(op, {x.quantized, b.constant(centred->quantized)});
  if (!centred->shifts.empty())
    sums = ops::apply(b, Opcode::sub, {sums, shifted_part(b, op, x.quantized, *centred, axis)});
  if (!x.zero) return sums;
  const Value totals = b.constant(tensor_of_ints(DType::i32, {std::ssize(centred->sums)}, centred->sums));
  return ops::apply(b, Opcode::sub, {sums, ops::apply(b, Opcode::mul, {totals, ops::cast(b, x.zero, DType::i32)})});
}

/// The builder has already dequantised a small filter. This finds its steps again, if each output channel's are
/// symmetric and fill int8, as quantisers make them.
std::optional<Dequantized> recover_steps(Rewriter& r, const Node& node) {
  constexpr int64_t kMostFolded = 1024, kFewestChannels = 8;
  const auto* conv = node.op.as<ops::Conv>();
  const Type& type = r.source.type(node.inputs[1]);
  if (conv == nullptr || conv->groups != 1 || type.dtype != DType::f32 || !is_weight(r.source, node.inputs[1]) ||
      is_empty(type.shape) || element_count(type.shape).value() > kMostFolded ||
      type.shape.back().value() < kFewestChannels)
    return std::nullopt;
  Ints shape = eval(type.shape);
  std::vector<double> values = to_doubles(weight_of(r.source, node.inputs[1])), scales;
  const int64_t depth = std::ssize(values) / shape[0];
  for (int64_t first = 0; first < std::ssize(values); first += depth) {
    const std::span<double> filter(&values[first], depth);
    const double scale = std::abs(std::ranges::max(filter, {}, [](double x) { return std::abs(x); })) / 127;
    for (double& value : filter) {
      const double steps = scale != 0 ? value / scale : 0;
      value = std::round(steps);
      if (!(std::abs(value - steps) <= 3e-7 * std::abs(value))) return std::nullopt;
    }
    scales.push_back(scale);
  }
  const Value steps = r.builder.constant(tensor_of_doubles(DType::i8, shape, values));
  std::fill(shape.begin() + 1, shape.end(), 1);
  return Dequantized{steps, {}, r.builder.constant(tensor_of_doubles(DType::f32, shape, scales))};
}

Value quantized_gemm(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  std::optional<Dequantized> weights = parse(r, node.inputs[1]);
  if (!weights) weights = recover_steps(r, node);
  const std::optional<Dequantized> x = weights ? parse(r, node.inputs[0]) : std::nullopt;
  if (!x || !is_weight(b.graph(), weights->quantized) || is_empty(b.shape(weights->quantized))) return {};
  const Shape shape = b.shape(weights->quantized);
  const size_t axis = node.op.is<ops::Conv>() ? 0 : shape.size() - 1;
  const bool floats = is_float(b.dtype(x->quantized));
  if (!is_along(b, x->zero) || !is_along(b, x->scale) || !is_along(b, weights->zero, axis) ||
      !is_along(b, weights->scale, axis) || floats != is_float(b.dtype(weights->quantized)) ||
      (axis > 0 && element_count(shape) != shape[axis - 1] * shape[axis])) {
    return {};
  }
  Value result =
      floats ? b.add1(node.op, {x->quantized, weights->quantized}) : integer_sums(b, node.op, *x, *weights, axis);
  if (!result) return {};
  Value scale = weights->scale ? reshaped(b, weights->scale, {b.shape(weights->scale)[axis]}) : x->scale;
  if (weights->scale && x->scale) scale = ops::apply(b, Opcode::mul, {scale, x->scale});
  if (scale) result = ops::apply(b, Opcode::mul, {ops::cast(b, result, DType::f32), scale});
  return ops::cast(b, result, r.source.type(node.outputs[0]).dtype);
}

/// With a positive scale, a max pool can work on the quantised values.
Value quantized_pool(Rewriter& r, const Node& node) {
  GraphBuilder& b = r.builder;
  const ops::Pool& pool = *node.op.as<ops::Pool>();
  const std::optional<Dequantized> x = pool.kind == ops::Pool::Kind::max ? parse(r, node.inputs[0]) : std::nullopt;
  if (!x || !x->scale || is_float(b.dtype(x->quantized)) || !is_along(b, x->zero) || !is_along(b, x->scale)) return {};
  const std::optional<Tensor> scale = b.evaluate(x->scale);
  if (!scale || !(to_doubles(*scale)[0] > 0) || !every_window_meets_input(pool, b.shape(x->quantized))) return {};
  Value result = ops::cast(b, b.add1(pool, {x->quantized}), DType::f32);
  if (x->zero) result = ops::apply(b, Opcode::sub, {result, x->zero});
  return ops::cast(b, ops::apply(b, Opcode::mul, {result, x->scale}), r.source.type(node.outputs[0]).dtype);
}

Values convert_node(Rewriter& r, const Node& node) {
  Value result;
  if (node.op.is<ops::MatMul>() || node.op.is<ops::Conv>()) result = quantized_gemm(r, node);
  if (node.op.is<ops::Pool>()) result = quantized_pool(r, node);
  return result ? Values{result} : Values{};
}

}  // namespace

Graph integer_products(const Graph& graph) { return rewrite(graph, convert_node); }

}  // namespace camshaft::core::passes
