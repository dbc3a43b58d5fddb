#include <algorithm>

#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"
#include "ops/views.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// Fast kernels need rows of whole vectors, so widths that are multiples of this are merged only with each other.
constexpr int64_t kAlignment = 8;
constexpr size_t kMostMerged = 16;

/// x * weights + bias.
struct Projection {
  const Node* gemm;
  const Node* last;  ///< The addition of the bias, if there is one.
  Value bias;
  int64_t width;
};

struct Siblings {
  std::vector<Projection> members;
  Value merged;
};

class MergeProjections {
 public:
  explicit MergeProjections(Rewriter& r) : r_(r), b_(r.builder), member_of_(r.source) {
    std::map<std::tuple<Value, std::string, bool>, size_t> open;
    for (const Node& node : r.source.nodes()) {
      const std::optional<Projection> projection = as_projection(node);
      if (!projection) continue;
      const std::tuple key(node.inputs[0], format_of(node), projection->width % kAlignment == 0);
      const size_t set = open.try_emplace(key, sets_.size()).first->second;
      if (set == sets_.size()) sets_.emplace_back();
      sets_[set].members.push_back(*projection);
      member_of_[projection->last->outputs[0]] = set;
      if (sets_[set].members.size() == kMostMerged) open.erase(key);
    }
  }

  Values operator()(const Node& node) {
    const std::optional<size_t> index = node.outputs.size() == 1 ? member_of_[node.outputs[0]] : std::nullopt;
    if (!index || sets_[*index].members.size() < 2) return {};
    Siblings& set = sets_[*index];
    if (!set.merged) set.merged = merge(set.members);
    b_.set_origin(node.origin);
    int64_t start = 0;
    auto member = set.members.begin();
    for (; member->last->outputs != node.outputs; ++member) start += member->width;
    return {ops::slice_axis(b_, set.merged, 1, start, member->width)};
  }

 private:
  /// Equal for layers whose weights can be joined.
  std::string format_of(const Node& node) const {
    std::string format = node.op.str();
    for (const Value input : node.inputs) format += name_of(r_.source.type(input).dtype);
    return node.op.is<ops::MatMul>() ? format : format + r_.source.type(node.inputs[1]).shape[1].str();
  }

  std::optional<Projection> as_projection(const Node& node) const {
    if (!node.op.is<ops::MatMul>() && !node.op.is<ops::QuantizedMatMul>()) return std::nullopt;
    if (r_.source.type(node.inputs[0]).rank() != 2 || is_weight(r_.source, node.inputs[0])) return std::nullopt;
    const auto is_known = [&](Value part) {
      return is_weight(r_.source, part) && !is_empty(r_.source.type(part).shape);
    };
    if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known)) return std::nullopt;
    Projection projection{&node, &node, {}, r_.source.type(node.outputs[0]).shape[1].value()};
    take_bias(projection);
    // Further maths is better left in the GEMM's own epilogue, and an output would have to be copied.
    const Value result = projection.last->outputs[0];
    const auto& readers = r_.uses.readers(result);
    const bool only_maps =
        std::all_of(readers.begin(), readers.end(), [](auto* n) { return n->op.template is<ops::Map>(); });
    return only_maps || r_.uses.is_output(result) ? std::nullopt : std::optional(projection);
  }

  void take_bias(Projection& projection) const {
    const Value gemm = projection.gemm->outputs[0];
    const Node* reader = r_.uses.sole_reader(gemm);
    if (reader == nullptr || !reader->op.is<ops::Map>()) return;
    const Term sum(r_.source, reader->outputs[0]);
    for (size_t i = 0; i < 2 && sum.is(Opcode::add); ++i) {
      const Value bias = sum[1 - i].value();
      if (sum[i].value() != gemm || !bias || !is_weight(r_.source, bias)) continue;
      if (r_.source.type(bias).shape == Shape{1, projection.width}) {
        projection.last = reader;
        projection.bias = bias;
      }
    }
  }

  /// Weights that are all stored transposed are joined as they are stored, which is a plain copy.
  Value side_by_side(Values weights) {
    const auto is_transposed = [&](Value part) { return b_.graph().made_by<ops::Transpose>(part) != nullptr; };
    if (!std::all_of(weights.begin(), weights.end(), is_transposed)) return ops::concat(b_, weights, 1);
    for (Value& part : weights) part = transposed(b_, part, {1, 0});
    return transposed(b_, ops::concat(b_, weights, 0), {1, 0});
  }

  Value merge(const std::vector<Projection>& members) {
    const Node& first = *members[0].gemm;
    const DType type = r_.source.type(first.outputs[0]).dtype;
    Origin origin;
    std::vector<Values> weights(first.inputs.size() - 1);
    Values biases;
    for (const Projection& member : members) {
      merge_origin(origin, member.gemm->origin);
      merge_origin(origin, member.last->origin);
      for (size_t i = 0; i < weights.size(); ++i)
        weights[i].push_back(copy_weight(b_, r_.source, member.gemm->inputs[i + 1]));
      biases.push_back(member.bias ? copy_weight(b_, r_.source, member.bias)
                                   : b_.constant(Tensor(type, {1, member.width})));
    }
    b_.set_origin(std::move(origin));
    Values inputs = {r_[first.inputs[0]]};
    for (const Values& parts : weights)
      inputs.push_back(first.op.is<ops::MatMul>() ? side_by_side(parts) : ops::concat(b_, parts, 0));
    const Value gemm = b_.add1(first.op, inputs);
    if (std::none_of(members.begin(), members.end(), [](const Projection& p) { return bool{p.bias}; })) return gemm;
    return ops::apply(b_, Opcode::add, {gemm, ops::concat(b_, biases, 1)});
  }

  Rewriter& r_;
  GraphBuilder& b_;
  std::vector<Siblings> sets_;
  PerValue<std::optional<size_t>> member_of_;
};

}  // namespace

Graph merge_projections(const Graph& graph) { return rewrite_with<MergeProjections>(graph); }

}  // namespace camshaft::core::passes
