// Proves that a model treats the items of a batch, its rows, independently, by tracking where each tensor has them. An
// op with no rule here counts as mixing them.
#include "passes/analysis/row_independence.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/fields.h"
#include "ir/rewrite.h"
#include "ops/conv.h"
#include "ops/dynamic.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/plugin.h"
#include "ops/pointwise.h"
#include "ops/quantize_rows.h"
#include "ops/quantized_matmul.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/special.h"
#include "ops/views.h"
#include "ops/wide_matmul.h"
#include "passes/analysis/row_indices.h"

namespace camshaft::core::passes {
namespace {

/// The axis, split as [outer, batch, inner], has the rows in the middle. No other size depends on the batch's.
struct Rows {
  int64_t axis = 0;
  Dim outer = 1, inner = 1;
  /// It was broadcast along the whole axis, so any other split would describe it too.
  bool repeated = false;

  bool same_place(const Rows& other) const {
    return axis == other.axis && outer == other.outer && inner == other.inner;
  }
};

/// A tensor without `rows` is shared: neither its shape nor its contents depend on the batch.
struct Fact {
  std::optional<Rows> rows = {};
  RowIndex index = {};
};
using Facts = std::vector<Fact>;

/// Ends the proof, with the node already named.
class Unproved : public Error {
  using Error::Error;
};

/// The proof for one graph or sub-graph.
class Proof {
 public:
  Proof(const Graph& graph, const Dim& batch) : graph_(graph), batch_(batch), facts_(graph.value_count()) {}

  /// The facts of the outputs, from those of the inputs.
  Facts run(const Facts& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const NamedValue& input = graph_.inputs()[i];
      if (!fits(inputs[i], input.value)) fail("input \"{}\" must have the batch as one axis, and no other", input.name);
      facts_[input.value.index()] = inputs[i];
    }
    for (const Node& node : graph_.nodes()) {
      node_ = &node;
      const Facts results = visit();
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        require(fits(results[i], node.outputs[i]), "has a size that does not keep the rows apart");
        facts_[node.outputs[i].index()] = results[i];
      }
    }
    Facts outputs;
    for (const NamedValue& output : graph_.outputs()) outputs.push_back(facts_[output.value.index()]);
    return outputs;
  }

 private:
  static constexpr std::string_view kMixes = "may mix the rows";
  static constexpr std::string_view kReadsSize = "reads the batch's size";
  static constexpr std::string_view kReadsPosition = "depends on a row's position in the batch";

  void require(bool condition, std::string_view problem = kMixes) const {
    if (condition) return;
    const std::string name = node_->origin.empty() ? "" : node_->origin.front();
    throw Unproved(fmt::format("node \"{}\" ({}) {}", name, node_->op.name(), problem));
  }

  const Fact& fact(size_t input) const { return facts_[node_->inputs[input].index()]; }
  const Shape& shape(size_t input) const { return graph_.type(node_->inputs[input]).shape; }
  const Shape& result_shape() const { return graph_.type(node_->outputs[0]).shape; }

  bool varies(const Dim& size) const {
    bool found = false;
    size.for_each_symbol([&](const Symbol& symbol) { found = found || symbol.id == batch_.symbol()->id; });
    return found;
  }

  bool varies(const Shape& sizes) const {
    return std::ranges::any_of(sizes, [&](const Dim& size) { return varies(size); });
  }

  bool fits(const Fact& claim, Value value) const {
    Shape others = graph_.type(value).shape;
    if (const std::optional<Rows>& rows = claim.rows) {
      if (rows->axis >= std::ssize(others) || others[rows->axis] != rows->outer * batch_ * rows->inner) return false;
      others.erase(others.begin() + rows->axis);
    }
    return !varies(others);
  }

  /// `a / b`, which must be exact and the same for every batch.
  Dim quotient(const Dim& a, const Dim& b) const {
    const std::optional<Dim> result = exact_div(a, b);
    require(result && !varies(*result));
    return *result;
  }

  std::optional<int64_t> varying_axis() const {
    const Shape& sizes = result_shape();
    const auto found = std::ranges::find_if(sizes, [&](const Dim& size) { return varies(size); });
    return found == sizes.end() ? std::nullopt : std::optional(found - sizes.begin());
  }

  /// For inputs that are read side by side. Shared ones must be broadcast along the rows.
  std::optional<Rows> aligned(size_t first, size_t end) const {
    std::optional<Rows> common;
    for (size_t i = first; i < end; ++i) {
      if (fact(i).rows && (!common || common->repeated)) common = fact(i).rows;
    }
    for (size_t i = first; common && i < end; ++i) {
      const std::optional<Rows>& rows = fact(i).rows;
      const Dim& size = shape(i)[common->axis];
      if (!rows) {
        require(size == 1, kReadsPosition);
      } else if (rows->repeated) {
        require(size == common->outer * batch_ * common->inner);
      } else {
        require(rows->same_place(*common));
      }
    }
    return common;
  }

  std::optional<Rows> aligned() const { return aligned(0, node_->inputs.size()); }

  Facts visit() const {
    const Op& op = node_->op;
    if (const auto* map = op.as<ops::Map>()) return {elementwise(*map)};
    if (const auto* gather = op.as<ops::Gather>()) return {{gathered(*gather)}};
    if (const auto* scatter = op.as<ops::Scatter>()) return {{scattered(*scatter)}};
    if (ops::is_view(op)) return {{viewed(), fact(0).index}};
    for (size_t i = 0; i < node_->inputs.size(); ++i) require(fact(i).index.stride == 0, kReadsPosition);
    if (const auto* branch = op.as<ops::If>()) return branched(*branch);
    if (const auto* loop = op.as<ops::Loop>()) return looped(*loop);
    if (const auto* iota = op.as<ops::Iota>(); iota != nullptr && varies(iota->length)) {
      const Dim each = quotient(iota->length, batch_);
      return {{Rows{0, 1, each}, {each, Interval{0, each - 1}}}};
    }
    require(!op.is<ops::RandomSeed>(), "draws random numbers");
    require(!op.is<ops::Plugin>(), "is a plugin, of which nothing is known");
    require(!varies(size_attributes()), kReadsSize);
    const auto has_rows = [&](Value input) { return facts_[input.index()].rows.has_value(); };
    Fact result{std::nullopt, {0, known_interval(graph_, *node_)}};
    if (std::ranges::any_of(node_->inputs, has_rows)) {
      result.rows = computed();
      result.rows->repeated = false;
    }
    return Facts(node_->outputs.size(), result);
  }

  /// Every formula among the op's attributes.
  Shape size_attributes() const {
    Shape sizes;
    FieldCallbacks collector;
    collector.shapes = [&](const Shape& more) { sizes.insert(sizes.end(), more.begin(), more.end()); };
    node_->op.inspect(collector);
    return sizes;
  }

  Fact elementwise(const ops::Map& map) const {
    std::vector<RowIndex> operands;
    for (size_t i = 0; i < node_->inputs.size(); ++i) operands.push_back(fact(i).index);
    const std::optional<RowIndex> index = row_index_of(map.expr, operands);
    require(index.has_value(), kReadsPosition);
    return {aligned(), *index};
  }

  std::optional<Rows> viewed() const {
    const Op& op = node_->op;
    if (const auto* slice = op.as<ops::Slice>()) return sliced(*slice);
    if (op.is<ops::Reshape>()) return reshaped();
    std::optional<Rows> rows = fact(0).rows;
    if (const auto* transpose = op.as<ops::Transpose>()) {
      if (rows) rows->axis = ops::inverse_order(transpose->order)[rows->axis];
      return rows;
    }
    require(op.is<ops::Broadcast>());
    const std::optional<int64_t> axis = varying_axis();
    if (rows || !axis) return rows;
    require(shape(0)[*axis] == 1, kReadsPosition);
    return Rows{*axis, 1, quotient(result_shape()[*axis], batch_), true};
  }

  std::optional<Rows> reshaped() const {
    const std::optional<Rows>& rows = fact(0).rows;
    if (!rows) return std::nullopt;
    const std::optional<int64_t> axis = varying_axis();
    require(axis.has_value());
    const Dim before = element_count(std::span(shape(0)).first(rows->axis)) * rows->outer;
    const Dim outer = quotient(before, element_count(std::span(result_shape()).first(*axis)));
    return Rows{*axis, outer, quotient(result_shape()[*axis], outer * batch_)};
  }

  std::optional<Rows> sliced(const ops::Slice& slice) const {
    std::optional<Rows> rows = fact(0).rows;
    for (int64_t axis = 0; axis < std::ssize(slice.starts); ++axis) {
      require(!varies(slice.steps[axis]), kReadsSize);
      require((rows && rows->axis == axis) || !varies(slice.starts[axis]), kReadsSize);
    }
    if (!rows) return std::nullopt;
    const Dim &start = slice.starts[rows->axis], &step = slice.steps[rows->axis];
    if (step == 1) {  // Whole runs of the batch.
      const Dim run = batch_ * rows->inner;
      if (start != 0) quotient(start, run);
      rows->outer = quotient(slice.sizes[rows->axis], run);
    } else {  // The same part of each row.
      require(!varies(start) && is_at_most(0, start) == 1 && is_at_most(start + 1, step) == 1);
      rows->inner = quotient(rows->inner, step);
    }
    return rows;
  }

  /// Where a gather's positions, or a scatter's updates, have the rows that `from` finds in the data.
  /// `given` is where its indices and updates have them, and its indices begin at input `first_index`.
  std::optional<Rows> addressed(const Ints& from, size_t first_index, std::optional<Rows> given) const {
    const std::optional<Rows>& data = fact(0).rows;
    require(fact(0).index.stride == 0, kReadsPosition);
    if (data && from[data->axis] != ops::kIndexed) {
      const Rows carried{from[data->axis], data->outer, data->inner};
      require(!given || given->same_place(carried) || (given->repeated && given->axis == carried.axis));
      given = carried;
      for (size_t i = 1; i < node_->inputs.size(); ++i) require(fact(i).rows || shape(i)[carried.axis] == 1);
    }
    size_t next = first_index;
    for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
      const bool holds_rows = data && data->axis == axis;
      if (from[axis] != ops::kIndexed) {
        require(holds_rows || !given || from[axis] != given->axis, kReadsPosition);
        continue;
      }
      const RowIndex& index = fact(next++).index;
      if (holds_rows) {
        require(data->outer == 1 && index.stays_within(data->inner));
      } else {
        require(index.stride == 0, kReadsPosition);
      }
    }
    if (given) given->repeated = false;
    return given;
  }

  std::optional<Rows> gathered(const ops::Gather& gather) const {
    return addressed(gather.from, 1, aligned(1, node_->inputs.size()));
  }

  std::optional<Rows> scattered(const ops::Scatter& scatter) const {
    require(fact(1).index.stride == 0, kReadsPosition);
    const std::optional<Rows> updates = addressed(scatter.from, 2, aligned(1, node_->inputs.size()));
    std::optional<Rows> rows = fact(0).rows;
    require(rows.has_value() == updates.has_value());
    if (!rows) return std::nullopt;
    require(fits({updates}, node_->inputs[1]));
    rows->repeated = false;
    return rows;
  }

  /// The axes along which an op of one input combines elements. Nothing if it is not such an op.
  std::optional<Ints> combined_axes() const {
    const Op& op = node_->op;
    const auto rank = std::ssize(shape(0));
    if (const auto* reduce = op.as<ops::Reduce>()) return reduce->axes;
    if (const auto* softmax = op.as<ops::Softmax>()) return softmax->axes;
    if (const auto* norm = op.as<ops::Norm>()) return norm->axes;
    if (const auto* arg = op.as<ops::ArgReduce>()) return Ints{arg->axis};
    if (const auto* cumulative = op.as<ops::Cumulative>()) return Ints{cumulative->axis};
    if (const auto* top = op.as<ops::TopK>()) return Ints{top->axis};
    if (op.is<ops::Determinant>()) return Ints{rank - 2, rank - 1};
    if (op.is<ops::QuantizeRows>()) return Ints{1};
    if (op.is<ops::BitCast>()) return Ints{};
    return std::nullopt;
  }

  /// For an op that has rows among its inputs.
  Rows computed() const {
    const Op& op = node_->op;
    if (op.is<ops::MatMul>() || op.is<ops::WideMatMul>()) return multiplied();
    if (const auto* attention = op.as<ops::Attention>()) return attended(*attention);
    if (const auto* concat = op.as<ops::Concat>()) return concatenated(*concat);
    if (op.is<ops::Rotary>()) {
      const Rows rows = *aligned();
      require(rows.axis < 3);
      return rows;
    }
    if (const auto* assign = op.as<ops::Assign>()) {
      const Rows rows = *aligned();
      require(fact(1).rows && assign->starts[rows.axis] == 0 && assign->steps[rows.axis] == 1);
      return rows;
    }
    if (op.is<ops::Recurrent>()) {
      const size_t parameters = node_->inputs.size() - 1;
      require(!fact(ops::Recurrent::kWeights).rows && !fact(parameters).rows);
      const Rows rows = *aligned(ops::Recurrent::kProjected, parameters);
      require(rows.axis == 1);
      return rows;
    }
    if (op.is<ops::NonMaxSuppression>()) {
      const Rows rows = *aligned(0, 2);  // Its other inputs are scalars.
      require(rows.axis == 0);
      return rows;
    }
    for (size_t i = 1; i < node_->inputs.size(); ++i) require(!fact(i).rows);
    Rows rows = *fact(0).rows;
    if (const auto* pad = op.as<ops::Pad>()) {
      require(pad->before[rows.axis] == 0 && pad->after[rows.axis] == 0);
    } else if (op.is<ops::QuantizedMatMul>() || op.is<ops::Conv>() || op.is<ops::ConvTranspose>() ||
               op.is<ops::Pool>()) {
      require(rows.axis == 0);
    } else {
      const std::optional<Ints> axes = combined_axes();
      require(axes && std::ranges::count(*axes, rows.axis) == 0);
    }
    return rows;
  }

  Rows multiplied() const {
    const std::optional<Rows>&a = fact(0).rows, &b = fact(1).rows;
    const auto m = std::ssize(shape(0)) - 2;
    if (a && !b && a->axis == m) return *a;
    if (b && !a && b->axis == m + 1) return *b;
    const Rows rows = *aligned();
    require(rows.axis < m);
    return rows;
  }

  Rows attended(const ops::Attention& attention) const {
    constexpr int64_t kQueryAxis = 2;
    const std::optional<Rows>& q = fact(0).rows;
    if (q && q->axis == kQueryAxis && !fact(1).rows && !fact(2).rows) {  // All rows' queries share the keys.
      require(!attention.causal && attention.is_plain(), kReadsPosition);
      if (node_->inputs.size() > 3) require(fact(3).rows ? fact(3).rows->same_place(*q) : shape(3)[kQueryAxis] == 1);
      return *q;
    }
    const Rows rows = *aligned();
    require(rows.axis < kQueryAxis);
    return rows;
  }

  Rows concatenated(const ops::Concat& concat) const {
    if (varying_axis() != concat.axis) return *aligned();
    require(fact(0).rows.has_value());
    Rows stacked{concat.axis, 0, fact(0).rows->inner};
    for (size_t i = 0; i < node_->inputs.size(); ++i) {
      const std::optional<Rows>& rows = fact(i).rows;
      require(rows && rows->axis == concat.axis && rows->inner == stacked.inner);
      stacked.outer = stacked.outer + rows->outer;
    }
    return stacked;
  }

  /// What still holds of a value that enters or leaves a sub-graph, whichever trip or branch made it.
  Fact settled(const Fact& value) const {
    require(value.index.stride == 0, kReadsPosition);
    Fact result{value.rows};
    if (result.rows) result.rows->repeated = false;
    return result;
  }

  Facts run_inside(const Graph& body, const Facts& inputs) const try {
    Facts results = Proof(body, batch_).run(inputs);
    for (Fact& result : results) result = settled(result);
    return results;
  } catch (const Unproved&) {
    throw;
  } catch (const Error&) {
    require(false, "changes a size that holds the rows");
    throw;
  }

  void require_alike(const Fact& a, const Fact& b) const {
    require(a.rows ? b.rows && a.rows->same_place(*b.rows) : !b.rows);
  }

  /// The condition is a scalar, and so is shared.
  Facts branched(const ops::If& branch) const {
    Facts captures;
    for (size_t i = 1; i < node_->inputs.size(); ++i) captures.push_back(fact(i));
    Facts results = run_inside(*branch.then_branch, captures);
    const Facts others = run_inside(*branch.else_branch, captures);
    for (size_t i = 0; i < results.size(); ++i) require_alike(results[i], others[i]);
    return results;
  }

  /// By induction: each trip leaves the rows of the carried values where it found them.
  Facts looped(const ops::Loop& loop) const {
    Facts inputs(1);  // The trip number is shared, as are the scalars that end the loop.
    for (size_t i = 2; i < node_->inputs.size(); ++i) inputs.push_back(settled(fact(i)));
    Facts results = run_inside(*loop.body, inputs);
    results.erase(results.begin());
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      if (i < loop.carried) {
        require_alike(results[i], inputs[i + 1]);
      } else if (results[i].rows) {
        ++results[i].rows->axis;
      }
    }
    return results;
  }

  const Graph& graph_;
  const Dim batch_;
  Facts facts_;
  const Node* node_ = nullptr;
};

/// The graph for inputs that are not empty and all have the first one's first size. That settles formulas such as
/// those that broadcast one input's batch with another's.
Graph with_one_batch(const Graph& graph) {
  const auto not_empty = [](Symbol symbol) {
    symbol.min = std::max<int64_t>(symbol.min, std::min<int64_t>(symbol.max, 1));
    return Dim(symbol);
  };
  std::map<int32_t, Dim> replacements;
  for (const NamedValue& input : graph.inputs()) {
    for (const Dim& size : graph.type(input.value).shape) {
      if (const Symbol* symbol = size.symbol()) replacements[symbol->id] = not_empty(*symbol);
    }
  }
  std::optional<Dim> batch;
  for (const NamedValue& input : graph.inputs()) {
    const Shape& shape = graph.type(input.value).shape;
    const Symbol* first = shape.empty() ? nullptr : shape[0].symbol();
    if (first == nullptr) fail("input \"{}\" has no dynamic first axis", input.name);
    if (!batch) batch = not_empty(*first);
    replacements[first->id] = *batch;
  }
  return substitute(graph, [&](const Symbol& symbol) {
    const auto found = replacements.find(symbol.id);
    return found != replacements.end() ? found->second : Dim(symbol);
  });
}

}  // namespace

std::string why_rows_may_mix(const Graph& graph) try {
  if (graph.inputs().empty()) return "the model has no inputs";
  const Graph joined = with_one_batch(graph);
  const Dim batch = joined.type(joined.inputs()[0].value).shape[0];
  if (batch.symbol() == nullptr) return "the batch has only one size";
  const Facts outputs = Proof(joined, batch).run(Facts(joined.inputs().size(), Fact{Rows{}}));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = joined.outputs()[i].name;
    const std::optional<Rows>& rows = outputs[i].rows;
    if (!rows || !rows->same_place({})) fail("output \"{}\" does not have the batch as its first axis", name);
    if (outputs[i].index.stride != 0) fail("output \"{}\" depends on a row's position in the batch", name);
  }
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace camshaft::core::passes
