#include "import/onnx/interface.h"

#include <algorithm>

#include "import/onnx/outline.h"

namespace camshaft::core::onnx {
namespace {

using Sizes = std::vector<ValueProto::Size>;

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

/// A size's name, and the branch that alone reads its input, if one does.
using SizeKey = std::pair<std::string, const GraphProto*>;

/// For each name that one branch of an If reads, and nothing else does, that branch.
class SoleReaders {
 public:
  explicit SoleReaders(const GraphProto& graph) {
    const auto is_if = [](const NodeProto& node) { return node.type == "If"; };
    if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_if)) return;
    for (const ValueProto& output : graph.outputs) note(output.name, nullptr);
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.inputs) note(name, nullptr);
      for (const AttributeProto& attribute : node.attributes) {
        if (!attribute.graph) continue;
        std::unordered_set<std::string_view> names;
        add_names_read({.attributes = {attribute}}, names);
        for (const std::string_view name : names) note(name, is_if(node) ? attribute.graph.get() : nullptr);
      }
    }
  }

  SizeKey key(const TensorInfo& input, std::string_view size_name) const {
    const auto found = branches_.find(input.name);
    return {std::string(size_name), found != branches_.end() ? found->second : nullptr};
  }

 private:
  void note(std::string_view name, const GraphProto* branch) {
    const GraphProto*& known = branches_.try_emplace(name, branch).first->second;
    if (known != branch) known = nullptr;
  }

  std::map<std::string_view, const GraphProto*> branches_;
};

/// The model's inputs, without the weights, which have initialisers.
struct Inputs {
  std::vector<TensorInfo> infos;
  /// The named sizes that the caller has fixed.
  std::map<SizeKey, int64_t> fixed;
};

Inputs inputs_of(const GraphProto& graph, const ImportOptions& options) {
  std::set<std::string_view> weights, seen;
  for (const TensorProto& tensor : graph.initializers) weights.insert(tensor.name);
  const SoleReaders readers(graph);
  Inputs inputs;
  for (const ValueProto& input : graph.inputs) {
    if (weights.contains(input.name)) continue;
    try {
      if (!seen.insert(input.name).second) fail("it is declared twice");
      require_tensor(input);
      const Sizes sizes = sizes_of(input, options);
      const TensorInfo& info = inputs.infos.emplace_back(info_of(input, sizes));
      for (const ValueProto::Size& size : sizes) {
        if (size.value >= 0 && !is_anonymous(size.name) && options.shares_sizes)
          inputs.fixed.emplace(readers.key(info, size.name), size.value);
      }
    } catch (const Error& error) {
      fail("input \"{}\": {}", input.name, error.what());
    }
  }
  for (TensorInfo& input : inputs.infos) {
    // The caller's shapes outrank the model's names.
    if (options.fixed_sizes.contains(input.name)) continue;
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const auto fixed = inputs.fixed.find(readers.key(input, input.dim_names[axis]));
      if (fixed == inputs.fixed.end()) continue;
      input.shape[axis] = fixed->second;
      input.dim_names[axis].clear();
    }
  }
  return inputs;
}

}  // namespace

void require_tensor(const ValueProto& value) {
  if (value.kind.empty()) fail("it must declare its type");
  if (value.kind != "tensor") {
    fail("its type is {}, but a model's inputs and outputs must be tensors", value.kind);
  }
}

std::vector<TensorInfo> input_infos(const GraphProto& graph, const ImportOptions& options) {
  return inputs_of(graph, options).infos;
}

TensorInfo output_info(const ValueProto& output) {
  require_tensor(output);
  return info_of(output, output.shape.value_or(Sizes()));
}

Items add_inputs(GraphBuilder& b, Import& import) {
  const GraphProto& graph = import.model.graph;
  const ImportOptions& options = import.options;
  const Inputs inputs = inputs_of(graph, options);
  const SoleReaders readers(graph);
  std::map<SizeKey, Dim> symbols;
  std::map<std::string, Item, std::less<>> by_name;
  for (const TensorInfo& input : inputs.infos) {
    Type type{input.dtype, shape_of(input.shape)};
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const std::string& name = input.dim_names[axis];
      if (name.empty()) continue;
      const auto [entry, is_new] = symbols.try_emplace(readers.key(input, name));
      if (is_new || !options.shares_sizes) entry->second = b.symbol(name);
      type.shape[axis] = entry->second;
    }
    Array array(b, b.input(input.name, type));
    if (const auto known = options.known_values.find(input.name); known != options.known_values.end()) {
      array = constant(b, known->second);
      if (array.type() != type) fail("input \"{}\" must be {}, but is {}", input.name, type.str(), array.type().str());
    }
    by_name[input.name] = array;
  }
  for (const auto& [key, symbol] : symbols) {
    if (key.second == nullptr || !options.shares_sizes) continue;
    const SizeKey shared{key.first, nullptr};
    if (symbols.contains(shared)) {
      import.sizes_in_branches.emplace_back(symbol, symbols.at(shared));
    } else if (inputs.fixed.contains(shared)) {
      import.sizes_in_branches.emplace_back(symbol, inputs.fixed.at(shared));
    }
  }
  Items items;
  for (const ValueProto& input : graph.inputs) {
    const auto found = by_name.find(input.name);
    items.push_back(found != by_name.end() ? found->second : Item());
  }
  return items;
}

}  // namespace camshaft::core::onnx
