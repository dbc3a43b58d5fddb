// Converting the nodes of one graph, sub-graph or function body.
#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "import/onnx/body.h"
#include "import/onnx/call.h"
#include "import/onnx/import.h"
#include "import/onnx/tensors.h"

namespace camshaft::core::onnx {

/// What all the scopes of one import share.
struct Import {
  Import(const ModelProto& model, const Blob& bytes, const ImportOptions& options);

  const ModelProto& model;
  const ImportOptions& options;
  Weights weights;
  /// By qualified name and overload.
  std::map<std::pair<std::string, std::string_view>, const FunctionProto*> functions;
  /// Functions and unrolled loops can make a tiny file stand for any number of nodes, so these are limited.
  size_t nodes_visited = 0;
  size_t top_level_nodes_done = 0;
  /// The channels in a block of ONNX Runtime's NCHWc layout, once a converter has needed that.
  std::optional<int64_t> channel_block;
  /// The sizes that the inputs' own symbols are taken to equal, once a branch reads those inputs.
  std::vector<std::pair<Dim, Dim>> sizes_in_branches;
};

/// Every node of a graph that could not be converted.
class NodeErrors : public Error {
 public:
  explicit NodeErrors(std::vector<std::string> lines);
  const std::vector<std::string>& lines() const { return lines_; }

 private:
  std::vector<std::string> lines_;
};

class Scope {
 public:
  Scope(Import& import, GraphBuilder& builder);

  GraphBuilder& builder() const { return builder_; }
  int64_t opset() const;
  Import& import() const { return import_; }
  Item read(const TensorProto& tensor);

  /// Converts the nodes that `graph`'s outputs need. `inputs` stand for its inputs; an initialiser stands in for one
  /// that is nothing. Throws `NodeErrors` or `NeedsValues`.
  Items run(const GraphProto& graph, const Items& inputs);
  /// Converts a graph that sees this scope's names: into `body`, or without one, in line.
  Items run_nested(const GraphProto& graph, const Items& inputs, Body* body = nullptr);
  /// A scope that sees this one's names, and adds to `body` if there is one.
  Scope child(Body* body);
  /// Converts one node whose inputs are at hand. It gives an item for each of the node's outputs.
  Items convert(const NodeProto& node, const Items& inputs);

  /// Throws `NeedsValues` if `value` depends on small inputs of the model.
  void ask_for_inputs_behind(Value value) const;
  /// Throws `NeedsValues` if `value` would be known were the sizes of the model's inputs fixed.
  void ask_for_sizes_behind(Value value) const;

 private:
  struct Problems {
    std::vector<std::string> errors;
    std::set<std::string> needed_inputs;
    bool needs_values = false;
  };

  /// What a value is computed from, besides constants and sizes.
  struct Sources {
    std::set<std::string> small_inputs;
    bool others = false;
  };

  Item find(std::string_view name);
  void count_node();
  void visit(const NodeProto& node, Problems& problems);
  const FunctionProto* function_for(const NodeProto& node) const;
  Items call_function(const FunctionProto& function, Call& call);
  std::vector<AttributeProto> attributes_of(const NodeProto& node) const;
  void list_unknown_operators(const NodeProto& node, std::vector<std::string>& errors,
                              std::set<const FunctionProto*>& seen, int depth) const;
  void collect_sources(Value value, Sources& sources) const;

  Import& import_;
  GraphBuilder& builder_;
  const Opsets* opsets_;
  /// The scope of the node that holds or calls this graph. A function's body does not see its names.
  Scope* parent_ = nullptr;
  bool sees_parent_ = true;
  /// Set where the builder is not the parent's.
  Body* body_ = nullptr;
  /// The attributes of the function call that this is inside.
  const std::vector<AttributeProto>* arguments_ = nullptr;
  int depth_ = 0;
  std::string prefix_, current_node_;
  std::unordered_map<std::string_view, Item> items_;
  /// The outputs of the nodes that could not be converted.
  std::set<std::string_view> failed_;
  std::unordered_map<std::string_view, const TensorProto*> initializers_;
};

}  // namespace camshaft::core::onnx
