// The parts of onnx.proto that inference needs. Strings and tensor contents point into the model's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/numeric.h"

namespace camshaft::core::onnx {

using Names = std::vector<std::string_view>;
/// Versions by domain. The default domain is "".
using Opsets = std::map<std::string_view, int64_t>;

/// How deep graphs may nest in attributes, and functions call each other.
constexpr int kMaxNesting = 32;

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  Ints shape;
  std::optional<std::string_view> raw;
  /// The whole message, for the contents that are not `raw`.
  std::string_view message;
  bool external = false;
  std::map<std::string_view, std::string_view> external_data;
  /// A sparse tensor has no contents of its own, but these two: the values and their indices.
  std::vector<TensorProto> sparse;
};

struct ValueProto {
  struct Size {
    int64_t value = -1;
    std::string_view name;
  };

  std::string_view name;
  /// "tensor", "sequence" and so on, or empty if no type is declared.
  std::string_view kind;
  int64_t element_type = 0;
  std::optional<std::vector<Size>> shape;
};

struct GraphProto;

struct AttributeProto {
  std::string_view name;
  /// In a function's body, the caller's attribute that this stands for.
  std::string_view reference;
  /// A single number or string is a list of one.
  Ints integers;
  std::vector<double> reals;
  Names strings;
  std::shared_ptr<const TensorProto> tensor;
  /// In place of `tensor`, in a graph written by hand.
  std::optional<Tensor> decoded;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name, type, domain, overload;
  Names inputs, outputs;
  std::vector<AttributeProto> attributes;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueProto> inputs, outputs;
};

struct FunctionProto {
  std::string_view name, domain, overload;
  GraphProto body;
  Names attributes;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
  std::map<std::string_view, std::string_view> metadata;
};

/// Throws unless the bytes hold a model.
ModelProto parse_model(std::string_view bytes);

/// The contents of a tensor that lists its elements as numbers. One of the two is empty.
struct ListedElements {
  Ints integers;
  std::vector<double> reals;
};
ListedElements parse_elements(const TensorProto& tensor);

}  // namespace camshaft::core::onnx
