// Seeded random graphs, with every pass on, against the reference with none.
// $CAMSHAFT_TEST_GRAPHS sets how many there are, and $CAMSHAFT_TEST_SEED the first seed.
#include <algorithm>
#include <cstdlib>
#include <random>
#include <utility>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "compiler/optimizer.h"
#include "net.h"
#include "ops/movement.h"
#include "passes/analysis/strides.h"

namespace camshaft::core::test {
namespace {

class RandomNet {
 public:
  explicit RandomNet(uint64_t seed) : random_(seed) {
    const Dim batch = chance(2) ? net.dynamic(between(1, 3)) : Dim(between(1, 3));
    Shape shape = {batch};
    for (int64_t axes = between(1, 3); axes > 0; --axes)
      shape.push_back(chance(8) ? net.dynamic(between(1, 4)) : size());
    for (int64_t inputs = between(1, 2); inputs > 0; --inputs) values_.push_back(net.input(shape));
    for (int64_t steps = between(3, 20); steps > 0; --steps) {
      const X y = (this->*kSteps[below(std::size(kSteps))])(recent());
      if (y.shape().size() <= 6 && elements(y) <= 4000) values_.push_back(y);
    }
    outputs = {values_.back()};
    while (chance(3)) outputs.push_back(values_[below(values_.size())]);
  }

  Net net;
  std::vector<X> outputs;

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  int64_t between(int64_t least, int64_t most) { return least + below(most - least + 1); }
  bool chance(int one_in) { return below(one_in) == 0; }
  int64_t size() { return std::array{1, 2, 3, 4, 4, 6, 7, 8, 8, 16}[below(10)]; }
  /// Now and then wide enough for the tensor cores' kernels.
  int64_t width() { return chance(5) ? std::array{24, 32, 33, 64}[below(4)] : size(); }
  int64_t axis_of(X x) { return below(x.shape().size()); }
  X recent() { return chance(4) ? values_[below(values_.size())] : values_.back(); }
  static int64_t elements(X x) { return element_count(x.shape()).eval(Ints(4, 3)); }

  /// An earlier value of the same shape, or weights that broadcast to it.
  X partner(X x) {
    for (int tries = 0; tries < 4; ++tries) {
      const X other = values_[below(values_.size())];
      if (passes::fits(other.shape(), x.shape())) return chance(4) ? other.broadcast(x.shape()) : other;
    }
    Ints shape;
    for (const Dim& size : x.shape()) shape.push_back(size.is_static() && chance(2) ? size.value() : 1);
    return net.weights(shape, -1, 1);
  }

  Ints axes_of(X x) {
    const int64_t first = axis_of(x), second = axis_of(x);
    return first < second ? Ints{first, second} : Ints{first};
  }

  X unary(X x) {
    if (chance(4)) return x * ((x * 0.70710678).apply(Opcode::erf) + 1) * 0.5;
    if (chance(4)) return where(x.apply(Opcode::less, 0), x * 0.1, x);
    return x.apply(std::array{Opcode::relu, Opcode::tanh, Opcode::sigmoid, Opcode::neg, Opcode::abs}[below(5)]);
  }

  X binary(X x) {
    const Opcode opcode = std::array{Opcode::add, Opcode::add, Opcode::sub, Opcode::mul, Opcode::max}[below(5)];
    if (chance(4)) return x.apply(opcode, between(-1, 2));
    const X other = partner(x);
    return chance(2) ? x.apply(opcode, other) : other.apply(opcode, x);
  }

  X transpose(X x) {
    Ints order = passes::identity_order(x.shape().size());
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[below(i + 1)]);
    return x.transpose(order);
  }

  X reshape(X x) {
    Shape shape = x.shape();
    const int64_t axis = axis_of(x);
    if (axis > 0 && chance(2)) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      const int64_t factor = shape[axis].divisible_by(2) && !chance(4) ? 2 : 1;
      shape[axis] = floor_div(shape[axis], factor);
      shape.insert(shape.begin() + axis + below(2), factor);
    }
    return x.reshape(shape);
  }

  X slice(X x) {
    const int64_t axis = axis_of(x);
    const Dim length = x.shape()[axis];
    if (!length.is_static()) return chance(2) ? x.slice(axis, length - 1, length, -1) : x.slice(axis, 0, 1);
    const int64_t start = below(length.value()), step = between(1, 2);
    if (chance(4)) return x.slice(axis, start, start / step + 1, -step);
    return x.slice(axis, start, between(1, ceil_div(length.value() - start, step)), step);
  }

  X broadcast(X x) {
    Shape shape = x.shape();
    for (Dim& length : shape) length = length == 1 && chance(2) ? between(2, 3) : length;
    return x.broadcast(shape);
  }

  X join(X x) {
    const X other = partner(x).broadcast(x.shape());
    return concat({x, other}, axis_of(x));
  }

  X roll(X x) {
    const int64_t axis = axis_of(x);
    const Dim length = x.shape()[axis];
    if (!length.is_static() || length.value() < 2) return x;
    const int64_t cut = between(1, length.value() - 1);
    const X head = x.slice(axis, 0, cut), tail = x.slice(axis, cut, length - cut);
    const X y = chance(4) ? concat({head, tail, x}, axis) : concat({tail, head}, axis);
    return chance(2) ? roll(y) : y;
  }

  /// Splits, permutes and merges axes, as windows, shuffles and upsampling do.
  X shuffle(X x) { return reshape(chance(3) ? broadcast(reshape(x)) : transpose(reshape(x))); }

  X edit(X x) {
    const int64_t axis = axis_of(x);
    const Dim length = x.shape()[axis];
    if (!length.is_static() || length.value() < 3) return x;
    const int64_t start = between(1, length.value() - 2);
    const X middle = unary(x.slice(axis, start, 1));
    return concat({x.slice(axis, 0, start), middle, x.slice(axis, start + 1, length - start - 1)}, axis);
  }

  X scatter(X x) {
    const int64_t axis = axis_of(x);
    Shape shape = x.shape();
    if (!shape[axis].is_static()) return x;
    const auto length = static_cast<double>(shape[axis].value());
    Ints from = passes::identity_order(shape.size()), index_shape(shape.size(), 1);
    from[axis] = ops::kIndexed;
    index_shape[axis] = between(1, 3);
    shape[axis] = index_shape[axis];
    const X indices = net.weights(index_shape, -length, length, DType::i64);
    const X updates = x.with(ops::Gather{from, shape}, {indices});
    if (chance(2)) return updates;
    return x.with(ops::Scatter{from, chance(3) ? ops::Scatter::Combine::add : ops::Scatter::Combine::replace},
                  {unary(updates), indices});
  }

  X pad(X x) {
    Shape before, after;
    for (size_t axis = 0; axis < x.shape().size(); ++axis) {
      before.push_back(axis >= 2 || chance(6) ? below(2) : 0);
      after.push_back(axis >= 2 ? below(2) : 0);
    }
    return x.pad(before, after, chance(4) ? 0.5 : 0);
  }

  X rows(X x) {
    const Ints axes = axes_of(x);
    const X centred = x - x.mean(axes);
    // clang-format off
    switch (below(6)) {
      case 0: return x.mean(axes);
      case 1: return x.reduce(ops::Reduce::Kind::max, axes);
      case 2: return x.with(ops::Softmax{axes, chance(2)});
      case 3: return x.with(ops::Norm{axes, 0.25, chance(2)});
      case 4: return x.with(ops::Cumulative{axes[0]}) * 0.25;
      default: return centred / ((centred * centred).mean(chance(4) ? axes_of(x) : axes) + 0.25).apply(Opcode::sqrt);
    }
    // clang-format on
  }

  X linear(X x) {
    const bool bias = chance(2);
    return x.shape().size() >= 2 && x.shape().back().is_static() ? x.linear(width(), bias) : x;
  }

  /// A product reads the quiet part of a tensor, which the whole tensor's range would leave few steps.
  X quiet_part(X x) {
    const int64_t axis = axis_of(x);
    const X whole = concat({x, x * 100}, axis);
    return linear((chance(2) ? whole.relu() : whole).slice(axis, 0, x.shape()[axis]));
  }

  X conv(X x) {
    const Shape shape = x.shape();
    if (shape.size() != 4 || !shape[1].is_static()) return reshape(x);
    if (chance(5) && shape[2].lower() >= 2 && shape[3].lower() >= 2) return x.max_pool(2, between(1, 2));
    const int64_t groups = chance(4) ? shape[1].value() : 1, taps = chance(2) ? 1 : 3, stride = between(1, 2);
    const X y = x.conv(groups > 1 || chance(2) ? shape[1].value() : width(), taps, stride, -1, groups);
    return chance(2) ? y.batch_norm() : y;
  }

  X attention(X x) {
    if (x.shape().size() < 2 || !x.shape().back().is_static()) return x;
    const int64_t depth = width();
    const X q = x.linear(depth), k = x.linear(depth), v = linear(x);
    X scores = (chance(2) ? q * 0.5 : q).matmul(k.transpose(passes::matrix_transpose_order(x.shape().size())));
    if (chance(2)) scores = binary(scores);
    if (chance(2)) {
      Ints shape(x.shape().size(), 1);
      if (scores.shape().back().is_static()) shape.back() = scores.shape().back().value();
      const X visible = net.weights(shape, -1, 2, DType::boolean);
      scores = where(visible, scores, net.scalar(chance(2) ? -1e4 : -1e30));
    }
    return (chance(2) ? scores / 3 : scores).softmax().matmul(v);
  }

  using R = RandomNet;
  static constexpr X (R::*kSteps[])(X) = {
      &R::unary,   &R::unary,   &R::binary,  &R::binary,  &R::binary,    &R::transpose, &R::transpose,
      &R::reshape, &R::reshape, &R::slice,   &R::slice,   &R::broadcast, &R::join,      &R::edit,
      &R::roll,    &R::shuffle, &R::shuffle, &R::scatter, &R::pad,       &R::rows,      &R::rows,
      &R::linear,  &R::linear,  &R::conv,    &R::conv,    &R::conv,      &R::attention, &R::quiet_part};

  std::mt19937_64 random_;
  std::vector<X> values_;
};

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

/// A failure does not end the search.
void for_each_seed(uint64_t count, const std::function<void(RandomNet&)>& check) {
  const uint64_t first = setting("CAMSHAFT_TEST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("CAMSHAFT_TEST_GRAPHS", count); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    RandomNet random(seed);
    EXPECT_NO_THROW(check(random));
  }
}

void expect_close(const std::vector<Tensor>& actual, const Graph& original, const std::vector<Tensor>& inputs,
                  const Graph& optimized, Precision precision) {
  const std::vector<Tensor> expected = run_reference(original, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_LE(difference(actual[i], expected[i]), tolerance(precision)) << original.str() << "became\n"
                                                                        << optimized.str();
  }
}

/// Through the passes alone. A null back end is the reference.
void check_passes(const std::shared_ptr<Backend>& backend, Precision precision, uint64_t count) {
  for_each_seed(count, [&](RandomNet& random) {
    const Graph original = random.net.finish(random.outputs);
    const std::vector<Tensor>& inputs = random.net.inputs();
    const Graph graph = compile(original, {precision});
    expect_close(backend ? run_on(backend, graph, inputs) : run_reference(graph, inputs), original, inputs, graph,
                 precision);
  });
}

/// `graph` with a name for each node, as a model has. It can give every tensor, under its name, in place of its
/// outputs.
Graph named(const Graph& graph, bool gives_all_results) {
  GraphBuilder b(graph.symbol_count());
  Values copies(graph.value_count());
  for (const auto& [name, value] : graph.inputs()) {
    copies[value.index()] = b.input(name, graph.type(value));
    if (gives_all_results) b.output(name, copies[value.index()]);
  }
  for (const Node& node : graph.nodes()) {
    const std::string name = "node" + std::to_string(node.outputs[0].id);
    Values operands;
    for (const Value input : node.inputs) operands.push_back(copies[input.index()]);
    b.set_origin({name});
    copies[node.outputs[0].index()] = b.add1(node.op, operands);
    if (gives_all_results) b.output(name, copies[node.outputs[0].index()]);
  }
  for (const auto& [name, value] : graph.outputs()) {
    if (!gives_all_results) b.output(name, copies[value.index()]);
  }
  return b.finish();
}

/// The largest magnitude of every tensor of the unoptimised graph, as another tool's calibration cache lists them.
Ranges ranges_as_written(const Graph& graph, const std::vector<Tensor>& inputs) {
  const Graph exposed = named(graph, true);
  const std::vector<Tensor> results = run_reference(exposed, inputs);
  Ranges ranges;
  for (size_t i = 0; i < results.size(); ++i) {
    double& range = ranges[exposed.outputs()[i].name];
    for (const double value : to_doubles(results[i])) range = std::max(range, std::abs(value));
  }
  return ranges;
}

/// What a build is told of the values that it will meet.
enum class Given : uint8_t { nothing, samples, ranges };

/// Through a whole build. No tolerance is held, since widening would hide a wrong scale.
void check_builds(const std::shared_ptr<Backend>& backend, Precision precision, Given given, uint64_t count) {
  if (!backend) GTEST_SKIP() << "There is no GPU.";
  const Backends backends{backend, reference::make_backend()};
  for_each_seed(count, [&](RandomNet& random) {
    const Graph original = random.net.finish(random.outputs);
    const std::vector<Tensor>& inputs = random.net.inputs();
    Sample sample;
    for (size_t i = 0; i < inputs.size(); ++i) sample.inputs[original.inputs()[i].name] = inputs[i];
    BuildOptions options{{.log = [](Severity, std::string_view) {}}, precision};
    options.tolerance = INFINITY;
    if (given == Given::samples)
      options.samples = [left = std::optional(sample)]() mutable { return std::exchange(left, std::nullopt); };
    if (given == Given::ranges) options.ranges = ranges_as_written(original, inputs);
    Monitor monitor(options);
    const Model model = Optimizer(options, backends, monitor).optimize(named(original, false), {});
    expect_close(SampleRunner(model, backends, options).run(sample), original, inputs, model.graph, precision);
  });
}

void check_on_cpu(Precision precision, Given given) { check_builds(cpu::make_backend(2), precision, given, 100); }
void check_on_gpu(Precision precision, Given given) { check_builds(gpu(), precision, given, 10); }

TEST(RandomGraphs, KeepTheirMeaning) { check_passes(nullptr, Precision::fp32, 300); }
TEST(RandomGraphs, KeepTheirMeaningInHalfPrecision) { check_passes(nullptr, Precision::fp16, 200); }
TEST(RandomGraphs, RunOnTheCpu) { check_passes(cpu::make_backend(2), Precision::fp32, 200); }
TEST(RandomGraphs, RunOnTheCpuInHalfPrecision) { check_on_cpu(Precision::fp16, Given::nothing); }
TEST(RandomGraphs, RunOnTheCpuInHalfPrecisionFromSamples) { check_on_cpu(Precision::fp16, Given::samples); }
TEST(RandomGraphs, RunOnTheCpuInInt8FromSamples) { check_on_cpu(Precision::int8, Given::samples); }
TEST(RandomGraphs, RunOnTheCpuInInt8FromRanges) { check_on_cpu(Precision::int8, Given::ranges); }
TEST(RandomGraphs, RunOnTheGpu) { check_on_gpu(Precision::fp32, Given::nothing); }
TEST(RandomGraphs, RunOnTheGpuInHalfPrecision) { check_on_gpu(Precision::fp16, Given::nothing); }
TEST(RandomGraphs, RunOnTheGpuInInt8FromSamples) { check_on_gpu(Precision::int8, Given::samples); }
TEST(RandomGraphs, RunOnTheGpuInInt8FromRanges) { check_on_gpu(Precision::int8, Given::ranges); }

}  // namespace
}  // namespace camshaft::core::test
