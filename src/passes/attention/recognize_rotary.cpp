#include <algorithm>

#include "base/float_types.h"
#include "base/memory.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/attention/attention_passes.h"

namespace camshaft::core::passes {
namespace {

/// In the new graph. All three have one rank.
struct Rotation {
  Value x, cos, sin;
  bool interleaved = false;
  int64_t rotated = 0;
};

Term without_casts(Term term) {
  while (term.is(Opcode::cast) && is_common_float(term.type()) && is_common_float(term[0].type())) term = term[0];
  return term;
}

/// Looks through casts that lose nothing.
Term without_widening(Term term) {
  while (term.is(Opcode::cast) && term.type() == DType::f32 && is_common_float(term[0].type())) term = term[0];
  return term;
}

Term without_reshapes(Term term) {
  while (term.made_by<ops::Reshape>() != nullptr) term = term.input(0);
  return term;
}

std::optional<Term> negated(const Term& term) {
  if (term.is(Opcode::neg)) return term[0];
  const std::optional<Scaled> scaled = as_scaled(term);
  return scaled && scaled->factor == -1 ? std::optional(scaled->term) : std::nullopt;
}

bool are_same_elements(View a, View b) {
  coalesce({&a, 1});
  coalesce({&b, 1});
  return a == b;
}

/// Whether `part` is `count` columns of `whole`, `step` apart from `start` on.
bool has_columns(const Graph& graph, Value whole, Value part, int64_t start, int64_t count, int64_t step = 1) {
  const Strided all = trace(graph, whole), some = trace(graph, part);
  Shape starts(all.view.rank(), 0), steps(all.view.rank(), 1), sizes = all.view.shape;
  starts.back() = start;
  steps.back() = step;
  sizes.back() = count;
  return all.root == some.root && are_same_elements(all.view.sliced(starts, steps, sizes), some.view);
}

class RecognizeRotary {
 public:
  explicit RecognizeRotary(Rewriter& r) : r_(r), b_(r.builder) {}

  Values operator()(const Node& node) {
    if (node.outputs.size() != 1 || !is_common_float(r_.source.type(node.outputs[0]).dtype)) return {};
    const Type& type = r_.source.type(node.outputs[0]);
    std::optional<Rotation> rotation;
    if (node.op.is<ops::Map>()) rotation = as_sum(Term(r_.source, node.outputs[0]));
    if (node.op.is<ops::Concat>() && node.inputs.size() == 2) {
      rotation = as_join(node);
      if (!rotation) rotation = with_rest(node);
    }
    if (!rotation || element_count(b_.shape(rotation->x)) != element_count(type.shape) || is_empty(type.shape))
      return {};
    halve_tables(*rotation);
    found_[node.outputs[0]] = *rotation;
    // The result is rounded to x's type, which must not be narrower than the model's.
    const Node* reader = r_.uses.sole_reader(node.outputs[0]);
    const bool is_rounded = reader != nullptr && reader->op.is<ops::Map>() &&
                            Term(r_.source, reader->outputs[0]).is(Opcode::cast) &&
                            Term(r_.source, reader->outputs[0])[0].value() == node.outputs[0] &&
                            r_.source.type(reader->outputs[0]).dtype == b_.dtype(rotation->x);
    if (!is_rounded) rotation->x = ops::cast(b_, rotation->x, type.dtype);
    const Value rotated = emit(*rotation, rotation->rotated);
    return {ops::cast(b_, reshaped(b_, rotated, type.shape), type.dtype)};
  }

 private:
  const Shape& shape(Value value) const { return r_.source.type(value).shape; }

  /// Whether a concatenation of two parts alternates them. Nothing unless it does that, or joins rows of `pairs`.
  std::optional<bool> alternates(const Node& concat, const Dim& pairs) const {
    const Shape& part = shape(concat.inputs[0]);
    const Dim run = element_count(std::span(part).subspan(concat.op.as<ops::Concat>()->axis));
    if (part != shape(concat.inputs[1]) || (run != 1 && run != pairs)) return std::nullopt;
    return run == 1;
  }

  /// The rotation, if `first` and `second` are the two sides of x's pairs and the tables fit.
  std::optional<Rotation> checked(Rotation rotation, Value first, Value second, int64_t table_columns) {
    Shape table = b_.shape(rotation.x);
    const int64_t pairs = table.back().value() / 2, step = rotation.interleaved ? 2 : 1;
    table.back() = table_columns;
    const auto is_table = [&](Value v) {
      return is_common_float(b_.dtype(v)) && fits(b_.shape(v), table) && b_.shape(v).back() == table_columns;
    };
    if (table.size() > 4 || pairs < 2 || !is_table(rotation.cos) || !is_table(rotation.sin) ||
        !has_columns(b_.graph(), rotation.x, first, 0, pairs, step) ||
        !has_columns(b_.graph(), rotation.x, second, rotation.interleaved ? 1 : pairs, pairs, step)) {
      return std::nullopt;
    }
    rotation.rotated = 2 * pairs;
    return rotation;
  }

  /// x * cos + join(-second, first) * sin.
  std::optional<Rotation> as_sum(const Term& sum) {
    if (!sum.is(Opcode::add) || !sum[0].is(Opcode::mul) || !sum[1].is(Opcode::mul)) return std::nullopt;
    for (size_t order = 0; order < 8; ++order) {
      const Term straight = sum[order % 2], crossed = sum[1 - order % 2];
      const Term turned = without_widening(crossed[order / 2 % 2]), join = without_reshapes(turned);
      if (join.made_by<ops::Concat>() == nullptr || r_.source.producer(join.value())->inputs.size() != 2) continue;
      const Shape& whole = shape(turned.value());
      if (whole != shape(sum.value()) || !whole.back().is_static()) continue;
      const int64_t columns = whole.back().value();
      const std::optional<bool> interleaved = alternates(*r_.source.producer(join.value()), columns / 2);
      const std::optional<Term> second = negated(without_reshapes(join.input(0)));
      if (!interleaved || !second || !second->value()) continue;
      for (const Term& x : {straight[order / 4], without_widening(straight[order / 4])}) {
        if (!x.value() || shape(x.value()) != whole) continue;
        const Rotation rotation{r_[x.value()], table(straight[1 - order / 4]), table(crossed[1 - order / 2 % 2]),
                                *interleaved};
        if (auto found = checked(rotation, r_[join.input(1).value()], r_[second->value()], columns)) return found;
      }
    }
    return std::nullopt;
  }

  /// join(first * cos - second * sin, second * cos + first * sin).
  std::optional<Rotation> as_join(const Node& join) {
    const Term low = without_reshapes(Term(r_.source, join.inputs[0]));
    const Term high = without_reshapes(Term(r_.source, join.inputs[1]));
    if (!low.is(Opcode::sub) || !high.is(Opcode::add)) return std::nullopt;
    for (const Term& term : {low[0], low[1], high[0], high[1]}) {
      if (!term.is(Opcode::mul)) return std::nullopt;
    }
    const auto is_product = [](const Term& product, const Term& x, const Term& y) {
      return (product[0] == x && product[1] == y) || (product[0] == y && product[1] == x);
    };
    for (size_t order = 0; order < 8; ++order) {
      const Term first = low[0][order % 2], cos = low[0][1 - order % 2];
      const Term second = low[1][order / 2 % 2], sin = low[1][1 - order / 2 % 2];
      if (!is_product(high[order / 4], second, cos) || !is_product(high[1 - order / 4], first, sin)) continue;
      const Term slice = without_reshapes(first);
      if (slice.made_by<ops::Slice>() == nullptr || !second.value()) continue;
      Shape whole = shape(first.value());
      if (whole != shape(low.value()) || whole != shape(high.value()) || !whole.back().is_static()) continue;
      const int64_t pairs = whole.back().value();
      const std::optional<bool> interleaved = alternates(join, pairs);
      whole.back() = 2 * pairs;
      const Value x = leading_columns(r_[slice.input(0).value()], whole);
      if (!interleaved || !x) continue;
      if (auto found = checked({x, table(cos), table(sin), *interleaved}, r_[first.value()], r_[second.value()], pairs))
        return found;
    }
    return std::nullopt;
  }

  /// A rotation of some first columns, joined to the others.
  std::optional<Rotation> with_rest(const Node& join) {
    const auto part = found_.find(without_reshapes(Term(r_.source, join.inputs[0])).value());
    if (part == found_.end() || join.op.as<ops::Concat>()->axis + 1 != std::ssize(shape(join.inputs[0]))) return {};
    Rotation rotation = part->second;
    if (b_.graph().made_by<ops::Slice>(rotation.x) == nullptr || b_.shape(rotation.x) != shape(join.inputs[0]))
      return std::nullopt;
    const Value whole = b_.graph().producer(rotation.x)->inputs[0];
    const Dim columns = b_.shape(whole).back(), rotated = b_.shape(rotation.x).back();
    if (b_.shape(whole) != shape(join.outputs[0]) || !columns.is_static() ||
        !has_columns(b_.graph(), whole, rotation.x, 0, rotated.value()) ||
        !has_columns(b_.graph(), whole, r_[join.inputs[1]], rotated.value(), (columns - rotated).value())) {
      return std::nullopt;
    }
    rotation.x = whole;
    return rotation;
  }

  Value table(const Term& term) { return unbroadcast(b_, without_widening(term).emit(r_)); }

  /// A constant table with one value for each pair, if it has that for both of the pair's columns.
  Value by_pair(Value table, const Rotation& rotation) {
    if (!is_weight(b_.graph(), table) || b_.shape(table).back() != rotation.rotated) return {};
    const int64_t pairs = rotation.rotated / 2;
    const auto side = [&](int64_t second) {
      const int64_t start = rotation.interleaved ? second : second * pairs;
      return weight_of(b_.graph(), ops::slice_axis(b_, table, -1, start, pairs, rotation.interleaved ? 2 : 1));
    };
    const Tensor first = side(0);
    return bytes_of(first) == bytes_of(side(1)) ? b_.constant(first) : Value{};
  }

  /// Kernels may read more bytes of the tables than of x. All the layers of a model share them.
  void halve_tables(Rotation& rotation) {
    const auto [entry, is_new] =
        halved_.try_emplace({rotation.cos, rotation.sin, rotation.interleaved, rotation.rotated});
    if (is_new) entry->second = {by_pair(rotation.cos, rotation), by_pair(rotation.sin, rotation)};
    if (entry->second.first && entry->second.second) std::tie(rotation.cos, rotation.sin) = entry->second;
  }

  /// `x` as `to`, by a reshape or by dropping last columns. Nothing if neither will do.
  Value leading_columns(Value x, const Shape& to) {
    const Shape from = b_.shape(x);
    if (element_count(from) == element_count(to)) return reshaped(b_, x, to);
    if (from.size() != to.size() || !std::equal(to.begin(), to.end() - 1, from.begin())) return {};
    return is_at_most(to.back(), from.back()) == 1 ? ops::slice_axis(b_, x, -1, 0, to.back()) : Value{};
  }

  /// The input, gain and epsilon of the RMS norm of each row that makes `x`, if one does.
  struct RowNorm {
    Value x, gain;
    double epsilon;
  };
  std::optional<RowNorm> as_norm(Value x) {
    const Term term = without_casts(Term(b_.graph(), x));
    for (size_t i = 0; i < (term.is(Opcode::mul) ? 2 : 1); ++i) {
      const Term normed = term.is(Opcode::mul) ? without_casts(term[i]) : term;
      const auto* norm = normed.made_by<ops::Norm>();
      if (norm == nullptr || norm->center || norm->axes != Ints{std::ssize(b_.shape(x)) - 1}) continue;
      const Value input = without_widening(normed.input(0)).value();
      const Value gain = term.is(Opcode::mul) ? without_widening(term[1 - i]).value() : Value{};
      if (!input || b_.type(input) != b_.type(x) || (term.is(Opcode::mul) && !gain)) continue;
      const double epsilon = norm->epsilon;
      return RowNorm{input, gain ? gain : ops::fit(b_, ops::scalar(b_, DType::f32, 1), b_.shape(x)), epsilon};
    }
    return std::nullopt;
  }

  /// It works in the order in which x is stored, and on each part of x that has a norm of its own.
  Value emit(const Rotation& rotation, int64_t rotated) {
    const Node* producer = b_.graph().producer(rotation.x);
    const Node source = producer != nullptr ? *producer : Node{};
    const Shape whole = b_.shape(rotation.x);
    const auto last = std::ssize(whole) - 1;
    if (const auto* transpose = source.op.as<ops::Transpose>();
        transpose != nullptr && transpose->order[last] == last) {
      const Ints back = ops::inverse_order(transpose->order);
      const Rotation stored{source.inputs[0], transposed(b_, rotation.cos, back), transposed(b_, rotation.sin, back),
                            rotation.interleaved};
      return transposed(b_, emit(stored, rotated), transpose->order);
    }
    const auto* concat = source.op.as<ops::Concat>();
    const auto is_normed = [&](Value part) { return as_norm(part).has_value(); };
    if (concat != nullptr && concat->axis != last && std::ranges::all_of(source.inputs, is_normed)) {
      Values parts;
      Dim start = 0;
      for (const Value part : source.inputs) {
        const Dim size = b_.shape(part)[concat->axis];
        const auto cut = [&](Value v) {
          return b_.shape(v)[concat->axis] == 1 ? v : ops::slice_axis(b_, v, concat->axis, start, size);
        };
        parts.push_back(emit({part, cut(rotation.cos), cut(rotation.sin), rotation.interleaved}, rotated));
        start = start + size;
      }
      return ops::concat(b_, parts, concat->axis);
    }
    ops::Rotary op{rotated, rotation.interleaved};
    Values inputs = {rotation.x, rotation.cos, rotation.sin};
    if (const std::optional<RowNorm> norm = as_norm(rotation.x)) {
      op.normalizes = true;
      op.epsilon = norm->epsilon;
      inputs[0] = norm->x;
      inputs.push_back(norm->gain);
    }
    for (Value& input : inputs) {
      Shape four = b_.shape(input);
      four.insert(four.begin(), 4 - four.size(), 1);
      input = reshaped(b_, input, four);
    }
    return reshaped(b_, b_.add1(op, inputs), whole);
  }

  Rewriter& r_;
  GraphBuilder& b_;
  /// By their results in the source.
  std::map<Value, Rotation> found_;
  std::map<std::tuple<Value, Value, bool, int64_t>, std::pair<Value, Value>> halved_;
};

}  // namespace

Graph recognize_rotary(const Graph& graph) { return rewrite_with<RecognizeRotary>(graph); }

}  // namespace camshaft::core::passes
