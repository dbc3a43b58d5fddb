#include <algorithm>
#include <cmath>

#include "base/float_types.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/attention/attention_passes.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

constexpr int kMostSteps = 10;
/// A mask level above this could be reached by an ordinary bias, which would then be taken for a replaced score.
constexpr double kHighestSharedLevel = -1e28;

/// scale * (q k^T) + bias, or the bias alone where that is at most the mask level.
struct Scores {
  const Node* matmul = nullptr;
  double scale = 1;
  Value bias;  ///< In the new graph.
  bool has_sums = false;
  /// Half the highest value that replaces scores, which leaves room for its rounding.
  std::optional<double> mask_level = {};

  bool is_ambiguous() const { return has_sums && mask_level && *mask_level > kHighestSharedLevel; }
};

bool same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

Shape with_batch(Shape batch, const Shape& matrices) {
  batch.insert(batch.end(), matrices.end() - 2, matrices.end());
  return batch;
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

/// [B,G,1,S,D], where `x` repeats each of its groups for several heads.
Value groups_of(GraphBuilder& b, Value x) {
  if (b.graph().made_by<ops::Reshape>(x) == nullptr) return {};
  const Value repeated = b.graph().producer(x)->inputs[0], groups = unbroadcast(b, repeated);
  const Shape heads = b.shape(x), split = b.shape(repeated);
  if (split.size() != 5 || split[0] != heads[0] || !same_matrices(split, heads)) return {};
  return b.shape(groups) == with_batch({split[0], split[1], 1}, split) ? groups : Value{};
}

class Matcher {
 public:
  explicit Matcher(Rewriter& r) : r_(r), b_(r.builder) {}

  /// `node` is a MatMul, which may be that of the probabilities and the values.
  Value operator()(const Node& node) {
    const Shape& weights = shape(node.inputs[0]);
    const std::optional<Term> softmax = find_softmax(Term(r_.source, node.inputs[0]));
    if (!softmax || batch_of(weights) != batch_of(shape(node.outputs[0]))) return {};
    const std::optional<Scores> scores = parse(softmax->input(0), kMostSteps);
    if (!scores || scores->is_ambiguous()) return {};
    const Node& matmul = *scores->matmul;
    const Shape& score_shape = shape(matmul.outputs[0]);
    const DType type = r_.source.type(node.inputs[1]).dtype;
    if (!same_matrices(score_shape, weights) || element_count(score_shape) != element_count(weights) ||
        is_empty(weights) || !is_common_float(type) || r_.source.type(matmul.inputs[0]).dtype != type) {
      return {};
    }

    op_.scale = scores->scale;
    op_.mask_level = scores->mask_level.value_or(kUnset);
    Value q = unscaled(matmul.inputs[0], kMostSteps), k = unscaled(matmul.inputs[1], kMostSteps);
    if (!(op_.scale > 0) || !std::isnormal(static_cast<float>(op_.scale))) return {};
    k = transposed(b_, k, matrix_transpose_order(score_shape.size()));
    const Shape heads = choose_heads(batch_of(score_shape), {q, k, r_[node.inputs[1]]});
    Values inputs = {by_head(q, score_shape, heads), by_head(k, score_shape, heads),
                     by_head(r_[node.inputs[1]], weights, heads)};
    if (scores->bias) {
      inputs.push_back(reshape_bias(scores->bias, shape(softmax->value()), with_batch(heads, score_shape)));
    }
    others_.insert(others_.end(), {matmul.inputs[0], matmul.inputs[1], node.inputs[1]});
    credit_pattern(r_, node, others_);
    return reshaped(b_, b_.add1(op_, inputs), shape(node.outputs[0]));
  }

 private:
  const Shape& shape(Value value) const { return r_.source.type(value).shape; }

  /// Whether `term` is a reshape of the batch axes alone, or a cast between floats.
  bool is_transparent(const Term& term) const {
    if (term.is(Opcode::cast)) return is_common_float(term.type()) && is_common_float(term[0].type());
    return term.made_by<ops::Reshape>() != nullptr && same_matrices(shape(term.value()), shape(term.input(0).value()));
  }

  /// With other readers, the scores would be computed twice.
  bool is_private(const Term& term, size_t readers = 1) const {
    const Value value = term.value();
    return !value || (!r_.uses.is_output(value) && r_.uses.readers(value).size() <= readers);
  }

  std::optional<Term> find_softmax(Term term) {
    for (int step = 0; step < kMostSteps && is_private(term, op_.zero_masked_rows ? 2 : 1); ++step) {
      if (const auto* softmax = term.made_by<ops::Softmax>()) {
        const bool by_row = softmax->axes == Ints{std::ssize(shape(term.value())) - 1};
        return by_row && !softmax->log ? std::optional(term) : std::nullopt;
      }
      if (term.is(Opcode::select) && term[0].is(Opcode::is_nan) && term[0][0] == term[2] && term[1].is(0.0)) {
        op_.zero_masked_rows = true;
        op_.zero_nan_rows = true;
        term = term[2];
      } else if (is_transparent(term)) {
        term = term.is(Opcode::cast) ? term[0] : term.input(0);
      } else {
        break;
      }
    }
    return std::nullopt;
  }

  std::optional<Scores> parse(const Term& term, int steps) {
    if (steps == 0 || --budget_ < 0 || !is_private(term)) return std::nullopt;
    if (term.made_by<ops::MatMul>() != nullptr) return Scores{r_.source.producer(term.value())};
    if (is_transparent(term)) {
      if (term.is(Opcode::cast)) return parse(term[0], steps - 1);
      std::optional<Scores> scores = parse(term.input(0), steps - 1);
      if (scores && scores->bias)
        scores->bias = reshape_bias(scores->bias, shape(term.input(0).value()), shape(term.value()));
      return scores;
    }
    if (const std::optional<Scaled> scaled = as_scaled(term)) {
      std::optional<Scores> scores = parse(scaled->term, steps - 1);
      if (!scores || !(scaled->factor > 0)) return std::nullopt;
      scores->scale *= scaled->factor;
      if (scores->mask_level) *scores->mask_level *= scaled->factor;
      if (scores->bias) scores->bias = ops::apply(b_, Opcode::mul, wide(scores->bias), scaled->factor);
      return scores;
    }
    if (term.is(Opcode::select)) return parse_mask(term, steps - 1);
    return term.is(Opcode::add) || term.is(Opcode::sub) ? parse_sum(term, steps - 1) : std::nullopt;
  }

  std::optional<Scores> parse_sum(const Term& term, int steps) {
    for (size_t i = 0; i < (term.is(Opcode::add) ? 2U : 1U); ++i) {
      std::optional<Scores> scores = parse(term[i], steps);
      if (!scores) continue;
      scores->has_sums = true;
      Value bias = other(term[1 - i]);
      if (term.is(Opcode::sub)) bias = ops::apply(b_, Opcode::neg, {bias});
      scores->bias = scores->bias ? ops::apply(b_, Opcode::add, {wide(scores->bias), wide(bias)}) : bias;
      return scores;
    }
    return std::nullopt;
  }

  std::optional<Scores> parse_mask(const Term& term, int steps) {
    const bool keeps = term[2].constant().has_value();
    const std::optional<double> fill = term[keeps ? 2 : 1].constant();
    std::optional<Scores> scores = fill && *fill < 0 ? parse(term[keeps ? 1 : 2], steps) : std::nullopt;
    if (!scores) return std::nullopt;
    scores->mask_level = std::max(scores->mask_level.value_or(-INFINITY), *fill / 2);
    const Value masked = ops::scalar(b_, DType::f32, *fill);
    const Value kept = scores->bias ? wide(scores->bias) : ops::scalar(b_, DType::f32, 0);
    scores->bias = ops::apply(b_, Opcode::select, {other(term[0]), keeps ? kept : masked, keeps ? masked : kept});
    return scores;
  }

  /// A mask or bias, as small as it can be.
  Value other(const Term& term) {
    others_.push_back(term.value());
    return unbroadcast(b_, term.emit(r_));
  }

  Value wide(Value x) { return ops::cast(b_, x, DType::f32); }

  Value reshape_bias(Value bias, const Shape& from, const Shape& to) {
    if (const std::optional<Value> small = reshaped_operand(b_, bias, from, to)) return *small;
    const Shape own = b_.shape(bias);
    return reshaped(b_, ops::broadcast_to(b_, bias, with_batch(batch_of(from), own)), with_batch(batch_of(to), own));
  }

  /// The queries or keys, with their constant factors moved into the op's scale.
  Value unscaled(Value x, int steps) {
    const Node* node = r_.source.producer(x);
    if (steps == 0 || node == nullptr) return r_[x];
    if (ops::is_view(node->op)) return viewed(b_, node->op, unscaled(node->inputs[0], steps - 1));
    const std::optional<Scaled> scaled = as_scaled(Term(r_.source, x));
    const Value source = scaled ? scaled->term.value() : Value{};
    if (!source || shape(source) != shape(x) || !(scaled->factor > 0) || r_.uses.sole_reader(x) == nullptr)
      return r_[x];
    op_.scale *= scaled->factor;
    return unscaled(source, steps - 1);
  }

  /// The batch and head sizes. Where the model copied its operands to merge the two, they are taken apart again.
  Shape choose_heads(const Shape& batch, const Values& operands) const {
    if (batch.size() >= 2) return {element_count(std::span(batch).first(batch.size() - 1)), batch.back()};
    for (Value operand : operands) {
      if (!is_copying_reshape(b_.graph(), operand)) continue;
      const Shape split = b_.shape(b_.graph().producer(operand)->inputs[0]);
      if (split.size() == 4 && split[0] * split[1] == element_count(batch)) return batch_of(split);
    }
    return {element_count(batch), 1};
  }

  Value by_head(Value x, const Shape& like, const Shape& heads) {
    const Shape own = b_.shape(x);
    return reshaped(b_, ops::broadcast_to(b_, x, with_batch(batch_of(like), own)), with_batch(heads, own));
  }

  Rewriter& r_;
  GraphBuilder& b_;
  ops::Attention op_;
  Values others_;
  int budget_ = 64;
};

}  // namespace

Graph recognize_attention(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, const Node& node) {
    const Value result = node.op.is<ops::MatMul>() ? Matcher(r)(node) : Value{};
    return result ? Values{result} : Values{};
  });
}

Graph share_key_groups(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, const Node& node) -> Values {
    if (!node.op.is<ops::Attention>()) return {};
    GraphBuilder& b = r.builder;
    Values inputs = r[node.inputs];
    const Value keys = groups_of(b, inputs[1]), values = groups_of(b, inputs[2]);
    if (!keys || !values || b.shape(keys)[1] != b.shape(values)[1]) return {};
    const auto squeezed = [&](Value x) {
      const Shape shape = b.shape(x);
      return reshaped(b, x, {shape[0], shape[1], shape[3], shape[4]});
    };
    inputs[1] = squeezed(keys);
    inputs[2] = squeezed(values);
    return b.add(node.op, inputs);
  });
}

}  // namespace camshaft::core::passes
