// Shorthand for adding ONNX operators to a graph.
#pragma once

#include "camshaft/graph_facts.h"
#include "support/common.h"

namespace camshaft::trt {

using Values = std::vector<Value>;
using Operands = std::vector<std::optional<Value>>;

/// All that it adds goes under one name. Sizes that may be dynamic travel as int64 vectors.
class Ops {
 public:
  Ops(Graph& graph, std::string name) : graph(graph), name(std::move(name)) {}

  Graph& graph;
  const std::string name;

  Value op(const char* type, const Operands& inputs, const Attributes& attributes = {}) const;
  Values ops(const char* type, const Operands& inputs, const Attributes& attributes, size_t outputs) const;

  DType dtype(Value x) const { return graph.info(x).dtype; }
  /// With -1 for a dynamic size.
  Ints dims(Value x) const { return graph.info(x).shape; }
  int64_t rank(Value x) const { return std::ssize(dims(x)); }

  Value ints(const Ints& values) const;
  Value integer(int64_t value) const { return graph.scalar(DType::i64, static_cast<double>(value)); }
  /// A scalar of `x`'s type.
  Value like(Value x, double value) const { return graph.scalar(dtype(x), value); }
  Value cast(Value x, DType to) const;
  /// Gives floating-point values, or integers, the widest of their types.
  Values promoted(Values values) const;

  /// Rounds towards minus infinity.
  Value floor_divide(Value a, Value b) const;

  Value shape(Value x) const { return op("Shape", {x}); }
  Value shape(Value x, int64_t first, int64_t last) const {
    return op("Shape", {x}, {{"start", first}, {"end", last}});
  }
  /// A scalar.
  Value size(Value x, int64_t axis) const { return element(shape(x), axis); }
  Value element(Value vector, int64_t index) const { return op("Gather", {vector, integer(index)}); }
  /// Joins scalars and vectors into one vector.
  Value list(const Values& parts) const;
  /// 0, 1, ... up to a scalar.
  Value iota(Value count) const { return op("Range", {integer(0), count, integer(1)}); }

  /// A zero in `shape` is a real zero.
  Value reshape(Value x, Value shape) const;
  Value reshape(Value x, const Ints& shape) const { return reshape(x, ints(shape)); }
  Value transpose(Value x, const Ints& order) const { return op("Transpose", {x}, {{"perm", order}}); }
  /// Moves one axis, and keeps the order of the others.
  Value move_axis(Value x, int64_t from, int64_t to) const;
  Value unsqueeze(Value x, const Ints& axes) const { return axes.empty() ? x : op("Unsqueeze", {x, ints(axes)}); }
  Value squeeze(Value x, const Ints& axes) const { return axes.empty() ? x : op("Squeeze", {x, ints(axes)}); }
  Value slice(Value x, int64_t axis, int64_t first, int64_t last) const;
  Value concat(const Values& parts, int64_t axis) const;
  /// Makes a vector lie along `axis` of a tensor of `rank`.
  Value along(Value vector, int64_t axis, int64_t rank) const;
};

/// Its number in ONNX's `TensorProto.DataType`.
int64_t onnx_type_number(DataType type);

/// `first`, `first + 1`, ... without `last`.
Ints range(int64_t first, int64_t last);

}  // namespace camshaft::trt
