// A gated activation is often one linear layer, cut in two. As two layers, nothing is left for a kernel of its own.
#include <algorithm>

#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/attention/attention_passes.h"

namespace camshaft::core::passes {
namespace {

class SplitGates {
 public:
  explicit SplitGates(Rewriter& r) : r_(r), b_(r.builder) {}

  Values operator()(const Node& node) {
    const auto* slice = node.op.as<ops::Slice>();
    if (slice == nullptr || !is_half_for_maths(node) || !is_cut_in_two(node.inputs[0])) return {};
    Term term(r_.source, node.inputs[0]);
    const Dim columns = shape(term.value()).back();
    Value bias;
    // Reshapes that keep the columns may lie on either side of the bias.
    while (term.made_by<ops::MatMul>() == nullptr) {
      const bool is_bias = !bias && term.is(Opcode::add) && term[1].value() && is_weight(r_.source, term[1].value());
      if (is_bias) bias = term[1].value();
      if (!is_bias && term.made_by<ops::Reshape>() == nullptr) return {};
      term = is_bias ? term[0] : term.input(0);
      const Value value = term.value();
      if (!value || r_.uses.sole_reader(value) == nullptr || shape(value).empty() || shape(value).back() != columns)
        return {};
    }
    const Node& product = *r_.source.producer(term.value());
    if (shape(term.value()).size() != 2 || !is_weight(r_.source, product.inputs[1])) return {};
    if (bias && (shape(bias).back() != columns || element_count(shape(bias)) != columns)) return {};

    b_.set_origin(product.origin);
    const auto cut = [&](Value v) { return ops::slice_axis(b_, v, 1, slice->starts.back(), slice->sizes.back()); };
    Value half = b_.add1(product.op, {r_[product.inputs[0]], cut(r_[product.inputs[1]])});
    if (bias) half = ops::apply(b_, Opcode::add, {half, cut(reshaped(b_, r_[bias], {1, columns}))});
    return {reshaped(b_, half, slice->sizes)};
  }

 private:
  const Shape& shape(Value value) const { return r_.source.type(value).shape; }

  /// Whether the node takes one half of the last axis, for elementwise maths alone.
  bool is_half_for_maths(const Node& node) const {
    const auto* slice = node.op.as<ops::Slice>();
    if (slice == nullptr || slice->sizes.empty() || r_.uses.is_output(node.outputs[0])) return false;
    const Shape& whole = shape(node.inputs[0]);
    for (size_t axis = 0; axis + 1 < whole.size(); ++axis) {
      if (!takes_whole_axis(*slice, whole, axis)) return false;
    }
    const Dim& size = slice->sizes.back();
    const auto is_maths = [](const Node* reader) { return reader->op.is<ops::Map>(); };
    return size * 2 == whole.back() && size.divisible_by(8) && slice->steps.back() == 1 &&
           (slice->starts.back() == 0 || slice->starts.back() == size) &&
           std::ranges::all_of(r_.uses.readers(node.outputs[0]), is_maths);
  }

  /// Whether its only readers are its two halves, which meet again in one Map.
  bool is_cut_in_two(Value whole) const {
    const std::vector<const Node*>& halves = r_.uses.readers(whole);
    if (halves.size() != 2 || r_.uses.is_output(whole) || !is_half_for_maths(*halves[0]) ||
        !is_half_for_maths(*halves[1])) {
      return false;
    }
    const std::vector<const Node*> first = following_maths(*halves[0]), second = following_maths(*halves[1]);
    return std::ranges::find_first_of(first, second) != first.end();
  }

  std::vector<const Node*> following_maths(const Node& start) const {
    constexpr size_t kMost = 8;
    std::vector<const Node*> maths = {&start};
    for (size_t i = 0; i < maths.size() && maths.size() < kMost; ++i) {
      for (const Node* reader : r_.uses.readers(maths[i]->outputs[0])) {
        if (reader->op.is<ops::Map>() && shape(reader->outputs[0]) == shape(start.outputs[0])) maths.push_back(reader);
      }
    }
    return maths;
  }

  Rewriter& r_;
  GraphBuilder& b_;
};

}  // namespace

Graph split_gates(const Graph& graph) { return rewrite_with<SplitGates>(graph); }

}  // namespace camshaft::core::passes
