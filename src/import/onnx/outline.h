// What can be told of a model without converting all its nodes.
#pragma once

#include <unordered_set>

#include "import/onnx/import.h"
#include "import/onnx/proto.h"

namespace camshaft::core::onnx {

/// The inputs of `declared_interface`, for which the outputs need declare nothing.
std::vector<TensorInfo> declared_inputs(const Blob& model, const ImportOptions& options);

/// The model's `metadata_props`.
std::map<std::string, std::string> declared_metadata(const Blob& model, const ImportOptions& options);

/// What the nodes of the main graph are called. One inside them is called "<outer>/<inner>".
std::vector<std::string> node_names(const Blob& model, const ImportOptions& options);

/// The inputs, and the nodes that can be converted without what `NeedsValues` would ask for. It has no outputs.
Graph import_known_part(const Blob& model, const ImportOptions& options);

/// Adds the names that a node or its sub-graphs read.
void add_names_read(const NodeProto& node, std::unordered_set<std::string_view>& names);

/// The nodes that the outputs need, each after those that it reads from. Models are meant to be in order already, but
/// graph editors often leave them out of it. A cycle shows later, as a name that is not defined.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph);

}  // namespace camshaft::core::onnx
