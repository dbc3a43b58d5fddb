#include "passes/attention/bias_expression.h"

#include <algorithm>
#include <map>

#include "ir/expr_edit.h"
#include "ops/flex_attention.h"
#include "ops/make.h"
#include "ops/pointwise.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"

namespace camshaft::core::passes {
namespace {

constexpr int kMostMaps = 12;
constexpr size_t kMostViews = 8;

bool hides(const Instruction& i) {
  return i.opcode == Opcode::constant && is_float(i.type) && i.real <= ops::kHidingBias;
}

/// A Map and the views after it, the first of them last.
struct ViewedMap {
  Node map;
  std::vector<Node> views;
};

std::optional<ViewedMap> viewed_map(const Graph& graph, Value value) {
  std::vector<Node> views;
  for (const Node* node = graph.producer(value); node != nullptr && views.size() <= kMostViews;
       node = graph.producer(node->inputs[0])) {
    if (node->op.is<ops::Map>() && !node->inputs.empty()) return ViewedMap{*node, std::move(views)};
    if (!ops::is_view(node->op)) break;
    views.push_back(*node);
  }
  return std::nullopt;
}

/// Whether a constant that hides keys may reach the value.
bool may_hide(const Graph& graph, Value value, int steps = 4) {
  const std::optional<ViewedMap> source = is_float(graph.type(value).dtype) ? viewed_map(graph, value) : std::nullopt;
  if (!source || steps == 0) return false;
  return std::ranges::any_of(source->map.op.as<ops::Map>()->expr.code(), hides) ||
         std::ranges::any_of(source->map.inputs, [&](Value input) { return may_hide(graph, input, steps - 1); });
}

/// Whether the maths is too slow to repeat for each score.
bool is_slow(const Expr& expr) {
  return std::ranges::any_of(expr.code(),
                             [](const Instruction& i) { return info(i.opcode).is_costly || size_of(i.type) == 8; });
}

class Tracer {
 public:
  Tracer(GraphBuilder& b, const Shape& shape) : b_(b), shape_(shape) {}

  /// The value, which has four axes, or five if the keys are split.
  Reg trace_back(Value value, bool is_condition) {
    if (const auto known = registers_.find(value); known != registers_.end()) return known->second;
    const std::optional<ViewedMap> source = viewed_map(b_.graph(), value);
    const std::optional<Values> inputs = source && --budget_ >= 0 && is_inlined(value, source->map, is_condition)
                                             ? viewed_inputs(*source)
                                             : std::nullopt;
    if (!inputs) return registers_[value] = load(value);
    const bool is_mask = is_condition || may_hide(b_.graph(), value);
    return registers_[value] = expr.splice(source->map.op.as<ops::Map>()->expr, [&](const Instruction& leaf) {
      return trace_back((*inputs)[leaf.integer], is_mask && !is_float(leaf.type));
    });
  }

  Expr expr;
  Values operands;
  int64_t key_columns = 0;

 private:
  Reg load(Value value) {
    operands.push_back(value);
    return expr.load(std::ssize(operands) - 1, b_.dtype(value));
  }

  /// A mask is evaluated once, into bits. Other maths is repeated for each score, which pays only where storing its
  /// result would give each head a matrix of its own, and its operands are no more to read.
  bool is_inlined(Value value, const Node& map, bool is_condition) const {
    const Shape own = unsplit(b_.shape(value));
    if (is_condition) return own == shape_;
    if (may_hide(b_.graph(), value)) return true;
    if (own != shape_ || own[1] == 1 || own[2] == 1 || is_slow(map.op.as<ops::Map>()->expr)) return false;
    const Shape& result = b_.graph().type(map.outputs[0]).shape;
    size_t bytes = 0;
    for (const Value input : map.inputs) {
      const bool is_stored_whole = b_.shape(input) == result && b_.graph().made_by<ops::Map>(input) == nullptr;
      bytes += is_stored_whole ? size_of(b_.dtype(input)) : 0;
    }
    return bytes <= size_of(b_.dtype(value));
  }

  static Shape unsplit(Shape shape) {
    if (shape.size() == 5) shape = {shape[0], shape[1], shape[2], shape[3] * shape[4]};
    return shape;
  }

  std::optional<Values> viewed_inputs(const ViewedMap& source) {
    Values inputs = source.map.inputs;
    for (auto view = source.views.rbegin(); view != source.views.rend(); ++view) {
      for (Value& input : inputs) {
        input = viewed_operand(*view, input, &*view == &source.views.front());
        if (!input) return std::nullopt;
      }
    }
    return inputs;
  }

  /// What the view makes of an operand that is broadcast to the view's input. Nothing if that must be stored.
  Value viewed_operand(const Node& view, Value operand, bool is_last) {
    const Shape from = b_.shape(view.inputs[0]), to = b_.shape(view.outputs[0]), own = b_.shape(operand);
    if (view.op.is<ops::Transpose>()) return viewed(b_, view.op, operand);
    if (view.op.is<ops::Broadcast>()) return fits(own, to) ? operand : Value{};
    if (const auto* given = view.op.as<ops::Slice>()) {
      ops::Slice slice = *given;
      for (size_t axis = 0; axis < own.size(); ++axis) {
        if (own[axis] != 1) continue;
        slice.starts[axis] = 0;
        slice.steps[axis] = slice.sizes[axis] = 1;
      }
      return viewed(b_, slice, operand);
    }
    if (const std::optional<Value> moved = reshaped_operand(b_, operand, from, to)) return *moved;
    // The keys may be the pixels of an image, with one operand for its rows and another for its columns.
    if (!is_last || to.size() != 4 || from.empty() || !from.back().is_static()) return {};
    const int64_t columns = from.back().value();
    if (columns < 2 || !to[3].divisible_by(columns) || (key_columns != 0 && key_columns != columns)) return {};
    const Shape split = {to[0], to[1], to[2], floor_div(to[3], columns), columns};
    const std::optional<Value> moved = reshaped_operand(b_, operand, from, split);
    if (!moved || (b_.shape(*moved)[3] != 1 && b_.shape(*moved)[4] != 1)) return {};
    key_columns = columns;
    return *moved;
  }

  GraphBuilder& b_;
  Shape shape_;
  int budget_ = kMostMaps;
  std::map<Value, Reg> registers_;
};

/// Takes a bias apart into its mask and the rest. A missing part is zero.
class Splitter {
 public:
  struct Parts {
    std::optional<Reg> mask = {}, shown = {};
  };

  Splitter(const Graph& graph, Expr& expr, const Values& operands) : graph_(graph), e_(expr), operands_(operands) {}

  Parts split(Reg reg) {
    const Instruction i = e_[reg];
    if (i.opcode == Opcode::constant && i.real == 0) return {};
    if (i.opcode == Opcode::load) return split_operand(reg, operands_[i.integer]);
    if (i.opcode == Opcode::cast && i.type == DType::f32 && is_float(e_[i.args[0]].type)) return split(i.args[0]);
    if (i.opcode == Opcode::add) {
      const Parts a = split(i.args[0]), b = split(i.args[1]);
      return {sum(a.mask, b.mask), sum(a.shown, b.shown)};
    }
    for (size_t kept = 1; kept <= 2 && i.opcode == Opcode::select; ++kept) {
      if (!hides(e_[i.args[3 - kept]])) continue;
      const Parts inner = split(i.args[kept]);
      std::array<Reg, 3> args = i.args;
      args[3 - kept] = wide(args[3 - kept]);
      args[kept] = inner.mask ? *inner.mask : e_.constant(DType::f32, 0);
      return {e_.apply(Opcode::select, args[0], args[1], args[2]), inner.shown};
    }
    // Such as (1 - mask) * lowest.
    if (std::ranges::any_of(Expr(e_).finish(reg).code(), hides)) return {wide(reg)};
    return {std::nullopt, wide(reg)};
  }

 private:
  Reg wide(Reg reg) { return e_.cast(reg, DType::f32); }

  std::optional<Reg> sum(std::optional<Reg> a, std::optional<Reg> b) {
    if (a && b) return e_.apply(Opcode::add, *a, *b);
    return a ? a : b;
  }

  Parts split_operand(Reg reg, Value operand) {
    const Shape& shape = graph_.type(operand).shape;
    const Value root = trace(graph_, operand).root;
    // A bias with a matrix for each head is seldom a mask, and would cost as much to summarise as to read.
    bool may_be_mask = shape.size() == 4 && shape[1] == 1 && shape[3] != 1;
    if (const Tensor* constant = graph_.constant(root); constant != nullptr && may_be_mask) {
      const std::vector<double> values = to_doubles(*constant);
      const auto hidden = std::ranges::count_if(values, [](double x) { return x <= ops::kHidingBias; });
      if (hidden > 0 && hidden + std::ranges::count(values, 0.0) == std::ssize(values)) return {wide(reg)};
      may_be_mask = hidden > 0;
    } else if (graph_.made_by<ops::Map>(root) != nullptr) {
      may_be_mask = may_be_mask && may_hide(graph_, operand);
    }
    const Reg x = wide(reg);
    if (!may_be_mask) return {std::nullopt, x};
    const Reg is_hidden = e_.apply(Opcode::less_equal, x, e_.constant(DType::f32, ops::kHidingBias));
    return {e_.apply(Opcode::select, is_hidden, x, e_.constant(DType::f32, 0)), x};
  }

  const Graph& graph_;
  Expr& e_;
  const Values& operands_;
};

/// Kernels read a matrix of biases by rows or by columns.
Value with_dense_rows(GraphBuilder& b, Value operand) {
  const View view = trace(b.graph(), operand).view;
  if (view.rank() != 4 || view.strides[2] == 0 || view.strides[3] == 0 || view.strides[3] == 1) return operand;
  if (is_weight(b.graph(), operand)) return b.constant(weight_of(b.graph(), operand));
  if (view.strides[2] == 1) return operand;
  return b.add1(ops::Map{bare_load(0, b.dtype(operand))}, {operand});
}

}  // namespace

BiasExpression BiasExpression::of(GraphBuilder& b, Value bias) {
  Tracer tracer(b, b.shape(bias));
  Expr& expr = tracer.expr;
  const Reg whole = expr.cast(tracer.trace_back(bias, false), DType::f32);
  const Splitter::Parts parts = Splitter(b.graph(), expr, tracer.operands).split(whole);
  BiasExpression result{Expr(expr).finish(whole)};
  const auto is_split = [&](Value operand) { return b.rank(operand) == 5; };
  if (std::ranges::any_of(tracer.operands, is_split)) result.key_columns = tracer.key_columns;
  if (parts.mask) result.mask = Expr(expr).finish(*parts.mask);
  if (parts.shown) result.shown = Expr(expr).finish(*parts.shown);
  for (size_t i = 0; i < tracer.operands.size(); ++i) {
    const Value operand = tracer.operands[i];
    const auto index = static_cast<int64_t>(i);
    if (is_split(operand) && result.mask.loads(index)) result.mask = {};
    result.operands.push_back(result.shown.loads(index) ? with_dense_rows(b, operand) : operand);
  }
  return result;
}

}  // namespace camshaft::core::passes
