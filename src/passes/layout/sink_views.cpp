#include <algorithm>

#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

constexpr size_t kMostViews = 8;

/// What lies behind a value's reshapes and transposes.
enum class Producer : uint8_t {
  stored,   ///< Something that is written to memory whatever happens.
  fusible,  ///< An op that can take its readers' maths into its own kernel.
  gemm,     ///< Likewise, but its fast kernels need operands that are contiguous in the last axis.
};

class SinkViews {
 public:
  explicit SinkViews(Rewriter& r) : r_(r), b_(r.builder), depth_(depths(r.source)), producer_(r.source) {
    const PerValue<bool> only_maps = read_only_by_maps();
    for (const Node& node : r.source.nodes()) {
      if (node.outputs.size() == 1 && only_maps[node.outputs[0]]) producer_[node.outputs[0]] = classify(node);
    }
  }

  Values operator()(const Node& node) {
    if (is_rearrangement(node.op)) return {viewed(b_, node.op, r_[node.inputs[0]])};
    if (!node.op.is<ops::Map>() || is_empty(r_.source.type(node.outputs[0]).shape)) return {};
    const std::optional<size_t> main = main_input(node);
    if (!main) return {};
    const Value result = sink(node.op, r_[node.inputs], *main, producer_[node.inputs[*main]], kMostViews, false);
    return result ? Values{result} : Values{};
  }

 private:
  PerValue<bool> read_only_by_maps() const {
    PerValue<bool> result(r_.source, true);
    for (const NamedValue& output : r_.source.outputs()) result[output.value] = false;
    for (auto node = r_.source.nodes().rbegin(); node != r_.source.nodes().rend(); ++node) {
      if (node->op.is<ops::Map>() || (is_rearrangement(node->op) && result[node->outputs[0]])) continue;
      for (Value input : node->inputs) result[input] = false;
    }
    return result;
  }

  Producer classify(const Node& node) const {
    if (is_rearrangement(node.op)) return producer_[node.inputs[0]];
    if (is_product(node.op)) return Producer::gemm;
    if (!node.op.is<ops::Map>()) return ops::Fused::takes_epilogue(node.op) ? Producer::fusible : Producer::stored;
    const std::optional<size_t> main = main_input(node);
    return main ? std::max(Producer::fusible, producer_[node.inputs[*main]]) : Producer::fusible;
  }

  /// The full-sized input whose layout the Map should take.
  std::optional<size_t> main_input(const Node& node) const {
    const Shape& shape = r_.source.type(node.outputs[0]).shape;
    const auto merit = [&](Value v) {
      return std::tuple(producer_[v] != Producer::stored, producer_[v] == Producer::gemm, depth_[v]);
    };
    std::optional<size_t> best;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (r_.source.type(node.inputs[i]).shape != shape) continue;
      if (!best || merit(node.inputs[i]) > merit(node.inputs[*best])) best = i;
    }
    return best;
  }

  /// The Map, computed as far above the views of `operands[main]` as pays. `passed` says that it has moved already.
  Value sink(const Op& map, const Values& operands, size_t main, Producer producer, size_t steps, bool passed) {
    const Node* node = b_.graph().producer(operands[main]);
    if (node == nullptr || !is_rearrangement(node->op)) {
      const bool fuses = passed && producer != Producer::stored && !b_.is_known(operands[main]) &&
                         (producer != Producer::gemm || contiguous_rows(operands));
      return fuses ? b_.add1(map, operands) : Value{};
    }
    const Op view = node->op;
    const bool copies = is_copying_reshape(b_.graph(), operands[main]);
    if (steps == 0 || (producer == Producer::stored && !copies)) return {};
    const std::optional<Values> above = undo(view, operands, main);
    if (!above) return {};
    Value result = sink(map, *above, main, producer, steps - 1, true);
    if (!result && copies) result = b_.add1(map, *above);  // The Map itself makes the copy.
    return result ? viewed(b_, view, result) : Value{};
  }

  /// The operands as they are before `view`, which made `operands[main]`. Nothing if that needs a new copy.
  std::optional<Values> undo(const Op& view, const Values& operands, size_t main) {
    const Value source = b_.graph().producer(operands[main])->inputs[0];
    const Shape from = b_.shape(operands[main]), to = b_.shape(source);
    Values result;
    for (Value operand : operands) {
      if (operand == operands[main]) {
        result.push_back(source);
      } else if (const auto* transpose = view.as<ops::Transpose>()) {
        result.push_back(transposed(b_, operand, ops::inverse_order(transpose->order)));
      } else {
        const std::optional<Value> moved = reshaped_operand(b_, operand, from, to);
        if (!moved || (is_copying_reshape(b_.graph(), *moved) && !is_copying_reshape(b_.graph(), operand))) return {};
        result.push_back(*moved);
      }
    }
    return result;
  }

  bool contiguous_rows(const Values& operands) const {
    return std::all_of(operands.begin(), operands.end(), [&](Value operand) {
      const View view = trace(b_.graph(), operand).view;
      return view.rank() == 0 || view.strides.back() == 0 || view.strides.back() == 1;
    });
  }

  Rewriter& r_;
  GraphBuilder& b_;
  PerValue<int> depth_;
  PerValue<Producer> producer_;
};

}  // namespace

Graph sink_views(const Graph& graph) { return rewrite_with<SinkViews>(graph); }

}  // namespace camshaft::core::passes
