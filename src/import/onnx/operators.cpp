#include "import/onnx/operators.h"

#include "import/onnx/converters/tables.h"
#include "import/onnx/scope.h"

namespace camshaft::core::onnx {
namespace {

constexpr int64_t kHandWrittenOpset = 21;

/// Its strings point into `name` and `value`.
AttributeProto proto_of(const std::string& name, const Attribute& value) {
  AttributeProto proto;
  proto.name = name;
  if (const auto* one = std::get_if<int64_t>(&value)) proto.integers = {*one};
  if (const auto* one = std::get_if<double>(&value)) proto.reals = {*one};
  if (const auto* one = std::get_if<std::string>(&value)) proto.strings = {*one};
  if (const auto* list = std::get_if<Ints>(&value)) proto.integers = *list;
  if (const auto* list = std::get_if<std::vector<double>>(&value)) proto.reals = *list;
  if (const auto* list = std::get_if<std::vector<std::string>>(&value))
    proto.strings.assign(list->begin(), list->end());
  if (const auto* tensor = std::get_if<Tensor>(&value)) proto.decoded = Tensor::copy_of(tensor->view());
  return proto;
}

}  // namespace

Values add_operator(GraphBuilder& builder, const std::string& type, const Values& inputs,
                    const camshaft::Attributes& attributes, size_t outputs) try {
  NodeProto node;
  node.type = type;
  node.outputs.assign(outputs, "output");
  for (const auto& [name, value] : attributes) node.attributes.push_back(proto_of(name, value));
  Items items;
  for (const Value input : inputs) items.push_back(input ? Item(Array(builder, input)) : Item());

  ModelProto model;
  model.opsets[""] = kHandWrittenOpset;
  const ImportOptions options;
  Import import(model, Blob::borrow({}), options);
  Values results;
  for (const Item& item : Scope(import, builder).convert(node, items)) {
    // A small float goes on as the wider one that holds it.
    if (item.kind != Item::Kind::tensor || (item.packed_bits != 0 && !is_float(item.arrays[0].dtype())))
      fail("a graph written by hand holds only plain tensors");
    results.push_back(item.arrays[0].value());
  }
  return results;
} catch (const NeedsValues& needs) {
  fail("it needs a constant where it has a value that depends on {}",
       needs.inputs().empty() ? "dynamic sizes" : "the input " + join(needs.inputs()));
}

}  // namespace camshaft::core::onnx
