#include <algorithm>

#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/rotary.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

bool attends_to_cache(const Graph& graph, const Node& node) {
  return node.op.is<ops::Attention>() && graph.made_by<ops::Scatter>(node.inputs[1]) != nullptr;
}

/// Whether `value` is a rotary embedding, or a view of one.
bool is_rotated(const Graph& graph, Value value) {
  const Value root = trace(graph, value).root;
  const auto* fused = graph.made_by<ops::Fused>(root);
  return fused != nullptr ? fused->anchor.is<ops::Rotary>() : graph.made_by<ops::Rotary>(root) != nullptr;
}

/// Adds what `node` reads, and looks through the rotations and cache updates that a back end may fuse with it.
void add_sources(const Graph& graph, const Node& node, Values& sources) {
  for (const Value input : node.inputs) {
    const Node* producer = graph.producer(input);
    const auto* fused = graph.made_by<ops::Fused>(input);
    const Op op = fused != nullptr ? fused->anchor : producer != nullptr ? producer->op : Op();
    if (op && (op.is<ops::Rotary>() || op.is<ops::Scatter>() || ops::is_view(op))) {
      add_sources(graph, *producer, sources);
    } else {
      sources.push_back(input);
    }
  }
}

/// Adds each node as late as possible, after its inputs from the deepest to the shallowest.
class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : graph_(graph), depth_(depths(graph)), builder_(builder_like(graph)), copies_(graph) {}

  Graph run() {
    for (const NamedValue& input : graph_.inputs()) {
      copies_[input.value] = builder_.input(input.name, graph_.type(input.value));
    }
    PerValue<bool> is_output(graph_);
    for (const NamedValue& output : graph_.outputs()) is_output[output.value] = true;
    // A cache that is an output still waits for the attention that reads it.
    for (const Node& node : graph_.nodes()) {
      if (!attends_to_cache(graph_, node)) continue;
      is_output[node.inputs[1]] = false;
      is_output[node.inputs[2]] = false;
    }
    // Impure nodes define symbols. They keep their order, and no node moves above one that it followed.
    for (const Node& node : graph_.nodes()) {
      const bool gives_output =
          std::any_of(node.outputs.begin(), node.outputs.end(), [&](Value v) { return is_output[v]; });
      if (node.op.def().impure || gives_output) add_with_inputs(node);
    }
    for (const NamedValue& output : graph_.outputs()) builder_.output(output.name, copies_[output.value]);
    return builder_.finish();
  }

 private:
  struct Visit {
    const Node* node;
    Values waiting;  ///< The next to add is last.
  };

  Visit visit(const Node& node) const {
    Values waiting(node.inputs.rbegin(), node.inputs.rend());
    std::stable_sort(waiting.begin(), waiting.end(), [&](Value a, Value b) { return depth_[a] < depth_[b]; });
    if (attends_to_cache(graph_, node)) {
      add_sources(graph_, node, waiting);
    } else if (ops::attention_of(node.op) != nullptr && is_rotated(graph_, node.inputs[0])) {
      // A back end may fuse the queries' rotation with the attention, so it comes last.
      std::stable_partition(waiting.begin(), waiting.end(), [&](Value input) { return input == node.inputs[0]; });
    }
    // The mask goes first, so that attention directly follows the product that a back end may fuse it with.
    if (node.op.is<ops::FlexAttention>()) waiting.insert(waiting.end(), node.inputs.begin() + 3, node.inputs.end());
    return {&node, std::move(waiting)};
  }

  void add_with_inputs(const Node& last) {
    std::vector<Visit> stack = {visit(last)};
    while (!stack.empty()) {
      Visit& top = stack.back();
      if (top.waiting.empty()) {
        add(*top.node);
        stack.pop_back();
        continue;
      }
      const Value input = top.waiting.back();
      top.waiting.pop_back();
      if (!copies_[input]) stack.push_back(visit(*graph_.producer(input)));
    }
  }

  void add(const Node& node) {
    Values inputs;
    for (Value input : node.inputs) inputs.push_back(copies_[input]);
    builder_.set_origin(node.origin);
    const Values outputs = builder_.add(transform_subgraphs(node.op, schedule), inputs);
    for (size_t i = 0; i < outputs.size(); ++i) copies_[node.outputs[i]] = outputs[i];
  }

  const Graph& graph_;
  PerValue<int> depth_;
  GraphBuilder builder_;
  PerValue<Value> copies_;
};

}  // namespace

Graph schedule(const Graph& graph) { return Scheduler(graph).run(); }

}  // namespace camshaft::core::passes
