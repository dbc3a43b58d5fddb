#include "net.h"

#include <cmath>

#include "base/error.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::test {
namespace {

Values values_of(const std::vector<X>& xs) {
  Values values;
  for (const X& x : xs) values.push_back(x.value);
  return values;
}

ops::Window square_window(int64_t stride, int64_t padding) {
  return {{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}};
}

}  // namespace

Shape X::shape() const { return net->b.shape(value); }
X X::apply(Opcode opcode) const { return {net, ops::apply(net->b, opcode, {value})}; }
X X::apply(Opcode opcode, X other) const { return {net, ops::apply(net->b, opcode, {value, other.value})}; }
X X::apply(Opcode opcode, double other) const { return {net, ops::apply(net->b, opcode, value, other)}; }
X X::cast(DType type) const { return {net, ops::cast(net->b, value, type)}; }
X X::reshape(const Shape& shape) const { return with(ops::Reshape{shape}); }
X X::transpose(const Ints& order) const { return with(ops::Transpose{order}); }
X X::broadcast(const Shape& shape) const { return {net, ops::broadcast_to(net->b, value, shape)}; }
X X::softmax() const { return with(ops::Softmax{{std::ssize(shape()) - 1}}); }
X X::matmul(X other) const { return {net, ops::matmul(net->b, value, other.value)}; }
X X::max_pool(int64_t taps, int64_t stride) const {
  return channels_first(ops::Pool{ops::Pool::Kind::max, {taps, taps}, square_window(stride, 0)});
}

X X::with(const Op& op, const std::vector<X>& others) const {
  Values inputs = values_of(others);
  inputs.insert(inputs.begin(), value);
  return {net, net->b.add1(op, inputs)};
}

X X::slice(int64_t axis, const Dim& start, const Dim& size, const Dim& step) const {
  return {net, ops::slice_axis(net->b, value, axis, start, size, step)};
}

X X::pad(const Shape& before, const Shape& after, double fill) const {
  return with(ops::Pad{before, after}, {net->scalar(fill)});
}

X X::layer_norm() const {
  const int64_t width = shape().back().value();
  const X scaled = with(ops::Norm{{std::ssize(shape()) - 1}}) * net->weights({width}, 0.5, 1.5);
  return scaled + net->weights({width});
}

X X::linear(int64_t width, bool bias) const {
  const int64_t depth = shape().back().value();
  const X product = matmul(net->weights({depth, width}, -1 / std::sqrt(depth), 1 / std::sqrt(depth)));
  return bias ? product + net->weights({width}) : product;
}

X X::channels_first(const Op& op, const std::vector<X>& others) const {
  return transpose({0, 2, 3, 1}).with(op, others).transpose({0, 3, 1, 2});
}

X X::conv(int64_t channels, int64_t taps, int64_t stride, int64_t padding, int64_t groups) const {
  const int64_t depth = shape()[1].value() / groups;
  const double bound = 1 / std::sqrt(depth * taps * taps);
  const X weights = net->weights({channels, depth, taps, taps}, -bound, bound).transpose({0, 2, 3, 1});
  return channels_first(ops::Conv{square_window(stride, padding < 0 ? taps / 2 : padding), groups}, {weights});
}

X X::batch_norm() const {
  const Ints channels = {shape()[1].value(), 1, 1};
  const X centred = *this - net->weights(channels);
  const X scaled = centred / net->weights(channels, 0.5, 2).apply(Opcode::sqrt);
  return scaled + net->weights(channels);
}

X operator+(X a, X b) { return a.apply(Opcode::add, b); }
X operator-(X a, X b) { return a.apply(Opcode::sub, b); }
X operator*(X a, X b) { return a.apply(Opcode::mul, b); }
X operator/(X a, X b) { return a.apply(Opcode::div, b); }
X operator+(X a, double b) { return a.apply(Opcode::add, b); }
X operator*(X a, double b) { return a.apply(Opcode::mul, b); }
X operator/(X a, double b) { return a.apply(Opcode::div, b); }
X where(X condition, X a, X b) { return {a.net, ops::apply(a.net->b, Opcode::select, values_of({condition, a, b}))}; }
X concat(const std::vector<X>& parts, int64_t axis) {
  return {parts[0].net, ops::concat(parts[0].net->b, values_of(parts), axis)};
}

Dim Net::dynamic(int64_t value) {
  symbols_.push_back(value);
  return b.symbol("", 1, 64);
}

X Net::input(const Shape& shape, DType type, double low, double high) {
  inputs_.push_back(random_tensor(type, eval(shape, symbols_), ++seed_, low, high));
  return {this, b.input(fmt::format("x{}", inputs_.size()), {type, shape})};
}

X Net::input(const Tensor& tensor) {
  const X x = input(shape_of(tensor.shape()), tensor.dtype());
  inputs_.back() = tensor;
  return x;
}

X Net::weights(const Ints& shape, double low, double high, DType type) {
  return {this, b.constant(random_tensor(type, shape, ++seed_, low, high))};
}

X Net::constant(const Ints& shape, const std::vector<double>& values, DType type) {
  return {this, b.constant(tensor_of_doubles(type, shape, values))};
}

Graph Net::finish(const std::vector<X>& outputs) {
  for (size_t i = b.graph().outputs().size(); i < outputs.size(); ++i)
    b.output(fmt::format("y{}", i), outputs[i].value);
  return b.finish();
}

Graph compile(const Graph& graph, const passes::Options& options) {
  return passes::fuse(passes::optimize(graph, options), options, [](const Op&, std::span<const Type>) { return true; });
}

std::string layers(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (const auto* fused = node.op.as<ops::Fused>()) {
      names.push_back(fmt::format("{}{}{}", fused->prologue.empty() ? "" : "<", fused->anchor.name(),
                                  fused->epilogue.empty() ? "" : ">"));
    } else if (!ops::is_view(node.op) && !node.op.is<Constant>()) {
      names.emplace_back(node.op.name());
    } else if (passes::is_copying_reshape(graph, node.outputs[0])) {
      names.emplace_back("copy");
    }
  }
  return join(names, " ");
}

double difference(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  const std::vector<double> a = to_doubles(actual), e = to_doubles(expected);
  double error = 0, size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == e[i] || (std::isnan(a[i]) && std::isnan(e[i]))) continue;
    error += (a[i] - e[i]) * (a[i] - e[i]) / a.size();
    size += e[i] * e[i] / a.size();
  }
  return std::sqrt(error) / (1 + std::sqrt(size));
}

double tolerance(Precision precision) {
  if (precision == Precision::fp32 || precision == Precision::tf32) return 1e-5;
  return precision == Precision::fp16 ? 5e-3 : 4e-2;
}

void calibrate(passes::Options& options, const Graph& graph, const std::vector<Tensor>& inputs) {
  options.measure = [structure = passes::optimize_structure(graph, options), inputs](const Values& values) {
    GraphBuilder b(structure.symbol_count());
    Values copies(structure.value_count());
    for (const auto& [name, value] : structure.inputs()) copies[value.index()] = b.input(name, structure.type(value));
    for (const Node& node : structure.nodes()) {
      Values operands;
      for (Value input : node.inputs) operands.push_back(copies[input.index()]);
      const Values results = b.add(node.op, operands);
      for (size_t i = 0; i < results.size(); ++i) copies[node.outputs[i].index()] = results[i];
    }
    for (Value value : values) b.output(std::to_string(value.id), copies[value.index()]);
    std::vector<std::optional<passes::Range>> ranges;
    for (const Tensor& tensor : run_reference(b.finish(), inputs)) {
      passes::Range& range = *ranges.emplace_back(passes::Range{0, 0, true});
      for (const double x : to_doubles(tensor)) {
        range.largest = std::max(range.largest, std::abs(x));
        range.clip = range.largest;
        range.non_negative &= x >= 0;
      }
    }
    return ranges;
  };
}

Compiled calibrated(const std::vector<X>& outputs, passes::Options options) {
  Net& net = *outputs[0].net;
  calibrate(options, net.finish(outputs), net.inputs());
  return Compiled(outputs, options);
}

Compiled::Compiled(const std::vector<X>& outputs, const passes::Options& options) {
  Net& net = *outputs[0].net;
  const Graph original = net.finish(outputs);
  Graph::operator=(compile(original, options));
  std::vector<Tensor> given = net.inputs();
  for (size_t i = 0; i < given.size(); ++i) given[i] = convert(given[i], type(inputs()[i].value).dtype);
  const std::vector<Tensor> expected = run_reference(original, net.inputs()), actual = run_reference(*this, given);
  double allowed = std::max(tolerance(options.precision), tolerance(options.io_precision.value_or(Precision::fp32)));
  for (const auto& [name, precision] : options.pins) allowed = std::max(allowed, tolerance(precision));
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(options.io_precision || actual[i].dtype() == expected[i].dtype());
    EXPECT_LE(difference(actual[i], expected[i]), allowed) << str();
  }
}

const Op& Compiled::anchor(const Node& node) {
  return node.op.is<ops::Fused>() ? node.op.as<ops::Fused>()->anchor : node.op;
}

const Node& Compiled::find(const OpDef& def) const {
  for (const Node& node : nodes()) {
    if (&anchor(node).def() == &def) return node;
  }
  fail("there is no {} in\n{}", def.name, str());
}

}  // namespace camshaft::core::test
