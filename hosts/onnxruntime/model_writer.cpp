// The numbers given to `add_` are the field numbers of onnx.proto.
#include "onnxruntime/model_writer.h"

#include <optional>
#include <protozero/pbf_writer.hpp>
#include <set>

namespace camshaft::hosts::ort {
namespace {

using Message = protozero::pbf_writer;

/// AttributeProto.AttributeType.
enum AttributeType : int32_t { kFloat = 1, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings };

/// A length in the file has 32 bits.
constexpr size_t kMostBytes = size_t{4000} << 20;

Values without_skipped(Values values) {
  std::erase_if(values, [](Ort::ConstValueInfo value) { return !value || value.GetName().empty(); });
  return values;
}

void write_type(Message& value, int32_t type, std::optional<std::span<const int64_t>> shape, const char* const* names) {
  Message outer(value, 2);
  Message tensor(outer, 1);
  tensor.add_int32(1, type);
  if (!shape) return;
  // By hand, since protozero drops an empty message, and that is a scalar's shape.
  std::string sizes;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    std::string size;
    if ((*shape)[axis] >= 0) {
      Message(size).add_int64(1, (*shape)[axis]);
    } else if (names[axis] != nullptr) {
      Message(size).add_string(2, names[axis]);
    }
    Message(sizes).add_message(1, size);
  }
  tensor.add_message(2, sizes);
}

/// With no type unless it is a tensor.
void write_value(Message& graph, uint32_t field, Ort::ConstValueInfo info, const CamshaftSupport* known = nullptr) {
  Message value(graph, field);
  value.add_string(1, info.GetName());
  if (const CamshaftTensorInfo* tensor = camshaft_support_value(known, info.GetName().c_str()))
    return write_type(value, tensor->type, std::span(tensor->shape, tensor->rank), tensor->dim_names);
  const OrtTypeInfo* untyped = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(info, &untyped));
  const Ort::ConstTypeInfo type(untyped);
  if (!status.IsOK() || !type || type.GetONNXType() != ONNX_TYPE_TENSOR) return;
  const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  if (!tensor.HasShape()) return write_type(value, tensor.GetElementType(), std::nullopt, nullptr);
  write_type(value, tensor.GetElementType(), tensor.GetShape(), tensor.GetSymbolicDimensions().data());
}

template <class T>
T single(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T>
std::vector<T> list(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

class Writer {
 public:
  explicit Writer(Ort::ConstGraph graph) : graph_(graph) {
    const std::string path = graph.GetModelPath();
    const size_t slash = path.rfind('/');
    if (!path.empty()) model_.folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  }

  WrittenModel write(const Subgraph& subgraph, const CamshaftSupport* known) && {
    Message model(model_.bytes);
    model.add_int64(1, graph_.GetOnnxIRVersion());
    for (const Ort::OperatorSet& set : graph_.GetOperatorSets()) {
      Message opset(model, 8);
      opset.add_string(1, set.domain);
      opset.add_int64(2, set.version);
    }
    write_main_graph(Message(model, 7), subgraph, known);
    return std::move(model_);
  }

 private:
  void write_main_graph(Message graph, const Subgraph& subgraph, const CamshaftSupport* known) {
    std::set<std::string> constants;
    for (const Ort::ConstNode& node : subgraph.nodes) {
      write_node(graph, node);
      for (const Ort::ConstValueInfo& value : values_written(node)) write_value(graph, 13, value);
      for (const Ort::ConstValueInfo& value : values_read(node)) {
        if (value.IsConstantInitializer() && constants.insert(value.GetName()).second) write_weight(graph, value);
      }
    }
    for (const Ort::ConstValueInfo& value : subgraph.inputs) write_value(graph, 11, value, known);
    for (const Ort::ConstValueInfo& value : subgraph.outputs) write_value(graph, 12, value);
  }

  void write_nested_graph(Message graph, Ort::ConstGraph nested) {
    for (const Ort::ConstNode& node : nested.GetNodes()) write_node(graph, node);
    for (const Ort::ConstValueInfo& value : nested.GetInitializers()) write_weight(graph, value);
    for (const Ort::ConstValueInfo& value : nested.GetInputs()) write_value(graph, 11, value);
    for (const Ort::ConstValueInfo& value : nested.GetOutputs()) write_value(graph, 12, value);
  }

  void write_node(Message& graph, Ort::ConstNode node) {
    Message message(graph, 1);
    for (const Ort::ConstValueInfo& value : node.GetInputs()) message.add_string(1, value ? value.GetName() : "");
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) message.add_string(2, value ? value.GetName() : "");
    message.add_string(3, node.GetName());
    message.add_string(4, node.GetOperatorType());
    message.add_string(7, node.GetDomain());
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) write_attribute(message, attribute);
    for (const auto& [name, nested] : node.GetSubgraphs()) {
      Message attribute(message, 5);
      attribute.add_string(1, name);
      attribute.add_int32(20, kGraph);
      write_nested_graph(Message(attribute, 6), nested);
    }
  }

  void write_attribute(Message& node, Ort::ConstOpAttr attribute) {
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    const Ort::Status unheeded(Ort::GetApi().OpAttr_GetType(attribute, &type));
    if (type == ORT_OP_ATTR_GRAPH) return;
    Message message(node, 5);
    // No converter reads that name, so a node is refused if ONNX Runtime cannot show one of its attributes.
    message.add_string(1, attribute.GetName() + (type == ORT_OP_ATTR_UNDEFINED ? " (unreadable)" : ""));
    switch (type) {
      case ORT_OP_ATTR_FLOAT:
        message.add_float(2, single<float>(attribute));
        return message.add_int32(20, kFloat);
      case ORT_OP_ATTR_INT:
        message.add_int64(3, single<int64_t>(attribute));
        return message.add_int32(20, kInt);
      case ORT_OP_ATTR_STRING:
        message.add_string(4, single<std::string>(attribute));
        return message.add_int32(20, kString);
      case ORT_OP_ATTR_FLOATS:
        for (const float value : list<float>(attribute)) message.add_float(7, value);
        return message.add_int32(20, kFloats);
      case ORT_OP_ATTR_INTS:
        for (const int64_t value : list<int64_t>(attribute)) message.add_int64(8, value);
        return message.add_int32(20, kInts);
      case ORT_OP_ATTR_STRINGS:
        for (const std::string& value : list<std::string>(attribute)) message.add_string(9, value);
        return message.add_int32(20, kStrings);
      case ORT_OP_ATTR_TENSOR: {
        Ort::Value value;
        Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
        message.add_int32(20, kTensor);
        Message tensor(message, 5);
        return write_contents(tensor, value.GetConst());
      }
      default:
        return;
    }
  }

  void write_weight(Message& graph, Ort::ConstValueInfo info) {
    Message tensor(graph, 5);
    tensor.add_string(8, info.GetName());
    Ort::ExternalInitializerInfo file;
    Ort::ThrowOnError(info.GetExternalInitializerInfo(file));
    if (file && !model_.folder.empty()) return write_reference(tensor, info, file);
    Ort::ConstValue value;
    Ort::ThrowOnError(info.GetInitializer(value));
    write_contents(tensor, value);
  }

  static void write_reference(Message& tensor, Ort::ConstValueInfo info, const Ort::ExternalInitializerInfo& file) {
    const Ort::ConstTensorTypeAndShapeInfo type = info.TypeInfo().GetTensorTypeAndShapeInfo();
    for (const int64_t size : type.GetShape()) tensor.add_int64(1, size);
    tensor.add_int32(2, type.GetElementType());
    const Settings entries = {{"location", file.GetFilePath()},
                              {"offset", std::to_string(file.GetFileOffset())},
                              {"length", std::to_string(file.GetByteSize())}};
    for (const auto& [key, text] : entries) {
      Message entry(tensor, 13);
      entry.add_string(1, key);
      entry.add_string(2, text);
    }
    tensor.add_int32(14, 1);
  }

  void write_contents(Message& tensor, Ort::ConstValue value) const {
    const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
    for (const int64_t size : type.GetShape()) tensor.add_int64(1, size);
    tensor.add_int32(2, type.GetElementType());
    if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return;  // It is refused for its type.
    const size_t bytes = value.GetTensorSizeInBytes();
    if (model_.bytes.size() + bytes > kMostBytes)
      throw Failure("the model has over 4 GB of weights in memory; save them as external data, and give its path");
    tensor.add_bytes(9, bytes > 0 ? static_cast<const char*>(value.GetTensorRawData()) : "", bytes);
  }

  Ort::ConstGraph graph_;
  WrittenModel model_;
};

}  // namespace

Values values_read(Ort::ConstNode node) {
  Values values = node.GetInputs();
  for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) values.push_back(value);
  return without_skipped(std::move(values));
}

Values values_written(Ort::ConstNode node) { return without_skipped(node.GetOutputs()); }

std::string name_of(Ort::ConstNode node) {
  const Values results = values_written(node);
  return node.GetName().empty() && !results.empty() ? results[0].GetName() : node.GetName();
}

WrittenModel write_model(Ort::ConstGraph graph, const Subgraph& subgraph, const CamshaftSupport* known) {
  return Writer(graph).write(subgraph, known);
}

}  // namespace camshaft::hosts::ort
