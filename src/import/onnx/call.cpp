#include "import/onnx/call.h"

#include <algorithm>
#include <cmath>

#include "import/onnx/scope.h"
#include "ops/make.h"

namespace camshaft::core::onnx {
namespace {

/// More sizes than any list of axes, pads or parts has.
constexpr int64_t kMaxListLength = 1 << 16;

void require_integers(const Array& x, std::string_view what) {
  if (is_float(x.dtype())) fail("{} must be integers, but is {}", what, x.type().str());
}

}  // namespace

Item::Item(const Array& tensor, int packed_bits) : packed_bits(packed_bits) {
  if (!tensor) return;
  kind = Kind::tensor;
  arrays = {tensor.stored()};
}

Item Item::sequence(Arrays elements) {
  Item item;
  item.kind = Kind::sequence;
  item.arrays = std::move(elements);
  return item;
}

Results::Results(const Array& only) : items{only} {}
Results::Results(const Arrays& arrays) : items(arrays.begin(), arrays.end()) {}
Results::Results(Items items) : items(std::move(items)) {}

Call::Call(Scope& scope, std::string_view type, Items inputs, std::vector<AttributeProto> attributes,
           std::vector<bool> wanted)
    : b(scope.builder()),
      type(type),
      opset(scope.opset()),
      scope_(scope),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      wanted_(std::move(wanted)),
      input_read_(inputs_.size()),
      attribute_read_(attributes_.size()) {}

Call::Call(Call& outer, std::string_view type, int64_t opset, const Arrays& inputs,
           std::vector<AttributeProto> attributes)
    : b(outer.b),
      type(type),
      opset(opset),
      scope_(outer.scope_),
      outer_(&outer),
      inputs_(inputs.begin(), inputs.end()),
      attributes_(std::move(attributes)),
      wanted_(outer.wanted_),
      input_read_(inputs_.size()),
      attribute_read_(attributes_.size()) {}

bool Call::has(size_t input) const { return input < inputs_.size() && inputs_[input].kind != Item::Kind::nothing; }

Item Call::item(size_t input) {
  if (input >= inputs_.size()) return {};
  input_read_[input] = true;
  return inputs_[input];
}

Array Call::operator[](size_t input) {
  if (!has(input)) fail("input {} is required, but is missing", input);
  if (inputs_[input].kind != Item::Kind::tensor) fail("input {} must be a tensor, but is a sequence", input);
  return item(input).arrays[0];
}

Arrays Call::tensors(size_t first) {
  Arrays arrays;
  for (size_t i = first; i < inputs_.size(); ++i) arrays.push_back((*this)[i]);
  return arrays;
}

Arrays Call::sequence(size_t input) {
  if (!has(input) || inputs_[input].kind != Item::Kind::sequence) fail("input {} must be a sequence", input);
  return item(input).arrays;
}

Array Call::scalar(size_t input) {
  const Array x = (*this)[input];
  require_equal(b, x.count(), 1, fmt::format("the number of elements of input {}", input));
  return x.reshape({});
}

Tensor Call::known(const Array& x, std::string_view what) const {
  if (x.count() == 0 && is_static(x.shape())) return {x.dtype(), eval(x.shape())};
  if (b.is_known(x.value())) {
    if (const std::optional<Tensor> tensor = b.evaluate(x.value())) return *tensor;
    fail("{} is worked out through a tensor that is too large to make while building; make it a constant", what);
  }
  scope_.ask_for_inputs_behind(x.value());
  scope_.ask_for_sizes_behind(x.value());
  fail("{} must be known before the model runs, but depends on data or on dynamic sizes; make it a constant", what);
}

int64_t Call::known_size(const Dim& size, std::string_view what) const {
  return size.is_static() ? size.value() : to_ints(known(size_array(b, size), what))[0];
}

Ints Call::known_ints(size_t input, std::string_view what) {
  require_integers((*this)[input], what);
  return to_ints(known((*this)[input], what));
}

int64_t Call::known_int(size_t input, std::string_view what) { return to_ints(known(scalar(input), what))[0]; }

Shape Call::dims(const Array& x, int64_t min, int64_t max) const {
  require_integers(x, "a list of sizes");
  if (!is_static(x.shape())) known(x, "the length of a list of sizes");
  if (x.count().value() > kMaxListLength) fail("{} is too long for a list of sizes", x.type().str());
  if (x.count() == 0) return {};
  return ops::read_dims(b, x.value(), min, max);
}

std::optional<Ints> Call::ints_from(size_t input, std::string_view attribute) {
  if (has(input)) return known_ints(input, attribute);
  return has_attribute(attribute) ? std::optional(integers(attribute)) : std::nullopt;
}

std::optional<Shape> Call::dims_from(size_t input, std::string_view attribute, int64_t min) {
  if (has(input)) return dims((*this)[input], min);
  return has_attribute(attribute) ? std::optional(shape_of(integers(attribute))) : std::nullopt;
}

bool Call::has_attribute(std::string_view name) const {
  if (outer_ != nullptr && outer_->has_attribute(name)) return true;
  return std::any_of(attributes_.begin(), attributes_.end(), [&](const AttributeProto& a) { return a.name == name; });
}

const AttributeProto* Call::attribute(std::string_view name) {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (attributes_[i].name != name) continue;
    attribute_read_[i] = true;
    return &attributes_[i];
  }
  return outer_ != nullptr ? outer_->attribute(name) : nullptr;
}

const AttributeProto& Call::required(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr) fail("the attribute {} is required, but is missing", name);
  return *found;
}

Ints Call::integers(std::string_view name, std::optional<Ints> fallback) {
  if (fallback && !has_attribute(name)) return *fallback;
  const AttributeProto& found = required(name);
  if (!found.strings.empty() || found.tensor || found.decoded || found.graph)
    fail("the attribute {} must be numeric", name);
  Ints values = found.integers;
  for (const double value : found.reals) {
    if (value != std::floor(value) || std::abs(value) > 0x1p53)
      fail("the attribute {} must be whole, but is {}", name, value);
    values.push_back(static_cast<int64_t>(value));
  }
  return values;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  if (fallback && !has_attribute(name)) return *fallback;
  const Ints values = integers(name);
  if (values.size() != 1) fail("the attribute {} must be one integer, but is {}", name, to_string(values));
  return values[0];
}

bool Call::flag(std::string_view name, bool fallback) {
  const int64_t value = integer(name, fallback);
  if (value != 0 && value != 1) fail("the attribute {} must be 0 or 1, but is {}", name, value);
  return value == 1;
}

int64_t Call::positive(std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = integer(name, fallback);
  if (value < 1 || value > INT32_MAX) fail("the attribute {} must be from 1 to {}, but is {}", name, INT32_MAX, value);
  return value;
}

std::vector<double> Call::reals(std::string_view name) {
  const AttributeProto& found = required(name);
  if (!found.reals.empty()) return found.reals;
  const Ints whole = integers(name);
  return {whole.begin(), whole.end()};
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  if (fallback && !has_attribute(name)) return *fallback;
  const std::vector<double> values = reals(name);
  if (values.size() != 1) fail("the attribute {} must be one number, but has {}", name, values.size());
  return values[0];
}

std::string_view Call::text(std::string_view name, std::optional<std::string_view> fallback) {
  if (fallback && !has_attribute(name)) return *fallback;
  const Names& strings = required(name).strings;
  if (strings.size() != 1) fail("the attribute {} must be one string", name);
  return strings[0];
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const std::string_view value = text(name, *options.begin());
  if (std::find(options.begin(), options.end(), value) != options.end()) return value;
  fail("the attribute {} is \"{}\", but must be one of {}", name, value,
       join(std::vector<std::string>(options.begin(), options.end())));
}

Item Call::tensor(std::string_view name) {
  const AttributeProto& found = required(name);
  if (found.decoded) return constant(b, *found.decoded);
  if (!found.tensor) fail("the attribute {} must be a tensor", name);
  return scope_.read(*found.tensor);
}

Array Call::weights(std::string_view name) {
  const AttributeProto& found = required(name);
  if (found.decoded || found.tensor) return tensor(name).arrays[0].flatten().cast(DType::f32);
  const std::vector<double> values = reals(name);
  Tensor listed(DType::f32, {std::ssize(values)});
  std::copy(values.begin(), values.end(), listed.as<float>().begin());
  return constant(b, listed);
}

const GraphProto& Call::graph(std::string_view name) {
  const AttributeProto& found = required(name);
  if (!found.graph) fail("the attribute {} must be a graph", name);
  return *found.graph;
}

void Call::require_all_read() const {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    // Opset 1 used consumed_inputs as a hint for reusing memory.
    if (attribute_read_[i] || attributes_[i].name == "consumed_inputs") continue;
    fail("the attribute {} is not supported here", attributes_[i].name);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (has(i) && !input_read_[i]) fail("input {} is not supported here", i);
  }
}

}  // namespace camshaft::core::onnx
