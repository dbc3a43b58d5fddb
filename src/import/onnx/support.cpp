#include "import/onnx/support.h"

#include <algorithm>

#include "import/onnx/interface.h"
#include "import/onnx/outline.h"

namespace camshaft::core::onnx {
namespace {

/// Converts the nodes one by one, and carries on past those that fail.
class Survey {
 public:
  Survey(const Blob& bytes, const ImportOptions& options)
      : model_(parse_model(bytes.bytes())), import_(model_, bytes, options) {
    for (const ValueProto& value : parse_value_info(bytes.bytes())) declared_[value.name] = value;
    for (const ValueProto& value : model_.graph.outputs) declared_[value.name] = value;
    for (const TensorProto& tensor : model_.graph.initializers) weights_[tensor.name] = &tensor;
  }

  Support run() {
    add_model_inputs();
    const std::vector<NodeProto>& nodes = model_.graph.nodes;
    support_.reasons.assign(nodes.size(), "no output depends on it");
    for (const NodeProto* node : needed_nodes(model_.graph)) {
      std::string& reason = support_.reasons[node - nodes.data()];
      reason = convert(*node);
      if (reason.empty()) continue;
      for (const std::string_view name : node->outputs) add_declared(name);
    }
    return std::move(support_);
  }

 private:
  /// Notes why, if `value` could not be a model's input.
  std::optional<TensorInfo> as_input(const ValueProto& value) try {
    if (!value.shape && !import_.options.fixed_sizes.contains(std::string(value.name))) fail("its rank is not known");
    return input_infos({.inputs = {value}}, import_.options).front();
  } catch (const Error& error) {
    unusable_[value.name] = error.what();
    return std::nullopt;
  }

  void add_model_inputs() {
    std::vector<ValueProto>& inputs = model_.graph.inputs;
    std::erase_if(inputs, [&](const ValueProto& input) { return weights_.contains(input.name) || !as_input(input); });
    const Items items = add_inputs(builder_, import_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      define(inputs[i].name, items[i]);
      for (const Dim& size : items[i].arrays[0].shape()) {
        if (size.symbol() != nullptr) symbols_.try_emplace(size.symbol()->name, size);
      }
    }
  }

  void add_declared(std::string_view name) {
    if (name.empty()) return;
    const auto declared = declared_.find(name);
    const std::optional<TensorInfo> info = as_input(declared != declared_.end() ? declared->second : ValueProto{name});
    if (!info) return;
    Type type{info->dtype, shape_of(info->shape)};
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const std::string& size = info->dim_names[axis];
      if (size.empty()) continue;
      if (!symbols_.contains(size)) symbols_[size] = builder_.symbol(size);
      type.shape[axis] = symbols_[size];
    }
    define(name, Array(builder_, builder_.input(info->name, type)));
  }

  /// Gives the reason if it fails.
  std::string convert(const NodeProto& node) try {
    GraphProto alone{{node}};
    Items inputs;
    std::unordered_set<std::string_view> names;
    add_names_read(node, names);
    for (const std::string_view name : std::set(names.begin(), names.end())) {
      if (unusable_.contains(name)) fail("it reads \"{}\": {}", name, unusable_[name]);
      if (!items_.contains(name) && weights_.contains(name))
        items_[name] = Scope(import_, builder_).read(*weights_[name]);
      if (!items_.contains(name)) continue;  // A sub-graph's own.
      alone.inputs.push_back({name});
      inputs.push_back(items_[name]);
    }
    for (const std::string_view name : node.outputs) alone.outputs.push_back({name});
    const Items outputs = Scope(import_, builder_).run(alone, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) define(node.outputs[i], outputs[i]);
    return "";
  } catch (const Error& error) {
    return error.what();
  }

  void define(std::string_view name, const Item& item) {
    if (name.empty()) return;
    items_[name] = item;
    if (item.kind != Item::Kind::tensor || item.packed_bits != 0) return;
    TensorInfo& info = support_.values.emplace_back(TensorInfo{std::string(name), item.arrays[0].dtype()});
    for (const Dim& size : item.arrays[0].shape()) {
      info.shape.push_back(size.is_static() ? size.value() : -1);
      info.dim_names.push_back(size.is_static() ? "" : name_of(size));
    }
  }

  /// Different sizes can print alike, as two that NonZero gives do.
  std::string name_of(const Dim& size) {
    const std::string text = size.str();
    Shape& alike = sizes_by_text_[text];
    const size_t position = std::find(alike.begin(), alike.end(), size) - alike.begin();
    if (position == alike.size()) alike.push_back(size);
    return position == 0 ? text : fmt::format("{}#{}", text, position + 1);
  }

  ModelProto model_;
  Import import_;
  GraphBuilder builder_;
  std::map<std::string_view, ValueProto> declared_;
  std::map<std::string_view, const TensorProto*> weights_;
  std::map<std::string_view, Item> items_;
  std::map<std::string_view, std::string> unusable_;
  std::map<std::string, Dim> symbols_;
  std::map<std::string, Shape> sizes_by_text_;
  Support support_;
};

}  // namespace

Support find_support(const Blob& model, const ImportOptions& options) try {
  return Survey(model, options).run();
} catch (const Error& error) {
  fail("{}: {}", options.name, error.what());
}

}  // namespace camshaft::core::onnx
