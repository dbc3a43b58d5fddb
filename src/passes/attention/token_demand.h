#pragma once

#include "passes/attention/tokens.h"

namespace camshaft::core::passes {

/// Which values are read only at the tokens that attention's masks show, and at some others that are known early.
class TokenDemand {
 public:
  /// Nothing if the graph has no attention whose mask differs from sequence to sequence.
  static std::optional<TokenDemand> of(const Graph& graph);

  /// Where the value has the tokens, if only those that are kept are read.
  const std::optional<TokenAxes>& axes(Value value) const { return demands_[value].axes; }
  /// Whether the node is attention that reads only the keys and values that are kept.
  bool is_masked_attention(const Node& node) const;
  /// Adds the bool [B,S] that says which tokens are read whatever the masks say. `copy` gives a value's stand-in.
  Value needed_tokens(GraphBuilder& b, const std::function<Value(Value)>& copy) const;

  Batch batch;
  PerValue<bool> is_activation;

 private:
  struct Demand {
    bool is_read = false;
    std::optional<TokenAxes> axes = {};
  };
  /// A node that leaves the tokens behind, reading some of them from one input.
  struct Exit {
    const Node* node;
    TokenAxes axes;
    /// For elementwise maths: it reads those where this is not zero, or with `is_inverted`, where it is.
    Value mask = {};
    bool is_inverted = false;
  };

  explicit TokenDemand(const Graph& graph) : is_activation(find_activations(graph)), graph_(&graph), demands_(graph) {}
  void demand(Value value, const std::optional<TokenAxes>& axes);
  void visit(const Node& node);
  /// The input that the node reads only in part, if there is one.
  Value add_exit(const Node& node);
  Value add_masking_exit(const Node& node);
  Value tokens_read_by(const Exit& exit, GraphBuilder& b, const std::function<Value(Value)>& copy) const;

  const Graph* graph_;
  PerValue<Demand> demands_;
  std::vector<Exit> exits_;
};

}  // namespace camshaft::core::passes
