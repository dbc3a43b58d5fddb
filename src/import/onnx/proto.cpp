// The numbers in each `switch` are the field numbers of onnx.proto.
#include "import/onnx/proto.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "import/onnx/support.h"

namespace camshaft::core::onnx {
namespace {

/// A message's fields in turn. Unlike protozero, it checks each field's wire type, and skips those left unread.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    if (unread_) reader_.skip();
    unread_ = reader_.next();
    return unread_;
  }
  uint32_t number() const { return reader_.tag(); }

  int64_t integer() {
    take(Wire::varint);
    return reader_.get_int64();
  }
  std::string_view bytes() {
    take(Wire::length_delimited);
    // protozero reads lengths as 32 bits, which holds whatever protobuf can write.
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  // A repeated number comes packed, or one to a field.
  void append(Ints& list) {
    if (reader_.wire_type() == Wire::varint) return list.push_back(integer());
    const std::string_view packed = bytes();
    const char* end = packed.data() + packed.size();
    for (const char* at = packed.data(); at != end;) {
      list.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
    }
  }
  template <class Real>
  void append_reals(std::vector<double>& list) {
    if (reader_.wire_type() != Wire::length_delimited) {
      take(sizeof(Real) == 4 ? Wire::fixed32 : Wire::fixed64);
      return list.push_back(sizeof(Real) == 4 ? reader_.get_float() : reader_.get_double());
    }
    const std::string_view packed = bytes();
    if (packed.size() % sizeof(Real) != 0) throw protozero::invalid_length_exception();
    for (size_t at = 0; at < packed.size(); at += sizeof(Real)) {
      Real value;
      std::memcpy(&value, packed.data() + at, sizeof(Real));
      list.push_back(value);
    }
  }

 private:
  using Wire = protozero::pbf_wire_type;

  void take(Wire wire) {
    if (reader_.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

/// The last length-delimited field with that number.
std::optional<std::string_view> field_of(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields f(message); f.next();) {
    if (f.number() == number) found = f.bytes();
  }
  return found;
}

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor;
  tensor.message = message;
  for (Fields f(message); f.next();) {
    switch (f.number()) {
      case 1:
        f.append(tensor.shape);
        break;
      case 2:
        tensor.element_type = f.integer();
        break;
      case 8:
        tensor.name = f.bytes();
        break;
      case 9:
        tensor.raw = f.bytes();
        break;
      case 13: {
        const std::string_view entry = f.bytes();
        tensor.external_data[field_of(entry, 1).value_or("")] = field_of(entry, 2).value_or("");
        break;
      }
      case 14:
        tensor.external = f.integer() == 1;
        break;
    }
  }
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view message) {
  TensorProto tensor;
  tensor.sparse.resize(2);
  for (Fields f(message); f.next();) {
    if (f.number() == 1 || f.number() == 2) tensor.sparse[f.number() - 1] = parse_tensor(f.bytes());
    if (f.number() == 3) f.append(tensor.shape);
  }
  tensor.name = tensor.sparse[0].name;
  tensor.element_type = tensor.sparse[0].element_type;
  return tensor;
}

std::vector<ValueProto::Size> parse_shape(std::string_view message) {
  std::vector<ValueProto::Size> shape;
  for (Fields axes(message); axes.next();) {
    if (axes.number() != 1) continue;
    ValueProto::Size& size = shape.emplace_back();
    for (Fields f(axes.bytes()); f.next();) {
      if (f.number() == 1) size.value = f.integer();
      if (f.number() == 2) size.name = f.bytes();
    }
  }
  return shape;
}

ValueProto parse_value(std::string_view message) {
  ValueProto value;
  value.name = field_of(message, 1).value_or("");
  for (Fields type(field_of(message, 2).value_or("")); type.next();) {
    switch (type.number()) {
      case 1:
        value.kind = "tensor";
        for (Fields f(type.bytes()); f.next();) {
          if (f.number() == 1) value.element_type = f.integer();
          if (f.number() == 2) value.shape = parse_shape(f.bytes());
        }
        break;
      case 4:
        value.kind = "sequence";
        break;
      case 5:
        value.kind = "map";
        break;
      case 8:
        value.kind = "sparse tensor";
        break;
      case 9:
        value.kind = "optional";
        break;
    }
  }
  return value;
}

GraphProto parse_graph(std::string_view message, int depth);

AttributeProto parse_attribute(std::string_view message, int depth) {
  AttributeProto attribute;
  int64_t type = 0;
  for (Fields f(message); f.next();) {
    switch (f.number()) {
      case 1:
        attribute.name = f.bytes();
        break;
      case 2:
      case 7:
        f.append_reals<float>(attribute.reals);
        break;
      case 3:
      case 8:
        f.append(attribute.integers);
        break;
      case 4:
      case 9:
        attribute.strings.push_back(f.bytes());
        break;
      case 5:
        attribute.tensor = std::make_shared<TensorProto>(parse_tensor(f.bytes()));
        break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(parse_graph(f.bytes(), depth + 1));
        break;
      case 20:
        type = f.integer();
        break;
      case 21:
        attribute.reference = f.bytes();
        break;
      case 22:
        attribute.tensor = std::make_shared<TensorProto>(parse_sparse_tensor(f.bytes()));
        break;
    }
  }
  // A proto3 writer leaves out a scalar that is zero or empty.
  if (type == 1 && attribute.reals.empty()) attribute.reals = {0};
  if (type == 2 && attribute.integers.empty()) attribute.integers = {0};
  if (type == 3 && attribute.strings.empty()) attribute.strings = {""};
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for (Fields f(message); f.next();) {
    switch (f.number()) {
      case 1:
        node.inputs.push_back(f.bytes());
        break;
      case 2:
        node.outputs.push_back(f.bytes());
        break;
      case 3:
        node.name = f.bytes();
        break;
      case 4:
        node.type = f.bytes();
        break;
      case 5:
        node.attributes.push_back(parse_attribute(f.bytes(), depth));
        break;
      case 7:
        node.domain = canonical_domain(f.bytes());
        break;
      case 8:
        node.overload = f.bytes();
        break;
    }
  }
  return node;
}

GraphProto parse_graph(std::string_view message, int depth) {
  if (depth > kMaxNesting) fail("its graphs nest more than {} deep", kMaxNesting);
  GraphProto graph;
  for (Fields f(message); f.next();) {
    switch (f.number()) {
      case 1:
        graph.nodes.push_back(parse_node(f.bytes(), depth));
        break;
      case 5:
        graph.initializers.push_back(parse_tensor(f.bytes()));
        break;
      case 11:
        graph.inputs.push_back(parse_value(f.bytes()));
        break;
      case 12:
        graph.outputs.push_back(parse_value(f.bytes()));
        break;
      case 15:
        graph.initializers.push_back(parse_sparse_tensor(f.bytes()));
        break;
    }
  }
  return graph;
}

void parse_opset(std::string_view message, Opsets& opsets) {
  for (Fields f(message); f.next();) {
    if (f.number() == 2) opsets[canonical_domain(field_of(message, 1).value_or(""))] = f.integer();
  }
}

FunctionProto parse_function(std::string_view message) {
  FunctionProto function;
  for (Fields f(message); f.next();) {
    switch (f.number()) {
      case 1:
        function.name = f.bytes();
        break;
      case 4:
        function.body.inputs.push_back({.name = f.bytes()});
        break;
      case 5:
        function.body.outputs.push_back({.name = f.bytes()});
        break;
      case 6:
        function.attributes.push_back(f.bytes());
        break;
      case 7:
        function.body.nodes.push_back(parse_node(f.bytes(), 0));
        break;
      case 9:
        parse_opset(f.bytes(), function.opsets);
        break;
      case 10:
        function.domain = canonical_domain(f.bytes());
        break;
      case 11:
        function.defaults.push_back(parse_attribute(f.bytes(), 0));
        break;
      case 13:
        function.overload = f.bytes();
        break;
    }
  }
  return function;
}

}  // namespace

ModelProto parse_model(std::string_view bytes) try {
  ModelProto model;
  for (Fields f(bytes); f.next();) {
    switch (f.number()) {
      case 7:
        model.graph = parse_graph(f.bytes(), 0);
        break;
      case 8:
        parse_opset(f.bytes(), model.opsets);
        break;
      case 14: {
        const std::string_view entry = f.bytes();
        model.metadata[field_of(entry, 1).value_or("")] = field_of(entry, 2).value_or("");
        break;
      }
      case 25:
        model.functions.push_back(parse_function(f.bytes()));
        break;
    }
  }
  if (model.graph.outputs.empty()) fail("it holds no graph with outputs");
  if (model.opsets.empty()) fail("it names no opset, so it may be cut short");
  return model;
} catch (const protozero::end_of_buffer_exception&) {
  fail("it ends in the middle of a field, so it may be cut short");
} catch (const protozero::exception&) {
  fail("its bytes are not well-formed");
}

std::vector<ValueProto> parse_value_info(std::string_view model) try {
  std::vector<ValueProto> values;
  for (Fields f(field_of(model, 7).value_or("")); f.next();) {
    if (f.number() == 13) values.push_back(parse_value(f.bytes()));
  }
  return values;
} catch (const protozero::exception&) {
  fail("its value_info is not well-formed");
}

ListedElements parse_elements(const TensorProto& tensor) try {
  ListedElements elements;
  for (Fields f(tensor.message); f.next();) {
    switch (f.number()) {
      case 4:
        f.append_reals<float>(elements.reals);
        break;
      case 10:
        f.append_reals<double>(elements.reals);
        break;
      case 5:
      case 7:
      case 11:
        f.append(elements.integers);
        break;
    }
  }
  return elements;
} catch (const protozero::exception&) {
  fail("its elements are not well-formed");
}

}  // namespace camshaft::core::onnx
