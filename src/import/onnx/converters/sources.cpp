// Operators that make tensors: constants, ranges, masks and random numbers.
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "import/onnx/converters/tables.h"
#include "import/onnx/tensors.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

DType dtype_or(Call& c, DType fallback) { return c.has_attribute("dtype") ? plain_type(c.integer("dtype")) : fallback; }

Results literal(Call& c) {
  if (c.has_attribute("value_string") || c.has_attribute("value_strings")) fail("strings are not supported");
  if (c.has_attribute("value_float")) return full(c.b, DType::f32, {}, c.real("value_float"));
  if (c.has_attribute("value_int")) return constant(c.b, tensor_of_ints(DType::i64, {}, Ints{c.integer("value_int")}));
  if (c.has_attribute("value_floats")) {
    const std::vector<double> values = c.reals("value_floats");
    return constant(c.b, tensor_of_doubles(DType::f32, {std::ssize(values)}, values));
  }
  if (c.has_attribute("value_ints")) {
    const Ints values = c.integers("value_ints");
    return constant(c.b, tensor_of_ints(DType::i64, {std::ssize(values)}, values));
  }
  return Items{c.tensor(c.has_attribute("sparse_value") ? "sparse_value" : "value")};
}

Results constant_of_shape(Call& c) {
  const Item fill = c.has_attribute("value") ? c.tensor("value") : Item(full(c.b, DType::f32, {}, 0));
  require_equal(c.b, fill.arrays[0].count(), 1, "the number of elements of the value");
  return Items{{fill.arrays[0].reshape({}).broadcast_to(c.dims(c[0], 0)), fill.packed_bits}};
}

Results range(Call& c) {
  const DType dtype = c[0].dtype();
  c.ignore("stash_type");
  // Positions are counted in 64 bits, which no later choice of precision narrows.
  const DType wide = is_float(dtype) ? DType::f64 : DType::i64;
  const Array start = c.scalar(0).cast(wide), limit = c.scalar(1).cast(wide), step = c.scalar(2).cast(wide);
  Dim length;
  if (is_float(dtype)) {
    length = c.dims(maximum(ceil((limit - start) / step), 0).cast(DType::i64), 0)[0];
    c.b.require(is_at_most(length, kUnbounded), "the range is too long: its step may be 0");
  } else {
    const Dim delta = c.dims(step)[0];
    c.b.require(1 - is_equal(delta, 0), "the step must not be 0");
    length = max(-floor_div(c.dims(start)[0] - c.dims(limit)[0], delta), 0);
  }
  Array result = iota(c.b, length).cast(wide);
  if (c.b.dims(step.value()) != Shape{1}) result = result * step;
  if (c.b.dims(start.value()) != Shape{0}) result = result + start;
  return result.cast(dtype);
}

/// For each element of a matrix, how far it lies above the main diagonal.
Array diagonal_numbers(const Array& x) {
  return iota(x.builder(), x.size(-1)) - iota(x.builder(), x.size(-2)).unsqueeze({1});
}

Results eye_like(Call& c) {
  return equal(diagonal_numbers(c[0].require_rank("the input", 2)), c.integer("k", 0)).cast(dtype_or(c, c[0].dtype()));
}

Results trilu(Call& c) {
  const Array diagonal = diagonal_numbers(c[0]), k = c.has(1) ? c.scalar(1).cast(DType::i64) : size_array(c.b, 0);
  return where(c.flag("upper", true) ? diagonal >= k : diagonal <= k, c[0], 0);
}

Results one_hot(Call& c) {
  const Dim depth = c.dims(c.scalar(1).cast(DType::i64), 0)[0];
  const int64_t axis = c.integer("axis", -1);
  const Array index = c[0].cast(DType::i64).unsqueeze({axis}), values = c[2].require_rank("values", 1);
  require_equal(c.b, values.size(0), 2, "the number of values");
  const Array hot = equal(where(index < 0, index + depth, index), iota(c.b, depth).along(axis, index.rank()));
  return where(hot, values.at(0, 1), values.at(0, 0));
}

/// What NumPy, and so ONNX's reference implementation, draws for a seed.
Tensor mersenne_uniform(uint32_t seed, const Ints& shape) {
  std::mt19937 generator(seed);
  const Tensor numbers(DType::f64, shape);
  for (double& number : numbers.as<double>()) {
    const uint64_t high = generator() >> 5, low = generator() >> 6;
    number = static_cast<double>(high << 26 | low) * 0x1p-53;
  }
  return numbers;
}

/// Numbers between 0 and 1, in FP64 if they are for `use` of that type and otherwise in FP32. A node with a seed gives
/// the same ones on every run: a few are kept as a constant, and the rest come from the SplitMix64 generator.
Array uniform(Call& c, const Shape& shape, DType use) {
  const DType dtype = use == DType::f64 ? use : DType::f32;
  constexpr int64_t kMostKept = 1 << 16;
  if (c.has_attribute("seed") && is_static(shape) && product(eval(shape)) <= kMostKept) {
    const auto seed = static_cast<uint32_t>(truncate_to(DType::i64, c.real("seed")));
    return constant(c.b, convert(mersenne_uniform(seed, eval(shape)), dtype));
  }
  const auto word = [&](uint64_t bits) {
    return constant(c.b, tensor_of_ints(DType::u64, {}, Ints{static_cast<int64_t>(bits)}));
  };
  const auto shifted = [](const Array& x, int bits) { return compute(Opcode::shift_right, {x, bits}); };
  const Array seed =
      c.has_attribute("seed") ? word(std::bit_cast<uint64_t>(c.real("seed"))) : add(c.b, ops::RandomSeed{}, {})[0];
  Array z = (iota(c.b, element_count(shape)) + 1).cast(DType::u64) * word(0x9e3779b97f4a7c15) + seed;
  z = (z ^ shifted(z, 30)) * word(0xbf58476d1ce4e5b9);
  z = (z ^ shifted(z, 27)) * word(0x94d049bb133111eb);
  const int bits = dtype == DType::f64 ? 52 : 23;
  return ((shifted(z ^ shifted(z, 31), 64 - bits).cast(dtype) + 0.5) * std::ldexp(1, -bits)).reshape(shape);
}

/// The type that the `Like` operators take from their input, and the others from attributes.
Type random_type(Call& c) {
  if (c.type.ends_with("Like")) return {dtype_or(c, c[0].dtype()), c[0].shape()};
  return {dtype_or(c, DType::f32), shape_of(c.integers("shape"))};
}

Results random_uniform(Call& c) {
  const Type type = random_type(c);
  const double low = c.real("low", 0), high = c.real("high", 1);
  return (uniform(c, type.shape, type.dtype) * (high - low) + low).cast(type.dtype);
}

/// The Box-Muller transform.
Results random_normal(Call& c) {
  const Type type = random_type(c);
  const Array pairs = uniform(c, joined({2}, type.shape), type.dtype);
  const Array normal = sqrt(-2 * log(pairs.at(0, 0))) * (pairs.at(0, 1) * (2 * std::numbers::pi)).apply(Opcode::cos);
  return (normal * c.real("scale", 1) + c.real("mean", 0)).cast(type.dtype);
}

Results bernoulli(Call& c) {
  return (uniform(c, c[0].shape(), c[0].dtype()) < c[0].wide()).cast(dtype_or(c, c[0].dtype()));
}

/// Adding Gumbel noise to log-probabilities makes the largest a fair sample.
Results multinomial(Call& c) {
  const Array logits = c[0].require_rank("the input", 2).wide().unsqueeze({1});
  const Shape shape = {logits.size(0), c.positive("sample_size", 1), logits.size(2)};
  const Array noise = log(-log(uniform(c, shape, logits.dtype())));
  return (logits - noise).through(ops::ArgReduce{2}).squeeze({2}).cast(dtype_or(c, DType::i32));
}

Results dropout(Call& c) {
  const Array x = c[0];
  const Array ratio = c.has(1) ? c.scalar(1).cast(DType::f64) : full(c.b, DType::f64, {}, c.real("ratio", 0.5));
  const bool training = c.opset < 7 ? !c.flag("is_test") : c.has(2) && c.known_int(2, "training_mode") != 0;
  c.ignore("seed");
  if (!training || to_doubles(c.known(ratio, "the ratio"))[0] == 0) {
    return Arrays{x, full(c.b, c.opset < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};
  }
  const Array kept = (uniform(c, x.shape(), x.dtype()) >= ratio.cast(widened(x.dtype()))).stored();
  return Arrays{where(kept, x * (1 / (1 - ratio)).cast(x.dtype()), 0), c.opset < 10 ? kept.cast(x.dtype()) : kept};
}

constexpr Entry kTable[] = {
    {"Bernoulli", bernoulli},
    {"Constant", literal},
    {"ConstantOfShape", constant_of_shape},
    {"Dropout", dropout},
    {"EyeLike", eye_like},
    {"Multinomial", multinomial},
    {"OneHot", one_hot},
    {"RandomNormal", random_normal},
    {"RandomNormalLike", random_normal},
    {"RandomUniform", random_uniform},
    {"RandomUniformLike", random_uniform},
    {"Range", range},
    {"Trilu", trilu},
};

}  // namespace

Table source_table() { return kTable; }

}  // namespace camshaft::core::onnx
