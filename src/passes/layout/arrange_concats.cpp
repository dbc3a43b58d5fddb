// A concatenation is free where its parts can be written in place, and otherwise costs a copy of each.
#include <algorithm>

#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/rotary.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// Maths that is done part by part costs a launch for each part.
constexpr size_t kMostParts = 4;

class Concats {
 public:
  explicit Concats(Rewriter& r) : r_(r), b_(r.builder), divisible_(r.source) {}

  Values operator()(const Node& node) {
    if (const auto* concat = node.op.as<ops::Concat>()) {
      divisible_[node.outputs[0]] = is_divisible(node);
      return {join(concat->axis, r_[node.inputs])};
    }
    const Value result = node.op.is<ops::Map>()     ? divide_map(node)
                         : node.op.is<ops::Slice>() ? divide_slice(node)
                                                    : Value{};
    if (!result) return {};
    divisible_[node.outputs[0]] = true;
    return {result};
  }

 private:
  /// Whether the maths after a concatenation can be done part by part at no cost: each part is copied anyway, or is
  /// computed for it alone.
  bool is_divisible(const Node& concat) const {
    return concat.inputs.size() <= kMostParts &&
           std::all_of(concat.inputs.begin(), concat.inputs.end(), [&](Value part) {
             const Strided strided = trace(r_.source, part);
             if (b_.is_known(r_[part]) || r_.source.constant(strided.root) != nullptr || !strided.view.is_dense())
               return true;
             const Node* node = r_.source.producer(strided.root);
             return node != nullptr && r_.uses.sole_reader(part) != nullptr &&
                    r_.uses.sole_reader(strided.root) != nullptr &&
                    (node->op.is<ops::Map>() || node->op.is<ops::Rotary>() || is_product(node->op) ||
                     is_copying_reshape(r_.source, strided.root));
           });
  }

  /// Joins slices that lie side by side in one tensor.
  Values with_adjacent_slices_merged(int64_t axis, const Values& parts) {
    Values result;
    for (Value part : parts) {
      const Graph& graph = b_.graph();
      const auto* left = result.empty() ? nullptr : graph.made_by<ops::Slice>(result.back());
      const auto* right = graph.made_by<ops::Slice>(part);
      if (left != nullptr && right != nullptr &&
          graph.producer(result.back())->inputs == graph.producer(part)->inputs) {
        ops::Slice both = *left;
        both.starts[axis] = left->starts[axis] + left->sizes[axis] * left->steps[axis];
        if (both.starts == right->starts && both.steps == right->steps) {
          both.starts[axis] = left->starts[axis];
          both.sizes[axis] = left->sizes[axis] + right->sizes[axis];
          result.back() = viewed(b_, both, graph.producer(part)->inputs[0]);
          continue;
        }
      }
      result.push_back(part);
    }
    return result;
  }

  /// A list that grows by one part at a time, as in DenseNet, becomes nested joins, which all share one buffer.
  Value join(int64_t axis, const Values& all) {
    Values parts = with_adjacent_slices_merged(axis, all);
    const auto earlier = joined_.find({axis, Values(all.begin(), all.end() - 1)});
    if (earlier != joined_.end()) parts = {earlier->second, all.back()};
    const Value result = ops::concat(b_, parts, axis);
    joined_[{axis, all}] = result;
    return result;
  }

  /// The axis and parts of a divisible value.
  std::optional<std::pair<int64_t, Values>> parts_of(Value source) const {
    const auto* concat = divisible_[source] ? b_.graph().made_by<ops::Concat>(r_[source]) : nullptr;
    if (concat == nullptr) return std::nullopt;
    return std::pair(concat->axis, b_.graph().producer(r_[source])->inputs);
  }

  Value divide_map(const Node& map) {
    const Shape& shape = r_.source.type(map.outputs[0]).shape;
    for (size_t i = 0; i < map.inputs.size(); ++i) {
      const Value input = map.inputs[i];
      if (!parts_of(input) || r_.uses.sole_reader(input) == nullptr || r_.source.type(input).shape != shape) continue;
      return map_by_parts(map.op, r_[map.inputs], i, 2);
    }
    return {};
  }

  Value map_by_parts(const Op& map, const Values& operands, size_t joined, int levels) {
    const auto* concat = b_.graph().made_by<ops::Concat>(operands[joined]);
    if (concat == nullptr || levels == 0) return b_.add1(map, operands);
    const int64_t axis = concat->axis;
    Values parts = b_.graph().producer(operands[joined])->inputs;
    Dim start = 0;
    for (Value& part : parts) {
      const Dim size = b_.shape(part)[axis];
      Values pieces;
      for (Value operand : operands)
        pieces.push_back(operand == operands[joined] ? part : piece(operand, axis, start, size));
      part = map_by_parts(map, pieces, joined, levels - 1);
      start = start + size;
    }
    return ops::concat(b_, parts, axis);
  }

  Value piece(Value operand, int64_t axis, const Dim& start, const Dim& size) {
    ops::Slice slice{Shape(b_.rank(operand), 0), Shape(b_.rank(operand), 1), b_.shape(operand)};
    if (slice.sizes[axis] == 1) return operand;
    slice.starts[axis] = start;
    slice.sizes[axis] = size;
    return viewed(b_, slice, operand);
  }

  /// Slices each part in place of the whole, so that concatenations along two axes in turn, as in a roll, copy each
  /// element only once.
  Value divide_slice(const Node& node) {
    const auto found = parts_of(node.inputs[0]);
    const auto& readers = r_.uses.readers(node.inputs[0]);
    const auto is_joined = [&](const Node* reader) {
      const Node* next = reader->op.is<ops::Slice>() ? r_.uses.sole_reader(reader->outputs[0]) : nullptr;
      return next != nullptr && next->op.is<ops::Concat>();
    };
    if (!found || r_.uses.is_output(node.inputs[0]) || readers.size() > 2 ||
        !std::all_of(readers.begin(), readers.end(), is_joined))
      return {};
    auto [axis, parts] = *found;
    ops::Slice slice = *node.op.as<ops::Slice>();
    const auto is_copied = [&](Value part) { return b_.graph().made_by<ops::Slice>(part) != nullptr; };
    if (!takes_whole_axis(slice, r_.source.type(node.inputs[0]).shape, axis) ||
        !std::all_of(parts.begin(), parts.end(), is_copied))
      return {};
    for (Value& part : parts) {
      slice.sizes[axis] = b_.shape(part)[axis];
      part = viewed(b_, slice, part);
    }
    return ops::concat(b_, parts, axis);
  }

  Rewriter& r_;
  GraphBuilder& b_;
  PerValue<bool> divisible_;
  std::map<std::pair<int64_t, Values>, Value> joined_;
};

}  // namespace

Graph arrange_concats(const Graph& graph) { return rewrite_with<Concats>(graph); }

}  // namespace camshaft::core::passes
