// What a converter sees of its node.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "import/onnx/array.h"
#include "import/onnx/proto.h"

namespace camshaft::core::onnx {

class Scope;

/// What an ONNX name stands for. Sequences and optionals exist only while importing.
struct Item {
  /// An optional that holds something is that thing. One that does not is `nothing`, like a skipped input.
  enum class Kind : uint8_t { nothing, tensor, sequence };

  Item() = default;
  Item(const Array& tensor, int packed_bits = 0);  // NOLINT(google-explicit-constructor)
  static Item sequence(Arrays elements);

  Kind kind = Kind::nothing;
  /// The tensor, or the sequence's elements.
  Arrays arrays;
  /// As in `ElementType`.
  int packed_bits = 0;
};
using Items = std::vector<Item>;

/// A converter's outputs.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(const Array& only);
  Results(const Arrays& arrays);
  Results(Items items);
  // NOLINTEND(google-explicit-constructor)

  Items items;
};

/// A node's inputs and attributes. It notes what is read, since anything left unread is an error.
class Call {
 public:
  Call(Scope& scope, std::string_view type, Items inputs, std::vector<AttributeProto> attributes,
       std::vector<bool> wanted);
  /// Another operator, as a part of `outer`. It has `attributes`, and behind them those of `outer`.
  Call(Call& outer, std::string_view type, int64_t opset, const Arrays& inputs, std::vector<AttributeProto> attributes);

  GraphBuilder& b;
  const std::string_view type;
  /// The version of the default domain.
  const int64_t opset;
  Scope& scope() const { return scope_; }

  size_t input_count() const { return inputs_.size(); }
  bool has(size_t input) const;
  Item item(size_t input);
  /// Throws if it is missing or no tensor.
  Array operator[](size_t input);
  /// Whether a tensor is given and has elements. Some exporters skip an input by giving an empty one.
  bool has_elements(size_t input) { return has(input) && (*this)[input].count() != 0; }
  /// Empty if it is missing.
  Array optional(size_t input) { return has(input) ? (*this)[input] : Array(); }
  Arrays tensors(size_t first = 0);
  Arrays sequence(size_t input);
  /// An input of one element, as a scalar.
  Array scalar(size_t input);

  /// A value that decides the graph's structure. Throws `NeedsValues` if it comes from the model's inputs.
  Tensor known(const Array& x, std::string_view what) const;
  int64_t known_size(const Dim& size, std::string_view what) const;
  Ints known_ints(size_t input, std::string_view what);
  int64_t known_int(size_t input, std::string_view what);
  /// The elements of an integer array as sizes, which may be read at run time. Their number must be static.
  Shape dims(const Array& x, int64_t min = -kUnbounded, int64_t max = kUnbounded) const;
  Dim dim(size_t input, int64_t min = -kUnbounded, int64_t max = kUnbounded) {
    return dims(scalar(input), min, max)[0];
  }
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Ints> ints_from(size_t input, std::string_view attribute);
  std::optional<Shape> dims_from(size_t input, std::string_view attribute, int64_t min = -kUnbounded);

  size_t output_count() const { return wanted_.size(); }
  bool wants(size_t output) const { return output < wanted_.size() && wanted_[output]; }

  // Without a fallback, an attribute is required.
  bool has_attribute(std::string_view name) const;
  /// Null if it is missing.
  const AttributeProto* attribute(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  /// An integer of at least 1.
  int64_t positive(std::string_view name, std::optional<int64_t> fallback = {});
  /// 0 or 1. Other engines disagree about the rest.
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, std::optional<double> fallback = {});
  Ints integers(std::string_view name, std::optional<Ints> fallback = {});
  std::vector<double> reals(std::string_view name);
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {});
  /// One of `options`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options);
  Item tensor(std::string_view name);
  /// A flat FP32 array, from a tensor or a list of numbers.
  Array weights(std::string_view name);
  const GraphProto& graph(std::string_view name);
  /// For an attribute that cannot change the result.
  void ignore(std::string_view name) { attribute(name); }

  void require_all_read() const;

 private:
  const AttributeProto& required(std::string_view name);

  Scope& scope_;
  Call* outer_ = nullptr;
  Items inputs_;
  std::vector<AttributeProto> attributes_;
  std::vector<bool> wanted_, input_read_, attribute_read_;
};

}  // namespace camshaft::core::onnx
