// Reading an ONNX model node by node, to look at it or to add an edited form of it to a `Graph`.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "camshaft/graph.h"

namespace camshaft {

struct OnnxNode {
  std::string name, type, domain;
  /// The inputs that it lists, "" for one that is skipped, then the outer names that its sub-graphs read.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Numbers and strings always come as lists. Sub-graphs are left out.
  Attributes attributes;
  /// Whether Camshaft knows the operator, or the model defines it.
  bool is_supported = false;
};

/// It is cheap to copy.
class CAMSHAFT_API OnnxModel {
 public:
  explicit OnnxModel(const std::string& path);
  /// Copies `bytes`. External weights are looked for in `folder`, and refused if that is empty.
  OnnxModel(std::span<const std::byte> bytes, const std::string& folder);

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<std::string>& outputs() const;
  /// Those that the outputs need, each after the nodes that it reads from.
  const std::vector<OnnxNode>& nodes() const;
  /// An initialiser. It may point into the model, and is then valid as long as that is.
  std::optional<Tensor> weight(const std::string& name) const;

  struct State;

 private:
  friend class OnnxImporter;
  std::shared_ptr<State> state_;
};

/// Adds a model's weights and nodes to a graph. The model must last until the graph has been built.
/// `std::nullopt` stands for what is no plain tensor, such as a sequence; the importer remembers those by name.
class CAMSHAFT_API OnnxImporter {
 public:
  OnnxImporter(const OnnxModel& model, Graph& graph);
  ~OnnxImporter();

  std::optional<Value> add_weight(const std::string& name);
  /// Adds `nodes()[index]` under `name`, with one value for each of its `inputs`.
  std::vector<std::optional<Value>> add_node(size_t index, const std::vector<std::optional<Value>>& inputs,
                                             const std::string& name);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether an operator is known. One outside the default domain is written like "com.microsoft.FastGelu".
CAMSHAFT_API bool supports_onnx_operator(const std::string& type);

}  // namespace camshaft
