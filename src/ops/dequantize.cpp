#include "ops/dequantize.h"

#include <algorithm>

#include "base/error.h"
#include "ops/make.h"
#include "ops/movement.h"

namespace camshaft::core::ops {

Types Dequantize::infer(TypeContext& c) const {
  c.require_inputs(2, 3);
  const Type& scales = c.input(1);
  if (scales.rank() == 0 || !is_float(to)) fail("{} cannot be dequantised to {}", scales.str(), name_of(to));
  const Shape leading(scales.shape.begin(), scales.shape.end() - 1);
  Shape shape = scales.shape;
  shape.back() = shape.back() * format.group_size;
  // The rest of the rule is that of a product with these weights.
  Types factors = {{DType::f32, {1, shape.back()}}};
  for (const Type& part : c.inputs()) {
    if (part.rank() != scales.rank() || !std::equal(leading.begin(), leading.end(), part.shape.begin()))
      fail("{} does not match the scales {}", part.str(), scales.str());
    factors.push_back({part.dtype, {element_count(leading), part.shape.back()}});
  }
  TypeContext product(factors);
  format.infer(product);
  return {{to, shape}};
}

void Dequantize::reference(const Evaluation& e) const {
  const std::span<const uint8_t> packed = e.in[0].as<uint8_t>();
  const std::vector<double> scales = to_doubles(e.in[1]);
  const std::vector<double> zero_points =
      e.in.size() > 2 ? to_doubles(e.in[2]) : std::vector<double>(scales.size(), format.default_zero_point());
  std::vector<float> weights(format.group_size);
  auto* out = static_cast<std::byte*>(e.out[0].data());
  for (size_t group = 0, at = 0; group < scales.size(); ++group) {
    for (float& weight : weights)
      weight = static_cast<float>((format.step(packed.data(), at++) - zero_points[group]) * scales[group]);
    convert(DType::f32, weights.data(), e.out[0].dtype(), out, weights.size());
    out += weights.size() * size_of(e.out[0].dtype());
  }
}

CAMSHAFT_DEFINE_OP(Dequantize);

Value quantized_matmul(GraphBuilder& b, const QuantizedMatMul& op, Value x, const Values& parts) {
  Shape shape = b.shape(x);
  const Dim missing = b.shape(parts[1])[1] * op.group_size - shape.back();
  Values inputs = {reshape(b, x, {element_count(std::span(shape).first(shape.size() - 1)), shape.back()})};
  if (missing != 0) inputs[0] = b.add1(Pad{{0, 0}, {0, missing}}, {inputs[0], scalar(b, b.dtype(x), 0)});
  inputs.insert(inputs.end(), parts.begin(), parts.end());
  shape.back() = b.shape(parts[0])[0];
  return reshape(b, b.add1(op, inputs), shape);
}

bool takes_whole_rows(const Graph& graph, const Node& node) {
  const Gather& gather = *node.op.as<Gather>();
  const int64_t last = std::ssize(gather.shape) - 1;
  if (gather.from.size() < 2 || last < 0 || gather.from.back() != last || std::ranges::count(gather.from, last) > 1)
    return false;
  const auto is_by_row = [&](Value indices) { return graph.type(indices).shape.back() == 1; };
  return gather.shape.back() == graph.type(node.inputs[0]).shape.back() &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_by_row);
}

Value gather_packed_rows(GraphBuilder& b, const Gather& gather, const Dequantize& op, const Values& parts,
                         std::span<const Value> indices) {
  Values rows;
  for (const Value part : parts) {
    Gather narrower = gather;
    narrower.shape.back() = b.shape(part).back();
    Values inputs = {part};
    inputs.insert(inputs.end(), indices.begin(), indices.end());
    rows.push_back(b.add1(narrower, inputs));
  }
  return slice_axis(b, op.decompose(b, rows)[0], -1, 0, gather.shape.back());
}

}  // namespace camshaft::core::ops
