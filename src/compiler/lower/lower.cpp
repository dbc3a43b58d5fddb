#include "compiler/lower/lower.h"

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "compiler/lower/placement.h"
#include "compiler/lower/state_writes.h"
#include "ops/dynamic.h"
#include "ops/movement.h"
#include "ops/plugin.h"
#include "ops/views.h"
#include "passes/attention/tokens.h"

namespace camshaft::core {
namespace {

using Places = std::vector<Place>;

constexpr int64_t kMostTrips = std::numeric_limits<int64_t>::max();

/// Lowers one graph, or one body, into the emitter's current block and those after it.
class Scope {
 public:
  Scope(const Graph& graph, Emitter& emitter, const passes::FusionDiagnostics& diagnostics, const Places& inputs,
        const Places& outputs = {}, std::set<const Node*> state_writes = {})
      : graph_(graph),
        emitter_(emitter),
        diagnostics_(diagnostics),
        state_writes_(std::move(state_writes)),
        first_own_buffer_(emitter.buffer_count()),
        placement_(plan_placement(graph, outputs, emitter)),
        places_(graph.value_count()),
        waiting_(graph.guards()) {
    for (size_t i = 0; i < inputs.size(); ++i) put(graph.inputs()[i].value, inputs[i]);
    flush_guards();
    std::vector<std::string> of_outer_node = emitter.set_declined({});
    for (const Node& node : graph.nodes()) {
      if (diagnostics.contains(&node)) emitter.set_declined(diagnostics.at(&node));
      lower(node);
    }
    emitter.set_declined(std::move(of_outer_node));
  }

  const Place& result(size_t i) const { return place(graph_.outputs()[i].value); }

 private:
  const Place& place(Value value) const { return places_[value.index()]; }

  Places places(std::span<const Value> values) const {
    Places found;
    for (const Value value : values) found.push_back(place(value));
    return found;
  }

  void put(Value value, const Place& where) {
    places_[value.index()] = where;
    size_t& last = last_read_[where.buffer];
    last = std::max(last, placement_.last_read[value.index()]);
  }

  /// Where to write a value: at its destination hint, unless that needs a size that is not known yet.
  Place destination(Value value) {
    const std::optional<Place>& hint = placement_.hints[value.index()];
    return hint && emitter_.is_defined(*hint) ? *hint : emitter_.temporary(graph_.type(value));
  }

  /// The scalar as a formula of sizes, if it does not depend on data.
  std::optional<Dim> formula(Value scalar) const {
    if (const auto* formulas = graph_.made_by<FromDims>(scalar)) return formulas->values[0];
    const Tensor* known = graph_.constant(scalar);
    return known != nullptr ? std::optional(Dim(to_ints(*known)[0])) : std::nullopt;
  }

  /// If the scalar is data, the host reads it and a new block begins.
  Dim scalar(Value value, const Origin& origin) {
    if (const std::optional<Dim> known = formula(value)) return *known;
    const bool is_flag = graph_.type(value).dtype == DType::boolean;
    Dim symbol =
        is_flag ? emitter_.new_symbol("condition", 0, 1) : emitter_.new_symbol("trips", -kMostTrips - 1, kMostTrips);
    emitter_.read(symbol, place(value), origin);
    emitter_.next_block();
    return symbol;
  }

  /// Gives the current block the guards whose symbols have values by now.
  void flush_guards() {
    std::erase_if(waiting_, [&](const Guard& guard) {
      if (!emitter_.is_defined(guard.condition) || !emitter_.is_defined(guard.values)) return false;
      emitter_.block().guards.push_back(guard);
      return true;
    });
  }

  void lower(const Node& node) {
    if (const auto* constant = node.op.as<Constant>()) return put(node.outputs[0], emitter_.constant(constant->tensor));
    if (ops::is_view(node.op)) return lower_view(node);
    if (const auto* concat = node.op.as<ops::Concat>()) return lower_concat(*concat, node);
    if (const auto* assign = node.op.as<ops::Assign>()) return lower_assign(*assign, node);
    if (node.op.is<ops::Plugin>()) return lower_plugin(node);
    if (can_scatter_in_place(node)) {
      put(node.outputs[0], place(node.inputs[0]));
      return emitter_.layer(node.op, places(node.inputs), places(node.outputs), node.origin);
    }
    if (const auto* read = node.op.as<ops::ReadDim>()) {
      lower_read_dim(*read, node);
    } else if (const auto* branch = node.op.as<ops::If>()) {
      lower_if(*branch, node);
    } else if (const auto* loop = node.op.as<ops::Loop>()) {
      lower_loop(*loop, node);
    } else {
      for (const Value output : node.outputs)
        put(output, state_writes_.contains(&node) ? place(node.inputs[0]) : destination(output));
      emitter_.layer(node.op, places(node.inputs), places(node.outputs), node.origin);
      if (const auto count = padded_nodes_.find(&node); count != padded_nodes_.end())
        emitter_.add_padding(place(count->second));
      return;
    }
    flush_guards();
  }

  void lower_read_dim(const ops::ReadDim& read, const Node& node) {
    if (const std::optional<Dim> known = formula(node.inputs[0])) {
      emitter_.define(read.symbol, *known, node.origin);
    } else {
      emitter_.read(read.symbol, place(node.inputs[0]), node.origin);
    }
    emitter_.next_block();
  }

  /// A view is only other strides over its input's buffer. A reshape that strides cannot express is a copy.
  void lower_view(const Node& node) {
    const Place& from = place(node.inputs[0]);
    if (const std::optional<View> view = ops::apply_view(node.op, from.view))
      return put(node.outputs[0], {from.buffer, *view});
    Place to = destination(node.outputs[0]);
    if (to.buffer == from.buffer || !to.view.reshaped(from.view.shape))
      to = emitter_.temporary(graph_.type(node.outputs[0]));
    emitter_.copy(from, {to.buffer, to.view.reshaped(from.view.shape).value()}, node.origin);
    put(node.outputs[0], to);
  }

  /// Plugins take dense operands that start at the beginning of their buffers.
  void lower_plugin(const Node& node) {
    const auto is_plain = [](const Place& place) { return place.view.is_dense() && place.view.offset == 0; };
    Places inputs = places(node.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_plain(inputs[i])) continue;
      const Place dense = emitter_.temporary(graph_.type(node.inputs[i]));
      emitter_.copy(inputs[i], dense, node.origin);
      inputs[i] = dense;
    }
    for (const Value output : node.outputs) {
      const Place preferred = destination(output);
      put(output, is_plain(preferred) ? preferred : emitter_.temporary(graph_.type(output)));
    }
    emitter_.layer(node.op, inputs, places(node.outputs), node.origin);
  }

  /// A part that was written in its place already costs no copy.
  void lower_concat(const ops::Concat& concat, const Node& node) {
    const Place whole = destination(node.outputs[0]);
    Dim start = 0;
    for (const Value part : node.inputs) {
      const Dim& size = graph_.type(part).shape[concat.axis];
      emitter_.copy(place(part), concat_part(whole, concat.axis, start, size), node.origin);
      start = start + size;
    }
    put(node.outputs[0], whole);
  }

  /// Whether it is a dense temporary that nothing reads after `node`.
  bool dies_at(const Place& old, const Node& node) {
    return old.buffer >= first_own_buffer_ && emitter_.buffer(old).kind == Buffer::Kind::temporary &&
           last_read_[old.buffer] == static_cast<size_t>(&node - graph_.nodes().data()) && old.view.is_dense();
  }

  bool can_scatter_in_place(const Node& node) {
    const auto* scatter = node.op.as<ops::Scatter>();
    if (scatter == nullptr || !scatter->unique_indices || placement_.hints[node.outputs[0].index()]) return false;
    const Place& old = place(node.inputs[0]);
    return dies_at(old, node) && std::ranges::count(places(node.inputs), old.buffer, &Place::buffer) == 1;
  }

  /// It writes in place if nothing reads the old value afterwards.
  void lower_assign(const ops::Assign& assign, const Node& node) {
    const Place old = place(node.inputs[0]);
    const std::optional<Place>& hint = placement_.hints[node.outputs[0].index()];
    const bool is_dead = old.buffer >= first_own_buffer_ && emitter_.buffer(old).kind == Buffer::Kind::temporary &&
                         last_read_[old.buffer] == static_cast<size_t>(&node - graph_.nodes().data());
    const bool is_in_place = state_writes_.contains(&node) || hint == old || (!hint && is_dead && old.view.is_dense());
    const Place target = is_in_place ? old : destination(node.outputs[0]);
    Place source = place(node.inputs[1]);
    if (source.buffer == target.buffer) {  // The two may overlap, and the source is read as it was.
      source = emitter_.temporary(graph_.type(node.inputs[1]));
      emitter_.copy(place(node.inputs[1]), source, node.origin);
    }
    emitter_.copy(old, target, node.origin);
    emitter_.copy(source, {target.buffer, target.view.sliced(assign.starts, assign.steps, source.view.shape)},
                  node.origin);
    put(node.outputs[0], target);
  }

  /// Ends the block. A symbol of `defines` in a target's shape takes the size of the value passed there, and every
  /// other size must be equal.
  void pass_sizes(const Places& passed, const Places& targets, const Shape& defines, const Origin& origin) {
    std::vector<std::pair<Dim, Dim>> set;
    for (size_t i = 0; i < passed.size(); ++i) {
      for (size_t axis = 0; axis < targets[i].view.rank(); ++axis) {
        const Dim& size = passed[i].view.shape[axis];
        Dim expected = targets[i].view.shape[axis];
        const auto earlier =
            std::find_if(set.begin(), set.end(), [&](const auto& entry) { return entry.first == expected; });
        if (earlier != set.end()) {
          expected = earlier->second;
        } else if (std::find(defines.begin(), defines.end(), expected) != defines.end()) {
          emitter_.define(expected, size, origin);
          set.emplace_back(expected, size);
          continue;
        }
        emitter_.expect(is_equal(size, expected),
                        fmt::format("value {} has size {{}} on axis {}, but must have {{}}", i, axis), {size, expected},
                        origin);
      }
    }
    emitter_.next_block();
  }

  /// Copies `passed` into `targets`, which the values may be views of, and sets the symbols in the targets' shapes.
  void pass(Places passed, const Places& targets, const Shape& defines, const Origin& origin) {
    for (size_t i = 0; i < passed.size(); ++i) {
      Place& value = passed[i];
      const bool aliases =
          std::any_of(targets.begin(), targets.end(), [&](const Place& t) { return t.buffer == value.buffer; });
      // Once the symbols change, only a dense value can still be addressed.
      const bool is_stable = defines.empty() || (value.view.is_dense() && value.view.offset.is_static());
      if (value == targets[i] || (is_stable && !aliases)) continue;
      const Place copy = emitter_.temporary({emitter_.buffer(value).dtype, value.view.shape});
      emitter_.copy(value, copy, origin);
      value = copy;
    }
    pass_sizes(passed, targets, defines, origin);
    for (size_t i = 0; i < passed.size(); ++i) {
      View view = defines.empty() ? with_shape(passed[i].view, targets[i].view.shape) : targets[i].view;
      view.offset = passed[i].view.offset;
      emitter_.copy({passed[i].buffer, view}, targets[i], origin);
    }
  }

  /// `view`, under other formulas for the same sizes.
  static View with_shape(const View& view, const Shape& shape) {
    return view.sliced(Shape(shape.size(), 0), Shape(shape.size(), 1), shape);
  }

  /// The captured values, under the shapes that `body` declares for its last inputs.
  Places captures(std::span<const Value> values, const Graph& body, const Origin& origin) {
    Places captured = places(values);
    auto input = body.inputs().end() - std::ssize(values);
    for (Place& place : captured) {
      const Shape& declared = body.type(input->value).shape;
      ++input;
      for (size_t axis = 0; axis < declared.size(); ++axis) {
        const Dim& size = place.view.shape[axis];
        emitter_.expect(is_equal(size, declared[axis]), "a captured value has size {}, not {}", {size, declared[axis]},
                        origin);
      }
      place.view = with_shape(place.view, declared);
    }
    return captured;
  }

  void lower_if(const ops::If& op, const Node& node) {
    const Dim condition = scalar(node.inputs[0], node.origin);
    for (const Value output : node.outputs) put(output, emitter_.temporary(graph_.type(output)));
    size_t skipping = emitter_.block_index();  // The block that jumps over the branch about to be lowered.
    emitter_.block().falls_through = condition;
    for (const Subgraph& branch : {op.then_branch, op.else_branch}) {
      emitter_.next_block();
      const Scope body(*branch, emitter_, diagnostics_,
                       captures(std::span(node.inputs).subspan(1), *branch, node.origin));
      Places results;
      for (size_t i = 0; i < node.outputs.size(); ++i) results.push_back(body.result(i));
      pass(results, places(node.outputs), op.defines, node.origin);
      emitter_.block(skipping).jump = emitter_.block_index() + 1;
      skipping = emitter_.block_index();
      emitter_.block().falls_through = 0;
    }
    emitter_.block(skipping).jump = emitter_.block_index() + 1;
    emitter_.next_block();
  }

  /// Blocks: the set-up, a head that tests whether to go on, the body, and a jump back to the head.
  void lower_loop(const ops::Loop& op, const Node& node) {
    const Origin& origin = node.origin;
    const auto carried_count = static_cast<size_t>(op.carried);
    const Dim most = scalar(node.inputs[0], origin);
    const Dim enter = scalar(node.inputs[1], origin);
    const Dim trip = emitter_.new_symbol("trip", 0, kUnbounded);
    const Dim go_on = emitter_.new_symbol("condition", 0, 1);
    for (const Value output : node.outputs) put(output, emitter_.temporary(graph_.type(output)));
    const Places carried = places(std::span(node.outputs).first(carried_count));
    pass(places(std::span(node.inputs).subspan(2, carried_count)), carried, op.defines, origin);
    emitter_.assign(trip, 0);
    emitter_.assign(go_on, enter);

    emitter_.enter_loop();
    const size_t head = emitter_.next_block();
    emitter_.block().falls_through = select(go_on, is_at_most(trip + 1, min(most, kUnbounded)), 0);
    emitter_.next_block();
    const Type& counter = op.body->type(op.body->inputs()[0].value);
    Places inputs = {emitter_.temporary(counter)};
    emitter_.layer(FromDims{DType::i64, eval(counter.shape), {trip}}, {}, inputs, origin);
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Places captured = captures(std::span(node.inputs).subspan(2 + carried_count), *op.body, origin);
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    Scope body(*op.body, emitter_, diagnostics_, inputs);
    const Dim again = body.scalar(op.body->outputs()[0].value, origin);
    for (size_t i = carried_count; i < node.outputs.size(); ++i)
      stack(body.result(i + 1), place(node.outputs[i]), trip, origin);
    Places next;
    for (size_t i = 0; i < carried_count; ++i) next.push_back(body.result(i + 1));
    emitter_.assign(go_on, again);
    pass(next, carried, op.defines, origin);
    emitter_.assign(trip, trip + 1);
    emitter_.block().falls_through = 0;
    emitter_.block().jump = head;
    emitter_.leave_loop();

    emitter_.block(head).jump = emitter_.block_index() + 1;
    emitter_.next_block();
    if (std::find(op.defines.begin(), op.defines.end(), op.trips) != op.defines.end()) {
      emitter_.define(op.trips, trip, origin);
      emitter_.next_block();
    } else if (node.outputs.size() > carried_count) {
      emitter_.expect(is_equal(trip, op.trips), "the loop made {} trips, not {}", {trip, op.trips}, origin);
    }
  }

  /// Appends this trip's slice to a stacked result.
  void stack(const Place& slice, const Place& stacked, const Dim& trip, const Origin& origin) {
    const Shape& shape = slice.view.shape;
    Buffer& buffer = emitter_.buffer(stacked);
    buffer.elements = (trip + 1) * element_count(shape);
    buffer.accumulates = true;
    View view = View::dense(shape);
    view.offset = trip * element_count(shape);
    emitter_.copy(slice, {stacked.buffer, view}, origin);
    for (const Dim& size : shape) {
      if (size.is_static()) continue;
      const Dim earlier = emitter_.new_symbol("size", 0, kUnbounded);
      emitter_.expect(either(is_equal(trip, 0), is_equal(size, earlier)),
                      "a stacked slice has size {}, but had {} on the trip before", {size, earlier}, origin);
      emitter_.assign(earlier, size);
    }
  }

  const Graph& graph_;
  Emitter& emitter_;
  const passes::FusionDiagnostics& diagnostics_;
  std::set<const Node*> state_writes_;  // They write into their first input.
  size_t first_own_buffer_;
  Placement placement_;
  const std::map<const Node*, Value> padded_nodes_ = passes::find_padded_nodes(graph_);
  Places places_;
  std::unordered_map<size_t, size_t> last_read_;  // By buffer.
  std::vector<Guard> waiting_;                    // For their symbols.
};

}  // namespace

Program lower(const Graph& graph, bool allow_tf32, const passes::FusionDiagnostics& diagnostics, size_t state_count) {
  Emitter emitter(graph.symbol_count(), allow_tf32);
  Places inputs;
  Places outputs;
  for (const auto& [name, value] : graph.inputs()) inputs.push_back(emitter.input(name, graph.type(value)));
  for (const auto& [name, value] : graph.outputs()) outputs.push_back(emitter.output(name, graph.type(value)));
  const Uses uses(graph);
  std::set<const Node*> state_writes;
  for (size_t from_end = state_count; from_end > 0; --from_end) {
    const size_t input = inputs.size() - from_end;
    const size_t output = outputs.size() - from_end;
    const auto writes = writes_in_place(graph, uses, graph.inputs()[input].value, graph.outputs()[output].value);
    if (!writes) continue;
    state_writes.insert(writes->begin(), writes->end());
    emitter.buffer(inputs[input]).is_state = true;
    outputs[output] = inputs[input];
  }
  const Scope scope(graph, emitter, diagnostics, inputs, outputs, std::move(state_writes));
  emitter.set_declined({"It is a copy to an output, whose value could not be written there in the first place."});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!emitter.buffer(outputs[i]).is_state) emitter.copy(scope.result(i), outputs[i], {graph.outputs()[i].name});
  }
  return emitter.finish();
}

}  // namespace camshaft::core
