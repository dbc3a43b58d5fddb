#include "import/onnx/import.h"

#include <algorithm>

#include "import/onnx/outline.h"
#include "import/onnx/scope.h"

namespace camshaft::core::onnx {
namespace {

using Sizes = std::vector<ValueProto::Size>;

ModelProto parse(const Blob& model, const ImportOptions& options) try {
  return parse_model(model.bytes());
} catch (const Error& error) {
  const std::string foreign = recognise_foreign_file(model.bytes());
  const std::string name = options.name.empty() ? "the model" : options.name;
  if (!foreign.empty()) fail("{} is not an ONNX model: it is {}", name, foreign);
  fail("{} is not an ONNX model, or is damaged: {}", name, error.what());
}

/// Some exporters give every unknown size one of these names, without meaning that they are equal.
bool is_anonymous(std::string_view name) { return name.empty() || name == "?" || name == "None" || name == "-1"; }

/// The declared sizes, with those that the caller has fixed filled in.
Sizes sizes_of(const ValueProto& input, const ImportOptions& options) {
  const auto fixed = options.fixed_sizes.find(std::string(input.name));
  const auto known = options.known_values.find(std::string(input.name));
  const Ints* given = known != options.known_values.end()  ? &known->second.shape()
                      : fixed != options.fixed_sizes.end() ? &fixed->second
                                                           : nullptr;
  if (!input.shape && given == nullptr) fail("it declares no shape; give one in the build's shapes");
  Sizes sizes = input.shape ? *input.shape : Sizes(given->size());
  if (sizes.size() > kMaxRank) fail("its rank is {}, and the most is {}", sizes.size(), kMaxRank);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].value < 0 && given != nullptr && given->size() == sizes.size()) sizes[axis].value = (*given)[axis];
    if (sizes[axis].value > kUnbounded) fail("its size {} is too large", sizes[axis].value);
  }
  return sizes;
}

void require_tensor(const ValueProto& value) {
  if (value.kind.empty()) fail("it must declare its type");
  if (value.kind != "tensor") {
    fail("its type is {}, but a model's inputs and outputs must be tensors", value.kind);
  }
}

TensorInfo info_of(const ValueProto& value, const Sizes& sizes) {
  TensorInfo info{std::string(value.name), plain_type(value.element_type)};
  for (const ValueProto::Size& size : sizes) {
    const std::string name =
        is_anonymous(size.name) ? fmt::format("{}.{}", value.name, info.shape.size()) : std::string(size.name);
    info.shape.push_back(std::max<int64_t>(size.value, -1));
    info.dim_names.push_back(size.value < 0 ? name : "");
  }
  return info;
}

/// An input that has an initialiser is a weight, and is left out.
std::vector<TensorInfo> inputs_of(const GraphProto& graph, const ImportOptions& options) {
  std::set<std::string_view> weights, seen;
  for (const TensorProto& tensor : graph.initializers) weights.insert(tensor.name);
  std::vector<TensorInfo> inputs;
  std::map<std::string, int64_t> fixed_names;
  for (const ValueProto& input : graph.inputs) {
    if (weights.contains(input.name)) continue;
    try {
      if (!seen.insert(input.name).second) fail("it is declared twice");
      require_tensor(input);
      const Sizes sizes = sizes_of(input, options);
      for (const ValueProto::Size& size : sizes) {
        if (size.value >= 0 && !is_anonymous(size.name)) fixed_names.emplace(size.name, size.value);
      }
      inputs.push_back(info_of(input, sizes));
    } catch (const Error& error) {
      fail("input \"{}\": {}", input.name, error.what());
    }
  }
  for (TensorInfo& input : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const auto fixed = fixed_names.find(input.dim_names[axis]);
      if (fixed == fixed_names.end()) continue;
      input.shape[axis] = fixed->second;
      input.dim_names[axis].clear();
    }
  }
  return inputs;
}

Items add_inputs(GraphBuilder& b, const GraphProto& graph, const ImportOptions& options) {
  std::map<std::string, Dim> symbols;
  std::map<std::string, Item, std::less<>> by_name;
  for (const TensorInfo& input : inputs_of(graph, options)) {
    Type type{input.dtype, shape_of(input.shape)};
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const std::string& name = input.dim_names[axis];
      if (name.empty()) continue;
      if (!symbols.contains(name)) symbols[name] = b.symbol(name);
      type.shape[axis] = symbols[name];
    }
    Array array(b, b.input(input.name, type));
    if (const auto known = options.known_values.find(input.name); known != options.known_values.end()) {
      array = constant(b, known->second);
      if (array.type() != type) fail("input \"{}\" must be {}, but is {}", input.name, type.str(), array.type().str());
    }
    by_name[input.name] = array;
  }
  Items items;
  for (const ValueProto& input : graph.inputs) {
    const auto found = by_name.find(input.name);
    items.push_back(found != by_name.end() ? found->second : Item());
  }
  return items;
}

void add_output(GraphBuilder& b, const ValueProto& output, const Item& item) try {
  if (item.kind != Item::Kind::tensor) fail("it is a sequence or an optional, but a model's outputs must be tensors");
  if (item.packed_bits != 0)
    fail("{}-bit integers are supported only for quantised values inside a model", item.packed_bits);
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
    const Items outputs = Scope(import, b).run(proto.graph, add_inputs(b, proto.graph, options));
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
      Scope(import, b).run(proto.graph, add_inputs(b, proto.graph, options));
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
  return naming_model(options, [&] { return inputs_of(proto.graph, options); });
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
    Interface declared{inputs_of(proto.graph, options)};
    for (const ValueProto& output : proto.graph.outputs) {
      try {
        require_tensor(output);
        declared.outputs.push_back(info_of(output, output.shape.value_or(Sizes())));
      } catch (const Error& error) {
        fail("output \"{}\": {}", output.name, error.what());
      }
    }
    return declared;
  });
}

}  // namespace camshaft::core::onnx
