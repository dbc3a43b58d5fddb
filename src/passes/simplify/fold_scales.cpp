#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>
#include <valarray>

#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

using Channels = std::valarray<double>;

/// scale * x + shift for each channel. A constant has no scale.
struct Affine {
  std::optional<Channels> scale;
  Channels shift;
};

bool all_equal(const Channels& values, double number) {
  return std::all_of(std::begin(values), std::end(values), [&](double value) { return value == number; });
}

bool all_below(const Channels& values, double limit) {
  return std::all_of(std::begin(values), std::end(values), [&](double value) { return std::abs(value) < limit; });
}

/// Adding a larger shift rounds away fractions, which some models rely on when they subtract it again.
bool is_foldable(const Affine& x) { return x.scale && all_below(*x.scale, 1e30) && all_below(x.shift, 0x1p20); }

/// Weights scaled by much more or less, as by a layer scale of 1e-6, might no longer fit FP16.
bool is_moderate(const Channels& scale) {
  const double most = std::abs(scale).max();
  return most >= 0x1p-6 && most <= 0x1p10;
}

Affine times(Affine x, const Channels& factor) {
  if (x.scale) *x.scale *= factor;
  x.shift *= factor;
  return x;
}

Affine negated(const Affine& x) { return times(x, Channels(-1.0, x.shift.size())); }

Affine plus(Affine x, const Affine& y) {
  if (x.scale && y.scale) *x.scale += *y.scale;
  if (!x.scale) x.scale = y.scale;
  x.shift += y.shift;
  return x;
}

std::optional<Affine> combine(Opcode opcode, const Affine& x, const Affine& y) {
  if (opcode == Opcode::add) return plus(x, y);
  if (opcode == Opcode::sub) return plus(x, negated(y));
  if (opcode == Opcode::mul && !y.scale) return times(x, y.shift);
  if (opcode == Opcode::mul && !x.scale) return times(y, x.shift);
  if (opcode == Opcode::div && !y.scale) return times(x, 1.0 / y.shift);
  return std::nullopt;
}

/// Follows each FP32 GEMM through the per-channel maths after it.
class FoldScales {
 public:
  explicit FoldScales(Rewriter& r) : r_(r), b_(r.builder), chains_(r.source) {}

  Values operator()(const Node& node) {
    if (is_gemm(node.op)) start(node);
    if (!node.op.is<ops::Map>()) return {};
    const auto x =
        std::find_if(node.inputs.begin(), node.inputs.end(), [&](Value v) { return chains_[v].has_value(); });
    if (x == node.inputs.end() || r_.uses.sole_reader(*x) == nullptr) return {};
    Chain chain = *std::exchange(chains_[*x], std::nullopt);
    const std::optional<Affine> affine = follow(node, *x, chain.affine);
    if (!affine || !is_foldable(*affine)) return {};
    if (++chain.length > kLongestChain) return {};
    chain.affine = *affine;
    merge_origin(chain.origin, node.origin);
    const Value result = emit(chain);
    if (result) chains_[node.outputs[0]] = std::move(chain);
    return result ? Values{result} : Values{};
  }

 private:
  static constexpr int kLongestChain = 16;

  struct Chain {
    const Node* gemm;
    Affine affine;
    Origin origin;
    int length = 0;
    std::optional<float> largest_weight = {};
  };

  void start(const Node& node) {
    const Type& type = r_.source.type(node.outputs[0]);
    if (type.dtype != DType::f32 || !type.shape.back().is_static() || is_empty(type.shape)) return;
    const auto count = static_cast<size_t>(type.shape.back().value());
    chains_[node.outputs[0]] =
        Chain{r_.source.producer(node.outputs[0]), {Channels(1.0, count), Channels(0.0, count)}, node.origin};
  }

  std::optional<Affine> per_channel(Value value, size_t count) const {
    const Shape& shape = r_.source.type(value).shape;
    if (element_count(shape) != shape.back() || !is_weight(r_.source, value)) return std::nullopt;
    std::vector<double> values = to_doubles(weight_of(r_.source, value));
    if (values.size() == 1) values.assign(count, double{values[0]});
    if (values.size() != count) return std::nullopt;
    return Affine{{}, Channels(values.data(), count)};
  }

  /// What the Map makes of `x`, if that is still affine in the GEMM.
  std::optional<Affine> follow(const Node& map, Value x, const Affine& so_far) const {
    if (r_.source.type(map.outputs[0]) != r_.source.type(x)) return std::nullopt;
    const size_t count = so_far.shift.size();
    std::vector<Affine> registers;
    for (const Instruction& instruction : map.op.as<ops::Map>()->expr.code()) {
      std::optional<Affine> next;
      if (instruction.type != DType::f32) return std::nullopt;
      if (instruction.opcode == Opcode::load) {
        const Value operand = map.inputs[instruction.integer];
        next = operand == x ? so_far : per_channel(operand, count);
      } else if (instruction.opcode == Opcode::constant) {
        next = Affine{{}, Channels(instruction.real, count)};
      } else if (instruction.opcode == Opcode::neg) {
        next = negated(registers[instruction.args[0]]);
      } else if (info(instruction.opcode).arity == 2) {
        next = combine(instruction.opcode, registers[instruction.args[0]], registers[instruction.args[1]]);
      }
      if (!next) return std::nullopt;
      registers.push_back(std::move(*next));
    }
    return registers.back();
  }

  Value vector_along(const Channels& values, size_t axis, size_t rank) {
    Ints shape(rank, 1);
    shape[axis] = static_cast<int64_t>(values.size());
    return b_.constant(tensor_of_doubles(DType::f32, shape, std::span(&values[0], values.size())));
  }

  /// Scaling weights that something else reads would store them twice.
  bool owns_weights(const Node& gemm) const {
    const Value weights = gemm.inputs[1];
    return r_.source.type(weights).dtype == DType::f32 && is_weight(r_.source, weights) &&
           r_.uses.sole_reader(weights) != nullptr && r_.uses.sole_reader(trace(r_.source, weights).root) != nullptr;
  }

  /// A weight that became infinite would give NaN for an input of zero, where the model gives a number.
  bool scaled_weights_fit(Chain& chain) const {
    const double most = std::abs(*chain.affine.scale).max();
    if (most <= 1) return true;
    if (!chain.largest_weight) {
      const Tensor weights = weight_of(r_.source, trace(r_.source, chain.gemm->inputs[1]).root);
      float largest = 0;
      for (const float weight : weights.as<const float>()) largest = std::max(largest, std::abs(weight));
      chain.largest_weight = largest;
    }
    return *chain.largest_weight * most <= FLT_MAX;
  }

  Value emit(Chain& chain) {
    const Node& gemm = *chain.gemm;
    Values inputs = r_[gemm.inputs];
    const size_t rank = b_.rank(inputs[1]);
    const bool scales = !all_equal(*chain.affine.scale, 1);
    if (scales && (!owns_weights(gemm) || !is_moderate(*chain.affine.scale) || !scaled_weights_fit(chain))) return {};
    b_.set_origin(chain.origin);
    Value result = r_[gemm.outputs[0]];
    if (scales) {
      const Value scale = vector_along(*chain.affine.scale, gemm.op.is<ops::MatMul>() ? rank - 1 : 0, rank);
      inputs[1] = ops::apply(b_, Opcode::mul, {inputs[1], scale});
      result = b_.add1(gemm.op, inputs);
    }
    if (all_equal(chain.affine.shift, 0)) return result;
    return ops::apply(b_, Opcode::add, {result, vector_along(chain.affine.shift, rank - 1, rank)});
  }

  Rewriter& r_;
  GraphBuilder& b_;
  PerValue<std::optional<Chain>> chains_;
};

}  // namespace

Graph fold_scales(const Graph& graph) { return rewrite_with<FoldScales>(graph); }

}  // namespace camshaft::core::passes
