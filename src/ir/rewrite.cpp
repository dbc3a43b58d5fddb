#include "ir/rewrite.h"

#include "base/error.h"
#include "ir/fields.h"

namespace camshaft::core {
namespace {

using Replacement = std::function<Dim(const Symbol&)>;

/// Copies `graph` into `builder`, giving `emit` each node in turn.
Values walk(GraphBuilder& builder, const Graph& graph, const Values& inputs, const Rule& emit) {
  Rewriter rewriter{graph, Uses(graph), builder, Values(graph.value_count())};
  if (inputs.size() != graph.inputs().size())
    fail("the graph takes {} inputs, not {}", graph.inputs().size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) rewriter.replacements[graph.inputs()[i].value.index()] = inputs[i];
  for (const Node& node : graph.nodes()) {
    builder.set_origin(node.origin);
    Values outputs;
    try {
      outputs = emit(rewriter, node);
      if (outputs.size() != node.outputs.size()) fail("a rewrite changed the number of results");
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      fail("{} \"{}\": {}", node.op.name(), node.origin.empty() ? "" : node.origin.front(), error.what());
    }
    for (size_t i = 0; i < outputs.size(); ++i) rewriter.replacements[node.outputs[i].index()] = outputs[i];
  }
  Values outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(rewriter[output.value]);
  return outputs;
}

Shape replaced(Shape shape, const Replacement& replacement) {
  for (Dim& size : shape) size = replacement ? size.substitute(replacement) : size;
  return shape;
}

Graph rebuild(GraphBuilder builder, const Graph& graph, const Replacement& replacement, const Rule& emit) {
  Values inputs;
  for (const auto& [name, value] : graph.inputs()) {
    inputs.push_back(builder.input(name, {graph.type(value).dtype, replaced(graph.type(value).shape, replacement)}));
  }
  for (const Guard& guard : graph.guards()) {
    builder.add_guard(
        {replaced({guard.condition}, replacement)[0], guard.rule, replaced(guard.values, replacement), guard.node});
  }
  const Values outputs = walk(builder, graph, inputs, emit);
  for (size_t i = 0; i < outputs.size(); ++i) builder.output(graph.outputs()[i].name, outputs[i]);
  return builder.finish();
}

Graph rewrite_in(GraphBuilder builder, const Graph& graph, const Rule& rule) {
  return rebuild(std::move(builder), graph, {}, [&](Rewriter& r, const Node& node) {
    if (Values outputs = rule(r, node); !outputs.empty()) return outputs;
    r.builder.set_origin(node.origin);
    const auto inner = [&](const Graph& body) { return rewrite_in(r.builder.subgraph(), body, rule); };
    return r.builder.add(transform_subgraphs(node.op, inner), r[node.inputs]);
  });
}

}  // namespace

Values Rewriter::operator[](const Values& old) const {
  Values values;
  for (const Value value : old) values.push_back((*this)[value]);
  return values;
}

void Rewriter::absorb(const Node& node) {
  Origin origin = node.origin;
  merge_origin(origin, builder.origin());
  builder.set_origin(std::move(origin));
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  return rewrite_in(GraphBuilder(graph.symbol_count()), graph, rule);
}

Op transform_subgraphs(const Op& op, const std::function<Graph(const Graph&)>& transform) {
  if (!op.def().impure) return op;  // Only control flow has bodies.
  FieldCallbacks visitor;
  visitor.changes = true;
  visitor.subgraphs = [&](Subgraph& body) { body = std::make_shared<Graph>(transform(*body)); };
  return op.transformed(visitor);
}

std::vector<Subgraph> subgraphs_of(const Op& op) {
  std::vector<Subgraph> bodies;
  FieldCallbacks visitor;
  visitor.subgraphs = [&](const Subgraph& body) { bodies.push_back(body); };
  op.inspect(visitor);
  return bodies;
}

Graph substitute(const Graph& graph, const Replacement& replacement) {
  FieldCallbacks visitor;
  visitor.changes = true;
  visitor.shapes = [&](Shape& shape) { shape = replaced(std::move(shape), replacement); };
  visitor.subgraphs = [&](Subgraph& body) { body = std::make_shared<Graph>(substitute(*body, replacement)); };
  return rebuild(GraphBuilder(graph.symbol_count()), graph, replacement, [&](Rewriter& r, const Node& node) {
    return r.builder.add(node.op.transformed(visitor), r[node.inputs]);
  });
}

Values inline_graph(GraphBuilder& builder, const Graph& graph, const Values& inputs) {
  const Origin outer = builder.origin();
  for (const Guard& guard : graph.guards()) builder.add_guard(guard);
  Values outputs = walk(builder, graph, inputs, [&](Rewriter& r, const Node& node) {
    if (node.origin.empty()) builder.set_origin(outer);
    return builder.add(node.op, r[node.inputs]);
  });
  builder.set_origin(outer);
  return outputs;
}

}  // namespace camshaft::core
