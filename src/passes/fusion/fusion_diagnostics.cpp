#include "passes/fusion/fusion_diagnostics.h"

#include <algorithm>

#include "base/error.h"
#include "ops/dynamic.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/fusion/groups.h"

namespace camshaft::core::passes {
namespace {

using Note = std::function<Origin(const Node&)>;

/// `graph` and its sub-graphs, with the origins that a `Note` made for each of them gives.
Graph with_origins(const Graph& graph, const std::function<Note(const Graph&)>& make_note) {
  const Note note = make_note(graph);
  GraphBuilder builder = builder_like(graph);
  PerValue<Value> copies(graph);
  for (const auto& [name, value] : graph.inputs()) copies[value] = builder.input(name, graph.type(value));
  for (const Node& node : graph.nodes()) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(copies[input]);
    builder.set_origin(note(node));
    const auto inner = [&](const Graph& body) { return with_origins(body, make_note); };
    const Values outputs = builder.add(transform_subgraphs(node.op, inner), inputs);
    for (size_t i = 0; i < outputs.size(); ++i) copies[node.outputs[i]] = outputs[i];
  }
  for (const auto& [name, value] : graph.outputs()) builder.output(name, copies[value]);
  return builder.finish();
}

/// What to say if lowering makes a layer of an op that is usually free. Empty for other ops.
std::string why_copied(const Op& op) {
  if (ops::is_view(op)) return "It is a copy, because strides cannot express this reshape of a strided tensor.";
  if (op.is<ops::Concat>()) {
    return "It copies a part of a concatenation that could not be written in place: the part is an input, a constant "
           "or a slice, is wanted elsewhere too, or its rows would not start on 16-byte boundaries.";
  }
  if (op.is<ops::Assign>())
    return "It is a copy for a slice assignment: of the new part, or of an old value that must be kept.";
  if (op.is<ops::If>() || op.is<ops::Loop>()) return "It passes a value into or out of a branch or a loop's body.";
  return "";
}

class Declines {
 public:
  Declines(const Graph& graph, bool fuses) : uses_(graph), groups_(graph, uses_), fuses_(fuses) {}

  Origin operator()(const Node& node) const {
    if (std::string why = why_copied(node.op); !why.empty()) return {std::move(why)};
    // A composite that is still here was kept whole.
    Origin reasons = node.op.def().decompose == nullptr ? node.origin : Origin{};
    for (const Value value : node.outputs) {
      if (fuses_ && !groups_.is_stored(value)) continue;
      for (const Node* reader : uses_.readers(value)) {
        if (std::string why = why_apart(node, value, *reader); !why.empty()) merge_origin(reasons, {std::move(why)});
      }
    }
    return reasons;
  }

 private:
  std::string why_apart(const Node& node, Value value, const Node& reader) const {
    const auto after = [](const std::string& cause) {
      return "The elementwise maths after it is not fused in, because " + cause + ".";
    };
    if (reader.op.is<ops::Map>()) return after(fuses_ ? obstacle(node, value) : "fuse_elementwise is turned off");
    if (ops::is_view(reader.op))
      return leads_to_map(reader) ? after(fmt::format("a {} lies between them", reader.op.name())) : "";
    const bool stands_alone = node.op.is<ops::Map>() && !groups_.anchor(value);
    if (!stands_alone || !why_copied(reader.op).empty()) return "";
    const std::string before = fmt::format("It is not fused into the {} that reads it, because ", reader.op.name());
    if (!ops::Fused::takes_prologue(reader.op) || reader.inputs[0] != value)
      return before + "that op does no maths on this operand as it loads it.";
    return uses_.sole_reader(value) == nullptr ? before + "its result is needed elsewhere too." : "";
  }

  bool leads_to_map(const Node& view) const {
    const auto& readers = uses_.readers(view.outputs[0]);
    return std::any_of(readers.begin(), readers.end(), [&](const Node* reader) {
      return reader->op.is<ops::Map>() || (ops::is_view(reader->op) && leads_to_map(*reader));
    });
  }

  std::string obstacle(const Node& node, Value value) const {
    switch (groups_.obstacle(value)) {
      using enum Groups::Obstacle;
      case is_output:
        return "its result is an output, and must be stored";
      case other_readers:
        return "its result has readers in more than one layer, and must be stored";
      case broadcast:
        return "that broadcasts its result to a larger shape, which would repeat the work";
      case other_anchor:
        return "that also reads another op's result, and is fused into that op";
      case too_large:
        return fmt::format("together they would pass {} instructions or {} operands", kMostInstructions, kMostOperands);
      case none:
        break;
    }
    return fmt::format("{} takes no epilogue", node.op.name());
  }

  Uses uses_;
  Groups groups_;
  bool fuses_;
};

}  // namespace

Graph note_composites(const Graph& graph) {
  const Note note = [](const Node& node) -> Origin {
    if (node.op.def().decompose == nullptr) return {};
    return {fmt::format("It is a part of the op {}, which the device has no single kernel for with these operands.",
                        node.op.name())};
  };
  return with_origins(graph, [&](const Graph& /*each*/) -> const Note& { return note; });
}

Graph diagnose_fusion(const Graph& graph, bool fuses_elementwise) {
  return with_origins(graph, [&](const Graph& each) -> Note {
    const auto declines = std::make_shared<const Declines>(each, fuses_elementwise);
    return [declines](const Node& node) { return (*declines)(node); };
  });
}

}  // namespace camshaft::core::passes
