#include "lowering/ops.h"

#include <algorithm>
#include <numeric>

namespace camshaft::trt {

Value Ops::op(const char* type, const Operands& inputs, const Attributes& attributes) const {
  return ops(type, inputs, attributes, 1)[0];
}

Values Ops::ops(const char* type, const Operands& inputs, const Attributes& attributes, size_t outputs) const try {
  return graph.op(type, inputs, attributes, outputs, name);
} catch (const Error& error) {
  // The caller names the layer, and the operator would mean nothing to its author.
  const std::string prefix = fmt::format("{} \"{}\": ", type, name);
  const std::string_view message = error.what();
  fail("{}", message.substr(message.starts_with(prefix) ? prefix.size() : 0));
}

Value Ops::ints(const Ints& values) const {
  return graph.constant({DType::i64, {std::ssize(values)}, const_cast<int64_t*>(values.data())});
}

Value Ops::cast(Value x, DType to) const { return dtype(x) == to ? x : op("CastLike", {x, graph.scalar(to, 0)}); }

Values Ops::promoted(Values values) const {
  DType widest = dtype(values.at(0));
  for (const Value value : values) {
    const DType type = dtype(value);
    if (type == widest) continue;
    const auto is_index = [](DType t) { return t == DType::i32 || t == DType::i64; };
    if (!(is_float(type) && is_float(widest)) && !(is_index(type) && is_index(widest))) {
      fail("its inputs must have one type, but have {} and {}. Add a cast", name_of(widest), name_of(type));
    }
    widest = is_float(type) ? DType::f32 : DType::i64;
  }
  for (Value& value : values) value = cast(value, widest);
  return values;
}

Value Ops::floor_divide(Value a, Value b) const {
  if (is_float(dtype(a))) return op("Floor", {op("Div", {a, b})});
  return op("Div", {op("Sub", {a, op("Mod", {a, b})}), b});
}

Value Ops::list(const Values& parts) const {
  Values vectors;
  for (const Value part : parts) vectors.push_back(rank(part) == 0 ? unsqueeze(part, {0}) : part);
  return parts.empty() ? ints({}) : concat(vectors, 0);
}

Value Ops::reshape(Value x, Value shape) const { return op("Reshape", {x, shape}, {{"allowzero", int64_t{1}}}); }

Value Ops::move_axis(Value x, int64_t from, int64_t to) const {
  Ints order = range(0, rank(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value Ops::slice(Value x, int64_t axis, int64_t first, int64_t last) const {
  return op("Slice", {x, ints({first}), ints({last}), ints({axis})});
}

Value Ops::concat(const Values& parts, int64_t axis) const {
  return op("Concat", {parts.begin(), parts.end()}, {{"axis", axis}});
}

Value Ops::along(Value vector, int64_t axis, int64_t rank) const {
  Ints others = range(0, rank);
  std::erase(others, axis);
  return unsqueeze(vector, others);
}

int64_t onnx_type_number(DataType type) {
  constexpr int64_t kNumbers[] = {1, 10, 3, 6, 9, 2, 17, 16, 7, 22, 23, 24};
  return look_up(kNumbers, type);
}

Ints range(int64_t first, int64_t last) {
  Ints values(std::max<int64_t>(last - first, 0));
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace camshaft::trt
