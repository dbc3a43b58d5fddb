#include "ops/quantized_matmul.h"

#include <numeric>

#include "base/error.h"
#include "base/float_types.h"
#include "ops/loops.h"
#include "ops/make.h"
#include "ops/matmul.h"

namespace camshaft::core::ops {

Types QuantizedMatMul::infer(TypeContext& c) const {
  c.require_inputs(3, 4);
  if (bits != 4 && bits != 8) fail("weights can be packed into 4 or 8 bits, but not {}", bits);
  if (activation_bits != 0 && activation_bits != 8 && activation_bits != 16)
    fail("activations can be rounded to 8 or 16 bits, but not {}", activation_bits);
  if (group_size < 1 || group_size % (8 / bits) != 0)
    fail("a group of {} weights of {} bits does not fill whole bytes", group_size, bits);
  for (const Type& input : c.inputs()) {
    if (input.rank() != 2) fail("a quantised product needs matrices, but has {}", input.str());
  }
  const Type& x = c.input(0);
  const Type& packed = c.input(1);
  const Type& scales = c.input(2);
  if (!is_common_float(x.dtype) || !is_common_float(scales.dtype))
    fail("the activations and scales must be FP32, FP16 or BF16, but are {} and {}", x.str(), scales.str());
  if (packed.dtype != DType::u8 || !is_static(packed.shape))
    fail("the packed weights must be uint8 of a fixed shape, but are {}", packed.str());
  const int64_t depth = packed.shape[1].value() * (8 / bits);
  if (depth % group_size != 0 || scales.shape != Shape{packed.shape[0], depth / group_size})
    fail("the scales {} do not match the weights {} in groups of {}", scales.str(), packed.str(), group_size);
  if (c.inputs().size() == 4) {
    const Type& zero_points = c.input(3);
    if (zero_points.shape != scales.shape || (zero_points.dtype != DType::u8 && zero_points.dtype != scales.dtype))
      fail("the zero points {} do not match the scales {}", zero_points.str(), scales.str());
  }
  c.require(is_equal(x.shape[1], depth), "inner sizes differ: {} is not {}", {x.shape[1], depth});
  return {{x.dtype, {x.shape[0], packed.shape[0]}}};
}

void QuantizedMatMul::reference(const Evaluation& e) const {
  const std::vector<double> x = to_doubles(e.in[0]);
  const std::span<const uint8_t> packed = e.in[1].as<uint8_t>();
  const std::vector<double> scales = to_doubles(e.in[2]);
  const std::vector<double> zero_points =
      e.in.size() > 3 ? to_doubles(e.in[3]) : std::vector(scales.size(), static_cast<double>(default_zero_point()));
  const int64_t rows = e.in[0].shape()[0];
  const int64_t depth = e.in[0].shape()[1];
  const int64_t columns = e.in[1].shape()[0];
  std::vector<double> out(e.out[0].size());
  std::vector<double> weights(depth);
  for_each_index({columns}, [&](const Ints& column) {
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t at = column[0] * depth + k;
      weights[k] = (step(packed.data(), at) - zero_points[at / group_size]) * scales[at / group_size];
    }
    for (int64_t row = 0; row < rows; ++row)
      out[row * columns + column[0]] = std::inner_product(weights.begin(), weights.end(), x.begin() + row * depth, 0.0);
  });
  store(e.out[0], out);
}

Value QuantizedMatMul::dequantize(GraphBuilder& b, std::span<const Value> parts, DType dtype) const {
  const int64_t per_byte = 8 / bits;
  const Shape groups = b.shape(parts[1]);
  const auto within_groups = [&](Value part, int64_t bytes) {
    Shape shape = groups;
    shape.insert(shape.end(), {bytes, 1});
    return reshape(b, part, shape);
  };
  const Ints shifts = bits == 8 ? Ints{0} : Ints{0, 4};
  const Values inputs = {
      within_groups(parts[0], group_size / per_byte), b.constant(tensor_of_ints(DType::u8, {per_byte}, shifts)),
      within_groups(parts[1], 1),
      parts.size() > 2 ? within_groups(parts[2], 1) : scalar(b, DType::f32, static_cast<double>(default_zero_point()))};
  const Value weights = map(b, inputs, [&](Expr& e, std::span<const Reg> in) {
    Reg step = in[0];
    if (bits == 4) step = e.apply(Opcode::bit_and, e.apply(Opcode::shift_right, step, in[1]), e.integer(DType::u8, 15));
    const Reg centred = e.apply(Opcode::sub, e.cast(step, DType::f32), e.cast(in[3], DType::f32));
    return e.cast(e.apply(Opcode::mul, centred, e.cast(in[2], DType::f32)), dtype);
  });
  Shape shape = groups;
  shape.back() = shape.back() * group_size;
  return reshape(b, weights, shape);
}

Values QuantizedMatMul::decompose(GraphBuilder& b, const Values& in) const {
  const Value weights = dequantize(b, std::span(in).subspan(1), b.dtype(in[0]));
  return {b.add1(MatMul{}, {in[0], transpose(b, weights, {1, 0})})};
}

CAMSHAFT_DEFINE_OP(QuantizedMatMul);

}  // namespace camshaft::core::ops
