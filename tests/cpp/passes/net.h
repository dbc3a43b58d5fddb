// Small networks written as algebra, and what the passes make of them.
#pragma once

#include <gtest/gtest.h>

#include "ops/make.h"
#include "ops/reduce.h"
#include "passes/pipeline.h"
#include "support/harness.h"

namespace camshaft::core::test {

class Net;

/// A value with its network.
struct X {
  Net* net;
  Value value;

  Shape shape() const;
  X apply(Opcode opcode) const;
  X apply(Opcode opcode, X other) const;
  X apply(Opcode opcode, double other) const;
  X with(const Op& op, const std::vector<X>& others = {}) const;
  X cast(DType type) const;
  X reshape(const Shape& shape) const;
  X transpose(const Ints& order) const;
  X broadcast(const Shape& shape) const;
  X slice(int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1) const;
  X pad(const Shape& before, const Shape& after, double fill = 0) const;
  X reduce(ops::Reduce::Kind kind, const Ints& axes) const { return with(ops::Reduce{kind, axes}); }
  X mean(const Ints& axes) const { return reduce(ops::Reduce::Kind::mean, axes); }
  X relu() const { return apply(Opcode::relu); }
  /// Over the last axis.
  X softmax() const;
  X layer_norm() const;
  X matmul(X other) const;
  X linear(int64_t width, bool bias = true) const;
  /// These three are channels-first, with transposes around them as the importer leaves.
  X conv(int64_t channels, int64_t taps, int64_t stride = 1, int64_t padding = -1, int64_t groups = 1) const;
  X max_pool(int64_t taps, int64_t stride) const;
  X channels_first(const Op& op, const std::vector<X>& others = {}) const;
  X batch_norm() const;
};

X operator+(X a, X b);
X operator-(X a, X b);
X operator*(X a, X b);
X operator/(X a, X b);
X operator+(X a, double b);
X operator*(X a, double b);
X operator/(X a, double b);
X where(X condition, X a, X b);
X concat(const std::vector<X>& parts, int64_t axis);

class Net {
 public:
  GraphBuilder b;

  /// A dynamic size, and the value that it takes when the network runs.
  Dim dynamic(int64_t value);
  X input(const Shape& shape, DType type = DType::f32, double low = -1, double high = 1);
  X input(const Tensor& tensor);
  X weights(const Ints& shape, double low = -0.5, double high = 0.5, DType type = DType::f32);
  X constant(const Ints& shape, const std::vector<double>& values, DType type = DType::f32);
  X scalar(double value) { return constant({}, {value}); }

  Graph finish(const std::vector<X>& outputs);
  const std::vector<Tensor>& inputs() const { return inputs_; }

 private:
  Ints symbols_;
  std::vector<Tensor> inputs_;
  uint64_t seed_ = 0;
};

Graph compile(const Graph& graph, const passes::Options& options = {});
/// The ops that take time, in order. "<" marks a prologue and ">" an epilogue, and "copy" is a reshape that copies.
std::string layers(const Graph& graph);
/// The root mean square of the difference, over one plus that of `expected`.
double difference(const Tensor& actual, const Tensor& expected);
double tolerance(Precision precision);

/// A network that all passes have been through, with its results checked against those of the original.
struct Compiled : Graph {
  explicit Compiled(const std::vector<X>& outputs, const passes::Options& options = {});

  std::string layers() const { return test::layers(*this); }
  /// The first node that is a `T`, or is one with maths fused in.
  template <class T>
  const Node& node() const {
    return find(T::def);
  }
  template <class T>
  const T& op() const {
    return *anchor(node<T>()).template as<T>();
  }

 private:
  const Node& find(const OpDef& def) const;
  static const Op& anchor(const Node& node);
};

/// Gives `options.measure` the exact ranges on `inputs`. It is for `graph` after `optimize_structure`.
void calibrate(passes::Options& options, const Graph& graph, const std::vector<Tensor>& inputs);
/// With the network's own inputs as its samples.
Compiled calibrated(const std::vector<X>& outputs, passes::Options options);

inline std::string layers(X output, const passes::Options& options = {}) {
  return Compiled({output}, options).layers();
}

}  // namespace camshaft::core::test
