#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "camshaft/info.h"
#include "camshaft/tensor.h"

namespace camshaft {

/// A tensor in a `Graph`.
struct Value {
  int32_t id = -1;
  uint64_t graph = 0;
};

/// A size, or the name of a dynamic dimension.
using Dimension = std::variant<int64_t, std::string>;

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                               std::vector<std::string>, Tensor>;
using Attributes = std::map<std::string, Attribute>;

/// Missing, a number, or an integer scalar that is known only at run time.
using Bound = std::variant<std::monostate, int64_t, Value>;
/// Python's `start:stop:step`.
struct Slice {
  Bound start = {}, stop = {}, step = {};
};
/// Python's `...`.
struct Ellipsis {};
/// Python's `None`.
struct NewAxis {};
/// One item between NumPy's brackets. A `Value` is a position, an array of positions or a boolean mask.
using Index = std::variant<int64_t, Slice, Ellipsis, NewAxis, Value>;

/// A model written by hand. Types and shapes are checked as each operator is added.
class CAMSHAFT_API Graph {
 public:
  Graph();
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  Value input(const std::string& name, DType dtype, const std::vector<Dimension>& shape);
  /// Copies `tensor`.
  Value constant(const TensorView& tensor);
  Value scalar(DType dtype, double value);
  void output(const std::string& name, Value value);

  /// Adds any ONNX operator, with its meaning at opset 21 (or at its first opset, if that is later).
  /// `std::nullopt` skips an optional input. `name` appears in errors and in `Engine::layers`.
  std::vector<Value> op(const std::string& type, const std::vector<std::optional<Value>>& inputs,
                        const Attributes& attributes = {}, size_t outputs = 1, const std::string& name = "");

  Value cast(Value x, DType to);

  /// NumPy's `x[index]`.
  Value index(Value x, const std::vector<Index>& index);
  /// What `x` is after NumPy's `x[index] = value`, which converts and broadcasts `value`.
  /// It is done in place when nothing else needs `x`, and never changes a caller's input.
  Value assign(Value x, const std::vector<Index>& index, Value value);
  Value assign(Value x, const std::vector<Index>& index, double value);
  /// `x[index] += value` and the like. `type` is an ONNX operator of two inputs, such as "Add".
  Value update(Value x, const std::vector<Index>& index, const std::string& type, Value value);

  TensorInfo info(Value value) const;

  struct State;
  const State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace camshaft
