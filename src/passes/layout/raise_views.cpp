// Elementwise maths with no op of its own to fuse into can still fuse into its reader, once no view lies between them.
#include <algorithm>

#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/fusion/groups.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

constexpr size_t kMostViews = 4;

class RaiseViews {
 public:
  explicit RaiseViews(Rewriter& r) : r_(r), b_(r.builder), groups_(r.source, r.uses) {}

  Values operator()(const Node& last) {
    if (!is_rearrangement(last.op) || !can_take_maths(last.outputs[0])) return {};
    views_.clear();
    root_ = last.outputs[0];
    for (const Node* node = &last; node != nullptr && is_rearrangement(node->op); node = r_.source.producer(root_)) {
      if (views_.size() == kMostViews || is_copying_reshape(r_.source, root_)) return {};
      views_.insert(views_.begin(), node);
      root_ = node->inputs[0];
      if (r_.uses.sole_reader(root_) == nullptr) return {};
    }
    if (r_.source.made_by<ops::Map>(root_) == nullptr || groups_.anchor(root_)) return {};
    raised_.clear();
    const Value result = raise(root_);
    return result && b_.shape(result) == r_.source.type(last.outputs[0]).shape ? Values{result} : Values{};
  }

 private:
  /// Whether the reader can absorb more maths. A group with an anchor is left alone: more operands would slow its
  /// epilogue.
  bool can_take_maths(Value value) const {
    const Node* reader = r_.uses.sole_reader(value);
    if (reader == nullptr || is_empty(r_.source.type(value).shape)) return false;
    if (!reader->op.is<ops::Map>()) return ops::Fused::takes_prologue(reader->op);
    const Value group = groups_.root(reader->outputs[0]);
    return r_.source.type(group).shape == r_.source.type(value).shape && !groups_.anchor(group);
  }

  /// `value`, or the maths that makes it, as the views leave it. Nothing if an operand would have to be copied.
  Value raise(Value value) {
    if (const auto known = raised_.find(value); known != raised_.end()) return known->second;
    const Value result = groups_.root(value) == root_ ? raise_map(value) : viewed_operand(r_[value]);
    raised_[value] = result;
    return result;
  }

  Value raise_map(Value value) {
    const Node& map = *r_.source.producer(value);
    Values operands;
    for (Value input : map.inputs) {
      operands.push_back(raise(input));
      if (!operands.back()) return {};
    }
    b_.set_origin(map.origin);
    return b_.add1(map.op, operands);
  }

  Value viewed_operand(Value operand) {
    for (const Node* view : views_) {
      if (const auto* transpose = view->op.as<ops::Transpose>()) {
        operand = transposed(b_, operand, transpose->order);
        continue;
      }
      const std::optional<Value> moved =
          reshaped_operand(b_, operand, r_.source.type(view->inputs[0]).shape, r_.source.type(view->outputs[0]).shape);
      if (!moved || (is_copying_reshape(b_.graph(), *moved) && !is_copying_reshape(b_.graph(), operand))) return {};
      operand = *moved;
    }
    return operand;
  }

  Rewriter& r_;
  GraphBuilder& b_;
  Groups groups_;
  std::vector<const Node*> views_;
  Value root_;
  std::map<Value, Value> raised_;
};

}  // namespace

Graph raise_views(const Graph& graph) { return rewrite_with<RaiseViews>(graph); }

}  // namespace camshaft::core::passes
