#include "camshaft/onnx.h"

#include <algorithm>

#include "api/graph_state.h"
#include "import/onnx/converters/tables.h"
#include "import/onnx/outline.h"
#include "import/onnx/scope.h"

namespace camshaft {

namespace onnx = core::onnx;

struct OnnxModel::State {
  void read(const std::string& name, const std::string& folder);
  OnnxNode describe(const onnx::NodeProto& node, const std::set<std::string_view>& outer_names);

  std::string bytes;
  core::Blob blob;
  onnx::ImportOptions options;
  onnx::ModelProto proto;
  std::optional<onnx::Weights> reader;
  std::map<std::string_view, const onnx::TensorProto*> weights;
  std::vector<const onnx::NodeProto*> order;
  std::vector<TensorInfo> inputs;
  std::vector<std::string> outputs;
  std::vector<OnnxNode> nodes;
};

void OnnxModel::State::read(const std::string& name, const std::string& folder) {
  options = {name, folder};
  inputs = onnx::declared_inputs(blob, options);
  proto = onnx::parse_model(blob.bytes());
  reader.emplace(blob, folder);
  order = onnx::needed_nodes(proto.graph);
  for (const onnx::ValueProto& output : proto.graph.outputs) outputs.emplace_back(output.name);

  std::set<std::string_view> names;
  for (const onnx::ValueProto& input : proto.graph.inputs) names.insert(input.name);
  for (const onnx::TensorProto& tensor : proto.graph.initializers) {
    weights[tensor.name] = &tensor;
    names.insert(tensor.name);
  }
  for (const onnx::NodeProto* node : order) {
    nodes.push_back(describe(*node, names));
    names.insert(node->outputs.begin(), node->outputs.end());
  }
}

OnnxNode OnnxModel::State::describe(const onnx::NodeProto& node, const std::set<std::string_view>& outer_names) {
  OnnxNode info{std::string(node.name),
                std::string(node.type),
                std::string(node.domain),
                {node.inputs.begin(), node.inputs.end()},
                {node.outputs.begin(), node.outputs.end()}};
  std::unordered_set<std::string_view> read;
  onnx::add_names_read({.attributes = node.attributes}, read);
  for (const std::string_view name : std::set(read.begin(), read.end())) {
    if (!name.empty() && outer_names.contains(name)) info.inputs.emplace_back(name);
  }
  for (const onnx::AttributeProto& attribute : node.attributes) {
    if (attribute.graph) continue;
    Attribute& value = info.attributes[std::string(attribute.name)];
    value = attribute.integers;
    if (!attribute.reals.empty()) value = attribute.reals;
    if (!attribute.strings.empty())
      value = std::vector<std::string>(attribute.strings.begin(), attribute.strings.end());
    if (attribute.tensor) value = reader->read(*attribute.tensor);
  }
  const auto defines = [&](const onnx::FunctionProto& f) { return f.name == node.type && f.domain == node.domain; };
  info.is_supported = supports_onnx_operator(info.domain.empty() ? info.type : info.domain + "." + info.type) ||
                      std::any_of(proto.functions.begin(), proto.functions.end(), defines);
  return info;
}

OnnxModel::OnnxModel(const std::string& path) : state_(std::make_shared<State>()) {
  state_->blob = core::Blob::map(path);
  const size_t slash = path.rfind('/');
  state_->read(fmt::format("\"{}\"", path), slash == std::string::npos ? "." : path.substr(0, slash + 1));
}

OnnxModel::OnnxModel(std::span<const std::byte> bytes, const std::string& folder) : state_(std::make_shared<State>()) {
  state_->bytes.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  state_->blob = core::Blob::borrow(state_->bytes);
  state_->read("the model", folder);
}

const std::vector<TensorInfo>& OnnxModel::inputs() const { return state_->inputs; }
const std::vector<std::string>& OnnxModel::outputs() const { return state_->outputs; }
const std::vector<OnnxNode>& OnnxModel::nodes() const { return state_->nodes; }

std::optional<Tensor> OnnxModel::weight(const std::string& name) const {
  const auto found = state_->weights.find(name);
  return found != state_->weights.end() ? std::optional(state_->reader->read(*found->second)) : std::nullopt;
}

struct OnnxImporter::State {
  State(const std::shared_ptr<OnnxModel::State>& model, Graph::State& graph)
      : model(model), graph(graph), import(model->proto, model->blob, model->options) {}

  std::optional<Value> expose(const std::string& name, const onnx::Item& item) {
    if (item.kind == onnx::Item::Kind::tensor && item.packed_bits == 0) return graph.wrap(item.arrays[0].value());
    hidden[name] = item;
    return std::nullopt;
  }

  std::shared_ptr<OnnxModel::State> model;
  Graph::State& graph;
  onnx::Import import;
  std::map<std::string, onnx::Item> hidden;
};

OnnxImporter::OnnxImporter(const OnnxModel& model, Graph& graph)
    : state_(std::make_unique<State>(model.state_, state_of(graph))) {
  const auto& metadata = model.state_->proto.metadata;
  state_->graph.metadata.insert(metadata.begin(), metadata.end());
}
OnnxImporter::~OnnxImporter() = default;

std::optional<Value> OnnxImporter::add_weight(const std::string& name) {
  const auto found = state_->model->weights.find(name);
  if (found == state_->model->weights.end()) core::fail("the model has no weight \"{}\"", name);
  return state_->expose(name, onnx::Scope(state_->import, state_->graph.builder).read(*found->second));
}

std::vector<std::optional<Value>> OnnxImporter::add_node(size_t index, const std::vector<std::optional<Value>>& inputs,
                                                         const std::string& name) {
  State& s = *state_;
  if (index >= s.model->nodes.size()) core::fail("there is no node {}: the model has {}", index, s.model->nodes.size());
  const OnnxNode& info = s.model->nodes[index];
  if (inputs.size() != info.inputs.size()) {
    core::fail("{} \"{}\" has {} inputs, but is given {}", info.type, name, info.inputs.size(), inputs.size());
  }
  // The node becomes a graph of its own. Its listed inputs are renamed, since two of one name may now differ.
  onnx::GraphProto graph{{*s.model->order[index]}};
  onnx::NodeProto& node = graph.nodes[0];
  node.name = name;
  std::vector<std::string> names = info.inputs;
  onnx::Items items;
  for (size_t i = 0; i < names.size(); ++i) {
    items.push_back(inputs[i] ? onnx::Array(s.graph.builder, s.graph.unwrap(*inputs[i])) : s.hidden[names[i]]);
    if (i < node.inputs.size()) {
      names[i] = fmt::format("{}#{}", names[i], i);
      node.inputs[i] = names[i];
    }
    graph.inputs.push_back({names[i]});
  }
  for (const std::string_view output : node.outputs) graph.outputs.push_back({output});
  std::vector<std::optional<Value>> results;
  for (const onnx::Item& item : onnx::Scope(s.import, s.graph.builder).run(graph, items)) {
    results.push_back(s.expose(info.outputs[results.size()], item));
  }
  return results;
}

bool supports_onnx_operator(const std::string& type) { return onnx::find_converter(type) != nullptr; }

}  // namespace camshaft
