#include "ops/matmul.h"

#include <algorithm>

#include "base/error.h"
#include "ops/loops.h"
#include "ops/make.h"
#include "ops/reduce.h"

namespace camshaft::core::ops {

DType product_type(DType a, DType b) {
  if (size_of(a) == 1 && size_of(b) == 1 && is_integer(a) && is_integer(b)) return DType::i32;
  if (size_of(a) == 1 && size_of(b) == 1 && is_float(a) && is_float(b)) return DType::f32;
  if (a != b || a == DType::boolean)
    fail("cannot multiply {} by {}; cast them to one numeric type", name_of(a), name_of(b));
  return a;
}

Types MatMul::infer(TypeContext& c) const {
  c.require_inputs(2);
  const Shape& a = c.input(0).shape;
  const Shape& b = c.input(1).shape;
  const size_t rank = a.size();
  if (rank < 2 || b.size() != rank) fail("{} and {} must have one rank, of at least 2", to_string(a), to_string(b));
  if (a[rank - 1] != b[rank - 2]) {
    c.require(is_equal(a[rank - 1], b[rank - 2]),
              fmt::format("inner sizes differ, {} by {}: {{}} is not {{}}", to_string(a), to_string(b)),
              {a[rank - 1], b[rank - 2]});
  }
  Shape shape(rank - 2);
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = a[i] == 1 ? b[i] : a[i];
  c.require_fits({b.begin(), b.end() - 2}, shape, "the second operand's batch");
  shape.insert(shape.end(), {a[rank - 2], b[rank - 1]});
  return {{product_type(c.input(0).dtype, c.input(1).dtype), shape}};
}

void MatMul::reference(const Evaluation& e) const {
  const Ints& shape = e.out[0].shape();
  const int64_t columns = shape.back();
  const int64_t depth = e.in[0].shape().back();
  const Ints a_strides = broadcast_strides(e.in[0].shape());
  Ints b_strides = broadcast_strides(e.in[1].shape());
  b_strides[shape.size() - 2] = 0;
  with_carrier(e.in[0].dtype(), [&]<class T>(T) {
    const std::vector<T> a = read<T>(e.in[0]);
    const std::vector<T> b = read<T>(e.in[1]);
    std::vector<T> out(e.out[0].size());
    T* row = out.data();
    for_each_index({shape.begin(), shape.end() - 1}, [&](const Ints& index) {
      const T* x = a.data() + dot(index, a_strides);
      const T* y = b.data() + dot(index, b_strides);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t n = 0; n < columns; ++n) row[n] += x[k] * y[k * columns + n];
      }
      row += columns;
    });
    write(e.out[0], out);
  });
}

void Attention::fields(FieldVisitor& f) {
  f("scale", scale);
  f("causal", causal);
  // One field holds both flags, so that an op without the second keeps its digest.
  const int zeroed_before = zero_nan_rows ? 2 : static_cast<int>(zero_masked_rows);
  int zeroed = zeroed_before;
  f("zero_masked_rows", zeroed, 2);
  if (zeroed != zeroed_before) {
    zero_masked_rows = zeroed > 0;
    zero_nan_rows = zeroed == 2;
  }
  f("mask_level", mask_level);
  f.optional("key_lengths", key_lengths);
  f.optional("window", window);
  f.optional("softcap", softcap);
}

Types Attention::infer(TypeContext& c) const {
  const size_t extra = key_lengths ? 1 : 0;
  c.require_inputs((has_mask_level() ? 4 : 3) + extra, 4 + extra);
  if (window < 0 || window > kUnbounded) fail("the attention window is {}, which is out of range", window);
  if (softcap < 0 || !std::isfinite(softcap)) fail("the softcap is {}, but must be finite and not negative", softcap);
  if (zero_nan_rows && !zero_masked_rows) fail("zero_nan_rows needs zero_masked_rows");
  const DType dtype = c.input(0).dtype;
  for (size_t i = 0; i + extra < c.inputs().size(); ++i) {
    const Type& input = c.input(i);
    if (input.rank() != 4 || !is_float(input.dtype) || (i < 3 && input.dtype != dtype)) {
      fail("attention needs rank-4 inputs of one floating-point type, but has {} and {}", c.input(0).str(),
           input.str());
    }
  }
  const Shape& q = c.input(0).shape;
  const Shape& k = c.input(1).shape;
  const Shape& v = c.input(2).shape;
  const auto same = [&](const Dim& a, const Dim& b, const char* what) {
    c.require(is_equal(a, b), fmt::format("the {} differ: {{}} and {{}}", what), {a, b});
  };
  same(q[0], k[0], "batch sizes of the queries and keys");
  same(k[0], v[0], "batch sizes of the keys and values");
  same(k[1], v[1], "heads of the keys and values");
  same(k[2], v[2], "lengths of the keys and values");
  same(q[3], k[3], "head sizes of the queries and keys");
  if (q[1] != k[1]) {
    c.require(min(is_at_most(1, k[1]), is_equal(floor_mod(q[1], k[1]), 0)), "{} key heads do not divide {} query heads",
              {k[1], q[1]});
  }
  if (has_bias(c.inputs().size())) c.require_fits(c.input(3).shape, {q[0], q[1], q[2], k[2]}, "the attention bias");
  if (key_lengths) {
    const Type& lengths = c.inputs().back();
    if (lengths.dtype != DType::i32) fail("the key lengths must be int32, but are {}", lengths.str());
    c.require_fits(lengths.shape, {q[0], 1, 1, 1}, "the key lengths");
  }
  return {{size_of(dtype) == 1 ? DType::f16 : dtype, {q[0], q[1], q[2], v[3]}}};
}

void Attention::reference(const Evaluation& e) const {
  const std::vector<double> q = to_doubles(e.in[0]);
  const std::vector<double> k = to_doubles(e.in[1]);
  const std::vector<double> v = to_doubles(e.in[2]);
  const std::vector<double> bias = has_bias(e.in.size()) ? to_doubles(e.in[3]) : std::vector<double>{0};
  const Ints bias_strides = has_bias(e.in.size()) ? broadcast_strides(e.in[3].shape()) : Ints(4);
  const Ints& shape = e.out[0].shape();
  const int64_t groups = e.in[1].shape()[1];
  const int64_t capacity = e.in[1].shape()[2];
  const Ints lengths = key_lengths ? to_ints(e.in.back()) : Ints{capacity};
  const int64_t depth = e.in[1].shape()[3];
  const int64_t width = shape[3];
  // Scores are held as the decomposition holds them, so a huge finite mask swallows them here too.
  const DType score_type = widened(e.in[0].dtype());
  std::vector<double> out(e.out[0].size());
  std::vector<double> scores;
  int64_t row = -1;
  for_each_index({shape[0], shape[1], shape[2]}, [&](const Ints& index) {
    ++row;
    const int64_t first_key = (index[0] * groups + index[1] / (shape[1] / groups)) * capacity;
    const int64_t keys = std::clamp<int64_t>(lengths[lengths.size() == 1 ? 0 : index[0]], 0, capacity);
    const int64_t position = index[2] + (causal ? keys : capacity) - shape[2];
    scores.resize(keys);
    double peak = -INFINITY;
    for (int64_t j = 0; j < keys; ++j) {
      double product = 0;
      for (int64_t d = 0; d < depth; ++d) product += q[row * depth + d] * k[(first_key + j) * depth + d];
      const double added = bias[dot(index, bias_strides) + j * bias_strides[3]];
      const double scaled = softcap > 0 ? softcap * std::tanh(product * scale / softcap) : product * scale;
      const double score = added <= mask_level ? added : round_to(score_type, scaled + added);
      const bool is_hidden = (causal && j > position) || (window > 0 && std::abs(j - position) >= window);
      scores[j] = is_hidden ? -INFINITY : score;
      peak = Order{}.extreme(peak, scores[j], true);
    }
    double sum = 0;
    for (double& score : scores) {
      score = std::exp(score - peak);
      sum += score;
    }
    const bool is_zeroed = (zero_masked_rows && peak == -INFINITY) || (zero_nan_rows && std::isnan(sum));
    if (keys == 0 && capacity > 0 && !zero_masked_rows) std::fill_n(out.begin() + row * width, width, NAN);
    for (int64_t j = 0; j < keys; ++j) {
      const double weight = is_zeroed ? 0 : scores[j] / sum;
      for (int64_t d = 0; d < width; ++d) out[row * width + d] += weight * v[(first_key + j) * width + d];
    }
  });
  store(e.out[0], out);
}

Values Attention::decompose(GraphBuilder& b, const Values& in) const {
  if (size_of(b.dtype(in[0])) == 1) {
    Values halves = in;
    for (size_t i = 0; i < 3; ++i) halves[i] = cast(b, in[i], DType::f16);
    return b.add(*this, halves);
  }
  const Shape q = b.shape(in[0]);
  const Dim groups = b.shape(in[1])[1];
  const Dim keys = b.shape(in[1])[2];
  const DType dtype = b.dtype(in[0]);
  const DType wide = widened(dtype);
  // The heads of a group share its keys, so they are further rows of one product.
  const Dim rows = q[1] == groups ? q[2] : floor_div(q[1], groups) * q[2];
  const Value queries = reshape(b, cast(b, in[0], wide), {q[0], groups, rows, q[3]});
  Value scores = b.add1(MatMul{}, {queries, transpose(b, cast(b, in[1], wide), {0, 1, 3, 2})});
  scores = apply(b, Opcode::mul, reshape(b, scores, {q[0], q[1], q[2], keys}), scale);
  if (softcap > 0)
    scores = apply(b, Opcode::mul, apply(b, Opcode::tanh, {apply(b, Opcode::div, scores, softcap)}), softcap);
  if (has_bias(in.size())) {
    const Value bias = cast(b, in[3], wide);
    scores = apply(b, Opcode::add, {scores, bias});
    if (has_mask_level())
      scores = apply(b, Opcode::select, {apply(b, Opcode::less_equal, bias, mask_level), bias, scores});
  }
  const Value lowest = scalar(b, wide, -INFINITY);
  const auto show = [&](Value visible) { scores = apply(b, Opcode::select, {visible, scores, lowest}); };
  Value values = in[2];
  Value first_position = from_dims(b, {keys - q[2]}, true);
  if (key_lengths) {
    const Value lengths = apply(b, Opcode::min, {cast(b, in.back(), DType::i64), from_dims(b, {keys}, true)});
    show(apply(b, Opcode::less, {iota(b, keys), lengths}));
    const Value is_held = apply(b, Opcode::less, {reshape(b, iota(b, keys), {keys, 1}), lengths});
    values = apply(b, Opcode::select, {is_held, values, scalar(b, dtype, 0)});
    if (causal) first_position = apply(b, Opcode::sub, {lengths, from_dims(b, {q[2]}, true)});
  }
  if (causal || window > 0) {
    const Value position = apply(b, Opcode::add, {reshape(b, iota(b, q[2]), {q[2], 1}), first_position});
    if (causal) show(apply(b, Opcode::less_equal, {iota(b, keys), position}));
    if (window > 0) {
      const Value distance = apply(b, Opcode::abs, {apply(b, Opcode::sub, {iota(b, keys), position})});
      show(apply(b, Opcode::less, distance, static_cast<double>(window)));
    }
  }
  Value weights = b.add1(Softmax{{3}}, {scores});
  if (zero_nan_rows) {
    weights = apply(b, Opcode::select, {apply(b, Opcode::is_nan, {weights}), scalar(b, wide, 0), weights});
  } else if (zero_masked_rows) {
    const Value masked = apply(b, Opcode::equal, {b.add1(Reduce{Reduce::Kind::max, {3}}, {scores}), lowest});
    weights = apply(b, Opcode::select, {masked, scalar(b, wide, 0), weights});
  }
  const Value out = b.add1(MatMul{}, {reshape(b, cast(b, weights, dtype), {q[0], groups, rows, keys}), values});
  return {reshape(b, cast(b, out, dtype), {q[0], q[1], q[2], b.shape(in[2])[3]})};
}

CAMSHAFT_DEFINE_OP(MatMul);
CAMSHAFT_DEFINE_OP(Attention);

}  // namespace camshaft::core::ops
