#include "passes/state/bound_caches.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "ir/fields.h"
#include "ir/rewrite.h"
#include "ops/dynamic.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "passes/state/padding.h"
#include "passes/state/pairs.h"

namespace camshaft::core::passes {
namespace {

/// Where neither `max_length` nor the shapes give one.
constexpr int64_t kUsualCapacity = 1024;

/// What the graph, as it was written, says of its caches.
struct Caches {
  /// By pair.
  Ints axes;
  /// The symbols that stand for the positions before a run, and for those after it.
  Shape pasts = {}, totals = {};
  Dim added = 0;
};

/// The positions that the nodes on a path add to an axis of size `past`.
std::optional<Dim> growth_along(const Graph& graph, const std::vector<const Node*>& path, const Dim& past) {
  std::optional<size_t> padded_axis;
  for (const Node* node : path) {
    const Shape& before = graph.type(node->inputs[0]).shape;
    const auto axis = static_cast<size_t>(std::ranges::find(before, past) - before.begin());
    if (node->op.is<ops::Scatter>() && padded_axis && graph.type(node->inputs[1]).rank() == before.size())
      return graph.type(node->inputs[1]).shape[*padded_axis];
    const bool lengthens = node->op.is<ops::Concat>() || node->op.is<ops::Pad>();
    if (!lengthens || axis == before.size()) continue;
    const Dim added = graph.type(node->outputs[0]).shape[axis] - past;
    if (added != 0 && node->op.is<ops::Concat>()) return added;
    if (added != 0) padded_axis = axis;
  }
  return std::nullopt;
}

/// GroupQueryAttention is told the total length as data, which the host would have to read. State knows it already.
Graph without_read_totals(const Graph& graph, size_t count) {
  std::map<int32_t, Dim> totals;
  for (const Node& node : graph.nodes()) {
    const auto* read = node.op.as<ops::ReadDim>();
    for (size_t i = 0; read != nullptr && i < count; ++i) {
      const Shape& before = graph.type(std::span(graph.inputs()).last(count)[i].value).shape;
      const Value output = std::span(graph.outputs()).last(count)[i].value;
      for (size_t axis = 0; axis < before.size(); ++axis) {
        if (graph.type(output).shape[axis] != max(before[axis], read->symbol)) continue;
        const std::optional<Dim> added = growth_along(graph, path_from_input(graph, output), before[axis]);
        totals.try_emplace(read->symbol.symbol()->id,
                           before[axis] + (before[axis].is_static() ? 0 : added.value_or(0)));
      }
    }
  }
  if (totals.empty()) return graph;
  GraphBuilder b(graph.symbol_count());
  Values moved(graph.value_count());
  for (const auto& [name, value] : graph.inputs()) moved[value.index()] = b.input(name, graph.type(value));
  for (const Guard& guard : graph.guards()) b.add_guard(guard);
  for (const Node& node : graph.nodes()) {
    const auto* read = node.op.as<ops::ReadDim>();
    if (read != nullptr && totals.contains(read->symbol.symbol()->id)) continue;
    copy_node(b, node, moved);
  }
  for (const auto& [name, value] : graph.outputs()) b.output(name, moved[value.index()]);
  return substitute(b.finish(), [&](const Symbol& s) { return totals.contains(s.id) ? totals.at(s.id) : Dim(s); });
}

size_t count_sizes(const Graph& graph, const Dim& size) {
  size_t count = 0;
  for (const NamedValue& input : graph.inputs()) count += std::ranges::count(graph.type(input.value).shape, size);
  return count;
}

/// Whether a size of an ordinary input is that of the caches after the run.
bool is_total(const Graph& graph, const Caches& caches, const NamedValue& input, const Dim& size, size_t count) {
  if (size.symbol() == nullptr || mentions(caches.added, size)) return false;
  const auto has_it = [&](const NamedValue& port) {
    return std::ranges::count(graph.type(port.value).shape, size) > 0;
  };
  if (std::ranges::any_of(std::span(graph.inputs()).last(count), has_it)) return false;
  const auto ties_it = [&](const Dim& formula) {
    const auto has_past = [&](const Dim& past) { return mentions(formula, past); };
    return mentions(formula, size) && std::ranges::any_of(caches.pasts, has_past);
  };
  if (std::ranges::any_of(graph.guards(), ties_it, &Guard::condition)) return true;
  for (const NamedValue& output : std::span(graph.outputs()).last(count)) {
    if (std::ranges::any_of(graph.type(output.value).shape, ties_it)) return true;
  }
  // A mask that is only read by index leaves no trace in the sizes, so its name has to tell.
  const bool is_mask = input.name == "attention_mask" || input.name == "decoder_attention_mask";
  return is_mask && size == graph.type(input.value).shape.back() && count_sizes(graph, size) == 1;
}

/// A slice of a table of positions leaves its bounds in the sizes after it, though they matter only past the table's
/// end. This is the plain formula, to which the caches' sizes are held once the capacity is known.
Dim plain_growth(const Dim& added, const Shape& pasts) {
  Dim at_first = added.substitute(
      [&](const Symbol& symbol) { return std::ranges::count(pasts, Dim(symbol)) > 0 ? Dim(0) : Dim(symbol); });
  if (at_first.is_static()) return at_first;
  Dim only;
  at_first.for_each_symbol([&](const Symbol& symbol) { only = Dim(symbol); });
  const auto equals_it = [&](int64_t value) {
    return at_first.substitute([&](const Symbol& each) { return Dim(each) == only ? Dim(value) : Dim(each); }) == value;
  };
  return equals_it(1) && equals_it(2) ? only : at_first;
}

Caches study(const Graph& graph, size_t count) {
  const std::span<const NamedValue> inputs = graph.inputs();
  Caches caches{Ints(count, -1)};
  for (size_t i = 0; i < count; ++i) {
    const Value input = inputs.last(count)[i].value;
    const Value output = std::span(graph.outputs()).last(count)[i].value;
    const std::vector<const Node*> path = path_from_input(graph, output);
    const Shape& shape = graph.type(input).shape;
    for (size_t axis = 0; axis < shape.size() && !path.empty() && path[0]->inputs[0] == input; ++axis) {
      const Dim& after = graph.type(output).shape[axis];
      if (shape[axis].symbol() == nullptr || after == shape[axis] || !mentions(after, shape[axis])) continue;
      const std::optional<Dim> added = growth_along(graph, path, shape[axis]);
      if (!added) continue;
      caches.axes[i] = static_cast<int64_t>(axis);
      if (caches.pasts.empty()) caches.added = *added;
      caches.pasts.push_back(shape[axis]);
    }
  }
  caches.added = plain_growth(caches.added, caches.pasts);
  for (const NamedValue& input : inputs.first(inputs.size() - count)) {
    for (const Dim& size : graph.type(input.value).shape) {
      if (std::ranges::count(caches.pasts, size) > 0)
        fail("input \"{}\" has the caches' own size, {}, so it must be state too", input.name, size.str());
      if (!caches.pasts.empty() && is_total(graph, caches, input, size, count)) caches.totals.push_back(size);
    }
  }
  return caches;
}

int64_t capacity_of(const Caches& caches, std::optional<int64_t> max_length) {
  if (max_length) return *max_length;
  const int64_t most_added = caches.added.upper() < kUnbounded / 2 ? caches.added.upper() : 1;
  int64_t capacity = kUnbounded;
  for (const Dim& past : caches.pasts) capacity = std::min(capacity, past.upper() + most_added);
  for (const Dim& total : caches.totals) capacity = std::min(capacity, total.upper());
  return capacity < INT32_MAX ? capacity : kUsualCapacity;
}

/// The graph with one symbol for all of the caches' lengths, and the totals written in terms of it.
class OneLength {
 public:
  OneLength(const Graph& graph, const Caches& caches, size_t count, int64_t capacity) {
    // Sizes that may be zero leave formulas that hide the plain ones.
    for (const NamedValue& input : std::span(graph.inputs()).last(count)) {
      for (const Dim& size : graph.type(input.value).shape) narrow(size, kUnbounded);
    }
    narrow(caches.added, capacity);
    const Symbol& first = *caches.pasts.front().symbol();
    past = Dim(Symbol{first.id, first.name, 0, capacity});
    for (const Dim& each : caches.pasts) replacements_[each.symbol()->id] = past;
    added = caches.added.substitute(*this);
    for (const Dim& total : caches.totals) replacements_[total.symbol()->id] = past + added;
  }

  Dim operator()(const Symbol& symbol) const {
    return replacements_.contains(symbol.id) ? replacements_.at(symbol.id) : Dim(symbol);
  }

  Dim past, added;

 private:
  void narrow(const Dim& size, int64_t most) {
    const Symbol* symbol = size.symbol();
    if (symbol == nullptr) return;
    const int64_t least = std::max<int64_t>(symbol->min, 1);
    most = std::max(least, std::min(symbol->max, most));
    replacements_[symbol->id] = least == most ? Dim(least) : Dim(Symbol{symbol->id, symbol->name, least, most});
  }

  std::map<int32_t, Dim> replacements_;
};

/// The graph, with its formulas simplified by what is known of the length.
Graph simplify_sizes(const Graph& graph, Growth& growth) {
  FieldCallbacks visitor;
  visitor.changes = true;
  visitor.shapes = [&](Shape& sizes) {
    for (Dim& size : sizes) size = growth.simplified(size);
  };
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> Values {
    if (node.op.def().impure) return {};
    return r.builder.add(node.op.transformed(visitor), r[node.inputs]);
  });
}

/// No run shows the length to the host, so a guard on it is settled here.
void add_guards(GraphBuilder& b, const Graph& graph, Growth& growth) {
  for (const Guard& guard : graph.guards()) {
    const bool is_decided = growth.varies(guard.condition) && growth.decides(guard.condition);
    if (is_decided) {
      const auto broken = growth.counterexample([&](Symbols symbols) { return guard.condition.eval(symbols) != 0; });
      if (!broken) continue;
      fail(
          "the caches cannot hold {} positions: with {} filled and {} more, node \"{}\" fails, as {}. Lower max_length",
          growth.capacity(), growth.past().eval(*broken), growth.added().eval(*broken), guard.node,
          guard.explain(*broken));
    }
    for (const auto at : {&Growth::when_empty, &Growth::when_full}) {
      Guard fixed = guard;
      if (growth.varies(guard.condition)) fixed.condition = (growth.*at)(growth.simplified(guard.condition));
      for (Dim& value : fixed.values) value = (growth.*at)(value);
      b.add_guard(std::move(fixed));
    }
  }
}

void add_inputs(GraphBuilder& b, const Graph& graph, const Growth& growth, StateLayout& layout) {
  const size_t first = graph.inputs().size() - layout.count();
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto& [name, value] = graph.inputs()[i];
    Type type = graph.type(value);
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (!growth.varies(type.shape[axis])) continue;
      type.shape[axis] = growth.capacity();
      const bool is_only_one = i < first ? layout.padded_inputs.try_emplace(name, axis).second
                                         : layout.growing_axes[i - first] == static_cast<int64_t>(axis);
      if (!is_only_one) fail("input \"{}\" grows along more than one axis", name);
    }
    b.input(name, type);
  }
}

StatefulGraph pad(const Graph& graph, Growth& growth, const Ints& axes) {
  StateLayout layout{axes, growth.capacity(), growth.added()};
  GraphBuilder b(graph.symbol_count());
  add_inputs(b, graph, growth, layout);
  const Value count = b.input(std::string(kLengthInput), {DType::i32, {1}});
  add_guards(b, graph, growth);
  b.set_origin({std::string(kLengthInput)});
  Padder padder(graph, b, growth, ops::reshape(b, ops::cast(b, count, DType::i64), {}));
  const size_t first_input = graph.inputs().size() - axes.size();
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const bool is_cache = i >= first_input && axes[i - first_input] >= 0;
    (padder.*(is_cache ? &Padder::set_cache : &Padder::set_input))(graph.inputs()[i].value,
                                                                   b.graph().inputs()[i].value);
  }
  for (const Node& node : graph.nodes()) padder.add(node);

  const Dim total = growth.past() + growth.added();
  const size_t first_output = graph.outputs().size() - axes.size();
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const auto& [name, value] = graph.outputs()[i];
    const int64_t growing = i >= first_output ? axes[i - first_output] : -1;
    for (int64_t axis = 0; axis < std::ssize(graph.type(value).shape); ++axis) {
      const Dim size = growth.simplified(graph.type(value).shape[axis]);
      if (axis == growing && size != total) {
        fail(
            "output \"{}\" has {} positions, where the other caches have {}. If that is a window, lower max_length to "
            "it",
            name, size.str(), total.str());
      }
      if (axis != growing && growth.varies(size)) fail("output \"{}\" grows with the caches, but is not one", name);
    }
    b.output(name, padder[value]);
  }
  b.set_origin({std::string(kLengthOutput)});
  b.output(std::string(kLengthOutput), ops::reshape(b, ops::cast(b, padder.data_of(total), DType::i32), {1}));
  layout.growing_axes.push_back(-1);
  return {b.finish(), std::move(layout)};
}

}  // namespace

StatefulGraph bound_caches(const Graph& written, size_t count, std::optional<int64_t> max_length,
                           const std::function<Graph(Graph)>& recognize) {
  const Graph graph = without_read_totals(written, count);
  const Caches caches = study(graph, count);
  if (caches.pasts.empty()) return {graph, {caches.axes}};
  const int64_t capacity = capacity_of(caches, max_length);
  const OneLength one_length(graph, caches, count, capacity);
  const Graph unified = substitute(graph, one_length);
  Growth growth(one_length.past, one_length.added, capacity, unified);
  return pad(recognize(simplify_sizes(unified, growth)), growth, caches.axes);
}

}  // namespace camshaft::core::passes
