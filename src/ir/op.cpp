#include "ir/op.h"

#include <algorithm>

#include "base/error.h"
#include "ir/graph.h"
#include "ir/unset.h"

namespace camshaft::core {
namespace {

class FieldPrinter final : public FieldVisitor {
 public:
  void operator()(std::string_view name, int64_t& value) override { add(name, std::to_string(value)); }
  void operator()(std::string_view name, double& value) override {
    if (is_set(value)) add(name, fmt::format("{:g}", value));
  }
  void operator()(std::string_view name, Shape& value) override { add(name, to_string(value)); }
  void operator()(std::string_view name, Op& value) override { add(name, value.str()); }
  void operator()(std::string_view name, Subgraph& value) override { add(name, "{\n" + value->str() + "}"); }
  void operator()(std::string_view name, Expr& value) override {
    if (!value.empty()) add(name, "(" + value.str() + ")");
  }
  void operator()(std::string_view /*name*/, Tensor& value) override {
    if (value.size() > 8) return;
    for (const double element : to_doubles(value)) parts.push_back(fmt::format("{:g}", element));
  }

  std::vector<std::string> parts;

 private:
  bool skips_usual() const override { return true; }
  void add(std::string_view name, const std::string& text) { parts.push_back(fmt::format("{}={}", name, text)); }
};

}  // namespace

// These write only what has changed: `Op::inspect` shows one op to many threads.

int64_t FieldVisitor::bounded(std::string_view name, int64_t value, int64_t last) {
  (*this)(name, value);
  if (value < 0 || value > last) fail("the field {} is {}, but must be from 0 to {}", name, value, last);
  return value;
}

void FieldVisitor::operator()(std::string_view name, bool& value) { (*this)(name, value, true); }

void FieldVisitor::operator()(std::string_view name, DType& value) {
  (*this)(name, value, static_cast<DType>(kDTypeCount - 1));
}

void FieldVisitor::operator()(std::string_view name, Ints& value) {
  Shape sizes = shape_of(value);
  (*this)(name, sizes);
  if (Ints changed = eval(sizes); changed != value) value = std::move(changed);
}

void FieldVisitor::operator()(std::string_view name, Dim& value) {
  Shape sizes = {value};
  (*this)(name, sizes);
  if (sizes.size() != 1) fail("the field {} must be one size", name);
  if (sizes[0] != value) value = sizes[0];
}

void FieldVisitor::operator()(std::string_view name, Types& value) {
  constexpr int64_t kMostTypes = 1 << 16;
  Types types = value;
  types.resize(bounded(name, std::ssize(types), kMostTypes));
  for (Type& type : types) {
    (*this)("dtype", type.dtype);
    (*this)("shape", type.shape);
  }
  if (types != value) value = std::move(types);
}

std::string Guard::explain(Symbols symbols) const {
  std::string text = rule;
  size_t position = 0;
  for (const Dim& value : values) {
    position = text.find("{}", position);
    if (position == std::string::npos) break;
    const std::string filling = symbols.empty() ? value.str() : std::to_string(value.eval(symbols));
    text.replace(position, 2, filling);
    position += filling.size();
  }
  return text;
}

void TypeContext::require_inputs(size_t least, size_t most) const {
  if (inputs_.size() < least) fail("it needs {} inputs, but has {}", least, inputs_.size());
  if (inputs_.size() > most) fail("it takes at most {} inputs, but has {}", most, inputs_.size());
}

void TypeContext::require_axis(size_t input, int64_t axis) const {
  if (axis < 0 || axis >= std::ssize(inputs_[input].shape)) fail("{} has no axis {}", inputs_[input].str(), axis);
}

void TypeContext::require_axes(size_t input, std::span<const int64_t> axes) const {
  for (const int64_t axis : axes) require_axis(input, axis);
  if (std::adjacent_find(axes.begin(), axes.end(), std::greater_equal<>()) != axes.end()) {
    fail("the axes {} must be distinct and ascending", to_string(axes));
  }
}

void TypeContext::require(const Dim& condition, std::string rule, Shape values) {
  if (condition.lower() > 0) return;
  Guard guard{condition, std::move(rule), std::move(values), {}};
  if (condition == 0) throw Error(guard.explain());
  guards_.push_back(std::move(guard));
}

void TypeContext::require_fits(const Shape& shape, const Shape& to, std::string_view what) {
  if (shape.size() != to.size()) fail("{} is {}, which does not fit {}", what, to_string(shape), to_string(to));
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1 || shape[i] == to[i]) continue;
    require(is_equal(shape[i], to[i]),
            fmt::format("{} is {}, which does not fit {}: axis {} has size {{}}, not {{}}", what, to_string(shape),
                        to_string(to), i),
            {shape[i], to[i]});
  }
}

Op Op::transformed(FieldVisitor& visitor) const {
  Op copy = *this;
  copy.data_ = def_->clone(data_.get());
  def_->fields(copy.data_.get(), visitor);
  return copy;
}

std::string Op::str() const {
  if (def_ == nullptr) return "none";
  FieldPrinter printer;
  inspect(printer);
  return std::string(name()) + (printer.parts.empty() ? "" : "{" + join(printer.parts) + "}");
}

Types Constant::infer(TypeContext& c) const {
  c.require_inputs(0);
  if (tensor.size() != product(tensor.shape())) fail("a constant has no elements");
  return {{tensor.dtype(), shape_of(tensor.shape())}};
}

void Constant::reference(const Evaluation& e) const {
  convert(tensor.dtype(), tensor.data(), e.out[0].dtype(), e.out[0].data(), tensor.size());
}

Types FromDims::infer(TypeContext& c) const {
  c.require_inputs(0);
  if (is_float(dtype)) fail("sizes are integers, not {}", name_of(dtype));
  if (product(shape) != std::ssize(values)) fail("{} values cannot fill {}", values.size(), to_string(shape));
  return {{dtype, shape_of(shape)}};
}

void FromDims::reference(const Evaluation& e) const { store(e.out[0], eval(values, e.symbols)); }

CAMSHAFT_DEFINE_OP(Constant);
CAMSHAFT_DEFINE_OP(FromDims);

}  // namespace camshaft::core
