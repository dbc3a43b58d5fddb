// Arithmetic, logic, activations and casts.
#include <cmath>
#include <limits>
#include <numbers>

#include "import/onnx/converters/powers.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

template <Opcode opcode>
Results unary(Call& c) {
  return c[0].apply(opcode);
}

/// Before opset 7, an attribute says where the second operand's axes begin.
Array second_operand(Call& c) {
  const Array y = c[1];
  if (c.opset >= 7) return y;
  const int64_t missing = c[0].rank() - y.rank(), axis = c.integer("axis", missing);
  if (!c.flag("broadcast") || axis == missing) return y;
  return y.unsqueeze(axis_range(y.rank(), c[0].rank() - c[0].axis(axis)));
}

template <Opcode opcode>
Results binary(Call& c) {
  return compute(opcode, {c[0], second_operand(c)});
}

template <Opcode opcode>
Results swapped(Call& c) {
  return compute(opcode, {second_operand(c), c[0]});
}

Array fold(Call& c, Opcode opcode) {
  Array result = c[0];
  for (const Array& next : c.tensors(1)) result = compute(opcode, {result, next});
  return result;
}

template <Opcode opcode>
Results variadic(Call& c) {
  return fold(c, opcode);
}

Results mean(Call& c) { return fold(c, Opcode::add) / static_cast<double>(c.input_count()); }
Results reciprocal(Call& c) { return 1 / c[0]; }
Results mod(Call& c) { return compute(c.flag("fmod") ? Opcode::rem : Opcode::mod, {c[0], c[1]}); }
Results choose(Call& c) { return where(c[0], c[1], c[2]); }

Results pow(Call& c) {
  const Array base = c[0], exponent = second_operand(c);
  if (base.dtype() == exponent.dtype()) return power(base, exponent);
  const DType common = is_float(base.dtype())       ? widened(base.dtype())
                       : is_float(exponent.dtype()) ? DType::f64
                                                    : DType::i64;
  return power(base.cast(common), exponent.cast(common)).cast(base.dtype());
}

Results bit_shift(Call& c) {
  c.text("direction");
  return compute(c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Opcode::shift_left : Opcode::shift_right,
                 {c[0], c[1]});
}

Results erf(Call& c) {
  return (is_float(c[0].dtype()) ? c[0] : c[0].cast(DType::f64)).apply(Opcode::erf).cast(c[0].dtype());
}

Results is_inf(Call& c) {
  const Array x = c[0];
  Array result = x.apply(Opcode::is_inf);
  if (!c.flag("detect_negative", true)) result = result & (x > 0);
  if (!c.flag("detect_positive", true)) result = result & (x < 0);
  return result;
}

Results clip(Call& c) {
  Array x = c[0];
  if (c.has_attribute("min")) x = maximum(x, c.real("min"));
  if (c.has_elements(1)) x = maximum(x, c.scalar(1));
  if (c.has_attribute("max")) x = minimum(x, c.real("max"));
  if (c.has_elements(2)) x = minimum(x, c.scalar(2));
  return x;
}

Results prelu(Call& c) {
  const Array x = c[0];
  const bool per_channel = c.opset < 7 && c[1].rank() == 1 && x.rank() > 1;
  return where(x < 0, x * (per_channel ? c[1].along(1, x.rank()) : c[1]).fit(x.shape()), x);
}

Results gelu(Call& c) {
  return c[0].apply(c.choice("approximate", {"none", "tanh"}) == "tanh" ? Opcode::gelu_tanh : Opcode::gelu);
}

Results shrink(Call& c) {
  const Array x = is_float(c[0].dtype()) ? c[0] : c[0].cast(DType::f64);
  const double bias = c.real("bias", 0), limit = c.real("lambd", 0.5);
  return where(x < -limit, x + bias, where(x > limit, x - bias, 0)).cast(c[0].dtype());
}

struct Activation {
  std::string_view type;
  Array (*apply)(const Array& x, double alpha, double beta);
  std::optional<double> alpha = {}, beta = {};
  std::string_view beta_name = "beta";
};

// Affine, ParametricSoftplus and ScaledTanh have left the standard, but ONNX Runtime still runs them.
constexpr Activation kActivations[] = {
    {"Affine", [](const Array& x, double a, double b) { return x * a + b; }, 1, 0},
    {"Celu", [](const Array& x, double a, double) { return maximum(x, 0) + minimum(a * (exp(x / a) - 1), 0); }, 1},
    {"Elu", [](const Array& x, double a, double) { return where(x < 0, a * (exp(x) - 1), x); }, 1},
    {"HardSigmoid", [](const Array& x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2F, 0.5},
    {"HardSwish", [](const Array& x, double, double) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }},
    {"LeakyRelu", [](const Array& x, double a, double) { return where(x < 0, x * a, x); }, 0.01F},
    {"Mish", [](const Array& x, double, double) { return x * x.apply(Opcode::softplus).apply(Opcode::tanh); }},
    {"ParametricSoftplus", [](const Array& x, double a, double b) { return a * (x * b).apply(Opcode::softplus); }, 1,
     1},
    {"Relu", [](const Array& x, double, double) { return x.apply(Opcode::relu); }},
    {"ScaledTanh", [](const Array& x, double a, double b) { return a * (x * b).apply(Opcode::tanh); }, 1, 1},
    {"Selu", [](const Array& x, double a, double b) { return b * where(x > 0, x, a * (exp(x) - 1)); }, 1.67326324F,
     1.05070099F, "gamma"},
    {"Sigmoid", [](const Array& x, double, double) { return x.apply(Opcode::sigmoid); }},
    {"Softplus", [](const Array& x, double, double) { return x.apply(Opcode::softplus); }},
    {"Softsign", [](const Array& x, double, double) { return x / (abs(x) + 1); }},
    {"Swish",
     [](const Array& x, double a, double) {
       return a == 1 ? x.apply(Opcode::silu) : x * (x * a).apply(Opcode::sigmoid);
     },
     1},
    {"Tanh", [](const Array& x, double, double) { return x.apply(Opcode::tanh); }},
    {"ThresholdedRelu", [](const Array& x, double a, double) { return where(x > a, x, 0); }, 1},
};

const Activation& activation_named(std::string_view type) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  for (const Activation& known : kActivations) {
    if (std::equal(type.begin(), type.end(), known.type.begin(), known.type.end(), same_letter)) return known;
  }
  fail("there is no activation \"{}\"", type);
}

Results activation(Call& c) {
  const Activation& f = activation_named(c.type);
  return f.apply(c[0], f.alpha ? c.real("alpha", f.alpha) : 0, f.beta ? c.real(f.beta_name, f.beta) : 0);
}

Results swiglu(Call& c) { return activate("Swish", c[0], c.real("alpha", 1)) * c[1]; }

/// It has steps of a half below 2, of one below 4, and then of two.
Array rounded_to_float4(const Array& x) {
  const Array inside = clamp(x, -6, 6);
  const Array step = where(abs(x) < 2, 0.5, where(abs(x) < 4, 1, full(x.builder(), x.dtype(), {}, 2)));
  return ((inside / step).apply(Opcode::round) * step).cast(DType::f8e4m3);
}

Array next_power_of_two(const Array& x) {
  const Array inside = clamp(x, 0x1p-126, 0x1p127);
  const Array near = power_of_two((log(inside) * std::numbers::log2e).apply(Opcode::round));
  return where(x > 0x1p-127, where(near < inside, near * 2, near), maximum(x, 0x1p-127));
}

Results cast_as_asked(Call& c, const ElementType& type) {
  const bool is_power = type.dtype == DType::f32 && type.packed_bits != 0;
  if (c.text("round_mode", "up") != "up" && is_power) fail("a cast to float8e8m0 must round up");
  if (!c.flag("saturate", true) && is_power) fail("a cast to float8e8m0 must saturate");
  return Items{cast_to(c[0], type, c.flag("saturate", true))};
}

Results cast(Call& c) { return cast_as_asked(c, element_type(c.integer("to"))); }
Results cast_like(Call& c) { return cast_as_asked(c, {c[1].dtype(), c.item(1).packed_bits}); }

Results bit_cast(Call& c) {
  if (c.item(0).packed_bits != 0) fail("packed integers cannot be reinterpreted");
  const DType from = c[0].dtype(), to = plain_type(c.integer("to"));
  if (size_of(from) != size_of(to)) fail("{} and {} must have the same width", name_of(from), name_of(to));
  return from == to || (!is_float(from) && !is_float(to)) ? c[0].cast(to) : c[0].through(ops::BitCast{to});
}

constexpr Entry kTable[] = {
    {"Abs", unary<Opcode::abs>},
    {"Acos", unary<Opcode::acos>},
    {"Acosh", unary<Opcode::acosh>},
    {"Add", binary<Opcode::add>},
    {"Affine", activation},
    {"And", binary<Opcode::bit_and>},
    {"Asin", unary<Opcode::asin>},
    {"Asinh", unary<Opcode::asinh>},
    {"Atan", unary<Opcode::atan>},
    {"Atanh", unary<Opcode::atanh>},
    {"BitCast", bit_cast},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary<Opcode::bit_and>},
    {"BitwiseNot", unary<Opcode::bit_not>},
    {"BitwiseOr", binary<Opcode::bit_or>},
    {"BitwiseXor", binary<Opcode::bit_xor>},
    {"Cast", cast},
    {"CastLike", cast_like},
    {"Ceil", unary<Opcode::ceil>},
    {"Celu", activation},
    {"Clip", clip},
    {"Cos", unary<Opcode::cos>},
    {"Cosh", unary<Opcode::cosh>},
    {"Div", binary<Opcode::div>},
    {"Elu", activation},
    {"Equal", binary<Opcode::equal>},
    {"Erf", erf},
    {"Exp", unary<Opcode::exp>},
    {"Floor", unary<Opcode::floor>},
    {"Gelu", gelu},
    {"Greater", swapped<Opcode::less>},
    {"GreaterOrEqual", swapped<Opcode::less_equal>},
    {"HardSigmoid", activation},
    {"HardSwish", activation},
    {"IsInf", is_inf},
    {"IsNaN", unary<Opcode::is_nan>},
    {"LeakyRelu", activation},
    {"Less", binary<Opcode::less>},
    {"LessOrEqual", binary<Opcode::less_equal>},
    {"Log", unary<Opcode::log>},
    {"Max", variadic<Opcode::max>},
    {"Mean", mean},
    {"Min", variadic<Opcode::min>},
    {"Mish", activation},
    {"Mod", mod},
    {"Mul", binary<Opcode::mul>},
    {"Neg", unary<Opcode::neg>},
    {"Not", unary<Opcode::bit_not>},
    {"Or", binary<Opcode::bit_or>},
    {"PRelu", prelu},
    {"ParametricSoftplus", activation},
    {"Pow", pow},
    {"Reciprocal", reciprocal},
    {"Relu", activation},
    {"Round", unary<Opcode::round>},
    {"ScaledTanh", activation},
    {"Selu", activation},
    {"Shrink", shrink},
    {"Sigmoid", activation},
    {"Sign", unary<Opcode::sign>},
    {"Sin", unary<Opcode::sin>},
    {"Sinh", unary<Opcode::sinh>},
    {"Softplus", activation},
    {"Softsign", activation},
    {"Sqrt", unary<Opcode::sqrt>},
    {"Sub", binary<Opcode::sub>},
    {"Sum", variadic<Opcode::add>},
    {"SwiGLU", swiglu},
    {"Swish", activation},
    {"Tan", unary<Opcode::tan>},
    {"Tanh", activation},
    {"ThresholdedRelu", activation},
    {"Where", choose},
    {"Xor", binary<Opcode::bit_xor>},
};

}  // namespace

Array activate(std::string_view type, const Array& x, std::optional<double> alpha, std::optional<double> beta) {
  const Activation& f = activation_named(type);
  return f.apply(x, alpha.value_or(f.alpha.value_or(0)), beta.value_or(f.beta.value_or(0)));
}

int activation_parameters(std::string_view type) {
  const Activation& f = activation_named(type);
  return f.beta ? 2 : f.alpha ? 1 : 0;
}

Item cast_to(const Array& x, const ElementType& type, bool saturate) {
  if (type.packed_bits != 0 && is_float(type.dtype)) {
    const Array real = x.cast(DType::f32);
    return {type.dtype == DType::f32 ? next_power_of_two(real) : rounded_to_float4(real), type.packed_bits};
  }
  if (type.packed_bits != 0) {
    const int64_t span = int64_t{1} << type.packed_bits, lowest = type.dtype == DType::i8 ? -span / 2 : 0;
    return {((x.cast(DType::i64) - lowest) % span + lowest).cast(type.dtype), type.packed_bits};
  }
  if (saturate || (type.dtype != DType::f8e4m3 && type.dtype != DType::f8e5m2)) return x.cast(type.dtype);
  // The limits lie halfway from the largest finite value to the next, and a tie goes to the even one.
  const Array real = is_float(x.dtype()) ? x.wide() : x.cast(DType::f32);
  if (type.dtype == DType::f8e4m3)
    return where(abs(real) > 464, std::numeric_limits<double>::quiet_NaN(), real).cast(type.dtype);
  // Infinity's bits follow those of the largest finite value.
  const Array bits = real.cast(type.dtype).through(ops::BitCast{DType::u8});
  return (bits + (abs(real) >= 61440).cast(DType::u8)).through(ops::BitCast{type.dtype});
}

Table elementwise_table() { return kTable; }

}  // namespace camshaft::core::onnx
