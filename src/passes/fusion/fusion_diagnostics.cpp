#include "passes/fusion/fusion_diagnostics.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "ir/nested_nodes.h"
#include "ops/dynamic.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/views.h"
#include "passes/fusion/groups.h"

namespace camshaft::core::passes {
namespace {

/// The op that a node runs, apart from any maths that is fused into it.
const Op& anchor_of(const Node& node) {
  const auto* fused = node.op.as<ops::Fused>();
  return fused != nullptr ? fused->anchor : node.op;
}

bool is_composite(const Op& op) { return op.def().decompose != nullptr; }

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

/// Finds the parts of the composite ops that were decomposed. Parts keep the names of the model's nodes.
class Decompositions {
 public:
  Decompositions(const Graph& portable, const Graph& fused) {
    collect(portable, before_);
    collect(fused, after_);
  }

  /// The composites that `node` computes a part of.
  std::set<std::string_view> composites_in(const Node& node) const {
    std::set<std::string_view> found;
    const Op& anchor = anchor_of(node);
    if (is_composite(anchor)) return found;
    for (const std::string& name : node.origin) {
      const auto before = before_.find(name);
      // One of the model's nodes may have given a composite and another op, such as padding and a convolution.
      if (before == before_.end() || (!anchor.is<ops::Map>() && before->second.contains(&anchor.def()))) continue;
      for (const OpDef* op : before->second) {
        if (op->decompose != nullptr && !after_.at(name).contains(op)) found.insert(op->name);
      }
    }
    return found;
  }

 private:
  /// The kinds of op that compute each of the model's nodes.
  using OpsByName = std::map<std::string, std::set<const OpDef*>>;

  static void collect(const Graph& graph, OpsByName& ops) {
    for (const Node* node : nested_nodes(graph)) {
      for (const std::string& name : node->origin) ops[name].insert(&anchor_of(*node).def());
    }
  }

  OpsByName before_;
  OpsByName after_;
};

/// Says why a node of one fused graph is apart from a reader of its result. The causes are the rules of `Groups`.
class Boundaries {
 public:
  Boundaries(const Graph& graph, bool fuses_elementwise)
      : graph_(graph), uses_(graph), fuses_elementwise_(fuses_elementwise) {}

  void add_reasons(const Node& node, std::vector<std::string>& reasons) const {
    const auto add = [&](std::string why) {
      if (!why.empty() && std::ranges::count(reasons, why) == 0) reasons.push_back(std::move(why));
    };
    for (const Value value : node.outputs) {
      for (const Node* reader : uses_.readers(value)) {
        if (feeds_anchor(value, *reader)) add(why_not_prologue(node, value, *reader));
        add(why_not_epilogue(node, value, *reader));
      }
    }
  }

 private:
  /// How many of a node's first inputs go straight to its anchor. Its prologue or epilogue reads the rest.
  static ptrdiff_t plain_inputs(const Node& node) {
    if (const auto* fused = node.op.as<ops::Fused>()) return fused->prologue.empty() ? fused->anchor_inputs : 0;
    return node.op.is<ops::Map>() ? 0 : std::ssize(node.inputs);
  }

  static bool feeds_anchor(Value value, const Node& reader) {
    return std::count(reader.inputs.begin(), reader.inputs.begin() + plain_inputs(reader), value) > 0;
  }

  static bool feeds_maths(Value value, const Node& reader) {
    return std::count(reader.inputs.begin() + plain_inputs(reader), reader.inputs.end(), value) > 0;
  }

  bool leads_to_maths(const Node& view) const {
    return std::ranges::any_of(uses_.readers(view.outputs[0]), [&](const Node* reader) {
      return feeds_maths(view.outputs[0], *reader) || (ops::is_view(reader->op) && leads_to_maths(*reader));
    });
  }

  std::string why_not_prologue(const Node& node, Value value, const Node& reader) const {
    if (!node.op.is<ops::Map>() || !why_copied(reader.op).empty()) return "";
    const Op& anchor = anchor_of(reader);
    const std::string start = fmt::format("It is not fused into the {} that reads it, because ", anchor.name());
    if (!ops::Fused::takes_prologue(anchor) || reader.inputs[0] != value)
      return start + "that op does no maths on this operand as it loads it.";
    const bool is_shared = uses_.sole_reader(value) == nullptr || feeds_maths(value, reader);
    return is_shared ? start + "its result is needed elsewhere too." : "";
  }

  std::string why_not_epilogue(const Node& node, Value value, const Node& reader) const {
    const std::string start = "The elementwise maths after it is not fused in, because ";
    if (feeds_maths(value, reader)) return start + obstacle(anchor_of(node), value, reader) + ".";
    if (ops::is_view(reader.op) && leads_to_maths(reader))
      return start + fmt::format("a {} lies between them.", reader.op.name());
    return "";
  }

  /// What keeps the maths in `reader` from joining `anchor`, whose layer gives `value`.
  std::string obstacle(const Op& anchor, Value value, const Node& reader) const {
    if (!fuses_elementwise_) return "fuse_elementwise is turned off";
    if (!anchor.is<ops::Map>() && !ops::Fused::takes_epilogue(anchor))
      return fmt::format("{} takes no epilogue", anchor.name());
    if (uses_.is_output(value)) return "its result is an output, and must be stored";
    if (uses_.readers(value).size() > 1 || feeds_anchor(value, reader))
      return "its result has readers in more than one layer, and must be stored";
    const auto* fused = reader.op.as<ops::Fused>();
    const bool is_prologue = fused != nullptr && fused->epilogue.empty();
    if (graph_.type(is_prologue ? reader.inputs[0] : reader.outputs[0]).shape != graph_.type(value).shape)
      return "that broadcasts its result to a larger shape, which would repeat the work";
    if (!anchor.is<ops::Map>() && fused != nullptr && !is_prologue)
      return "that also reads another op's result, and is fused into that op";
    return fmt::format("together they would pass {} instructions or {} operands", kMostInstructions, kMostOperands);
  }

  const Graph& graph_;
  Uses uses_;
  bool fuses_elementwise_;
};

void diagnose(const Graph& graph, const Decompositions& decompositions, bool fuses_elementwise,
              FusionDiagnostics& diagnostics) {
  const Boundaries boundaries(graph, fuses_elementwise);
  for (const Node& node : graph.nodes()) {
    for (const Subgraph& body : subgraphs_of(node.op)) diagnose(*body, decompositions, fuses_elementwise, diagnostics);
    std::vector<std::string>& reasons = diagnostics[&node];
    if (std::string why = why_copied(node.op); !why.empty()) {
      reasons.push_back(std::move(why));
      continue;
    }
    for (const std::string_view composite : decompositions.composites_in(node)) {
      reasons.push_back(fmt::format(
          "It is a part of the op {}, which the device has no single kernel for with these operands.", composite));
    }
    boundaries.add_reasons(node, reasons);
  }
}

}  // namespace

FusionDiagnostics diagnose_fusion(const Graph& portable, const Graph& fused, const std::vector<std::string>& disabled) {
  FusionDiagnostics diagnostics;
  const bool fuses_elementwise = std::ranges::count(disabled, "fuse_elementwise") == 0;
  diagnose(fused, Decompositions(portable, fused), fuses_elementwise, diagnostics);
  return diagnostics;
}

}  // namespace camshaft::core::passes
