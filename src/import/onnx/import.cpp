#include "import/onnx/import.h"

#include <algorithm>

#include "import/onnx/interface.h"
#include "import/onnx/outline.h"
#include "import/onnx/scope.h"

namespace camshaft::core::onnx {
namespace {

ModelProto parse(const Blob& model, const ImportOptions& options) try {
  return parse_model(model.bytes());
} catch (const Error& error) {
  const std::string foreign = recognise_foreign_file(model.bytes());
  const std::string name = options.name.empty() ? "the model" : options.name;
  if (!foreign.empty()) fail("{} is not an ONNX model: it is {}", name, foreign);
  fail("{} is not an ONNX model, or is damaged: {}", name, error.what());
}

void add_output(GraphBuilder& b, const ValueProto& output, const Item& item) try {
  if (item.kind != Item::Kind::tensor) fail("it is a sequence or an optional, but a model's outputs must be tensors");
  if (item.packed_bits != 0)
    fail("its {}-bit type is supported only for quantised values inside a model", item.packed_bits);
  const Array& array = item.arrays[0];
  if (!output.kind.empty()) require_tensor(output);
  if (output.element_type != 0 && plain_type(output.element_type) != array.dtype()) {
    fail("it is declared as {}, but is {}", name_of(plain_type(output.element_type)), name_of(array.dtype()));
  }
  b.output(std::string(output.name), array.value());
} catch (const Error& error) {
  fail("output \"{}\": {}", output.name, error.what());
}

using TensorVisitor = std::function<void(const TensorProto&)>;

void visit_external(const GraphProto& graph, const TensorVisitor& visit);

void visit_external(const TensorProto& tensor, const TensorVisitor& visit) {
  if (tensor.external) visit(tensor);
  for (const TensorProto& part : tensor.sparse) visit_external(part, visit);
}

void visit_external(const std::vector<AttributeProto>& attributes, const TensorVisitor& visit) {
  for (const AttributeProto& attribute : attributes) {
    if (attribute.tensor) visit_external(*attribute.tensor, visit);
    if (attribute.graph) visit_external(*attribute.graph, visit);
  }
}

void visit_external(const GraphProto& graph, const TensorVisitor& visit) {
  for (const TensorProto& tensor : graph.initializers) visit_external(tensor, visit);
  for (const NodeProto& node : graph.nodes) visit_external(node.attributes, visit);
}

/// Visits each tensor whose contents lie in another file.
void visit_external(const ModelProto& model, const TensorVisitor& visit) {
  visit_external(model.graph, visit);
  for (const FunctionProto& function : model.functions) {
    visit_external(function.body, visit);
    visit_external(function.defaults, visit);
  }
}

/// Calls `work`, and puts the model's name before its errors.
template <class Work>
auto naming_model(const ImportOptions& options, const Work& work) try {
  return work();
} catch (const Cancelled&) {
  throw;
} catch (const NeedsValues&) {
  throw;
} catch (const Error& error) {
  if (options.name.empty()) throw;
  fail("{}: {}", options.name, error.what());
}

}  // namespace

NeedsValues::NeedsValues(std::vector<std::string> inputs)
    : Error(inputs.empty() ? "the model's structure depends on the dynamic sizes of its inputs"
                           : "the model's structure depends on the values of " + join(inputs)),
      inputs_(std::move(inputs)) {}

Graph import_model(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  return naming_model(options, [&] {
    Import import(proto, model, options);
    GraphBuilder b;
    const Items outputs = Scope(import, b).run(proto.graph, add_inputs(b, import));
    for (size_t i = 0; i < outputs.size(); ++i) add_output(b, proto.graph.outputs[i], outputs[i]);
    return b.finish();
  });
}

Graph import_known_part(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  return naming_model(options, [&] {
    Import import(proto, model, options);
    GraphBuilder b;
    try {
      Scope(import, b).run(proto.graph, add_inputs(b, import));
    } catch (const NeedsValues&) {  // NOLINT(bugprone-empty-catch): all the other nodes have been converted by now.
    }
    return Graph(b.graph());
  });
}

ExternalData copy_external_data(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  return naming_model(options, [&] {
    Weights weights(model, options.folder);
    ExternalData data;
    visit_external(proto, [&](const TensorProto& tensor) { weights.copy_external(tensor, data); });
    return data;
  });
}

std::set<std::string> external_files(const Blob& model, const ImportOptions& options) {
  std::set<std::string> paths;
  visit_external(parse(model, options), [&](const TensorProto& tensor) {
    const auto location = tensor.external_data.find("location");
    if (location != tensor.external_data.end()) paths.insert(fmt::format("{}/{}", options.folder, location->second));
  });
  return paths;
}

std::vector<TensorInfo> declared_inputs(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  return naming_model(options, [&] { return input_infos(proto.graph, options); });
}

std::map<std::string, std::string> declared_metadata(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  return {proto.metadata.begin(), proto.metadata.end()};
}

std::vector<std::string> node_names(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  std::vector<std::string> names;
  for (const NodeProto& node : proto.graph.nodes) {
    if (!node.outputs.empty()) names.emplace_back(node.name.empty() ? node.outputs[0] : node.name);
  }
  return names;
}

std::map<std::string, std::string> result_names(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  std::map<std::string, std::string> names;
  for (const NodeProto& node : proto.graph.nodes) {
    if (node.outputs.empty()) continue;
    const auto [entry, is_new] = names.try_emplace(std::string(node.name.empty() ? node.outputs[0] : node.name));
    entry->second = is_new && node.outputs.size() == 1 ? node.outputs[0] : "";
  }
  std::unordered_set<std::string_view> read;
  for (const ValueProto& output : proto.graph.outputs) read.insert(output.name);
  for (const NodeProto* node : needed_nodes(proto.graph)) add_names_read(*node, read);
  for (const NodeProto& node : proto.graph.nodes) {
    if (node.type != "Split" || node.outputs.size() < 2) continue;
    size_t used = 0;
    for (const std::string_view part : node.outputs) {
      if (!read.contains(part)) continue;
      const auto [entry, is_new] =
          names.try_emplace(fmt::format("{}\n{}", node.name.empty() ? node.outputs[0] : node.name, used++));
      entry->second = is_new ? part : "";
    }
  }
  std::erase_if(names, [](const auto& entry) { return entry.second.empty(); });
  return names;
}

Interface declared_interface(const Blob& model, const ImportOptions& options) {
  const ModelProto proto = parse(model, options);
  return naming_model(options, [&] {
    Interface declared{input_infos(proto.graph, options)};
    for (const ValueProto& output : proto.graph.outputs) {
      try {
        declared.outputs.push_back(output_info(output));
      } catch (const Error& error) {
        fail("output \"{}\": {}", output.name, error.what());
      }
    }
    return declared;
  });
}

}  // namespace camshaft::core::onnx
