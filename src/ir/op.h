// What an op is. Each is a plain struct with `name`, `fields` and `infer`, and `reference` or `decompose` or both.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ir/dim.h"
#include "ir/expr.h"

namespace camshaft::core {

class Graph;
class GraphBuilder;
class Op;

/// A tensor in a `Graph`.
struct Value {
  int32_t id = -1;

  explicit operator bool() const { return id >= 0; }
  size_t index() const { return static_cast<size_t>(id); }
  auto operator<=>(const Value&) const = default;
};
using Values = std::vector<Value>;
using Subgraph = std::shared_ptr<const Graph>;

/// Sees, and may change, an op's attributes: printing, hashing, substitution and the plan encoding all come from it.
class FieldVisitor {
 public:
  virtual ~FieldVisitor() = default;
  virtual void operator()(std::string_view name, int64_t& value) = 0;
  virtual void operator()(std::string_view name, double& value) = 0;
  virtual void operator()(std::string_view name, Shape& value) = 0;
  virtual void operator()(std::string_view name, Tensor& value) = 0;
  virtual void operator()(std::string_view name, Expr& value) = 0;
  virtual void operator()(std::string_view name, Subgraph& value) = 0;
  virtual void operator()(std::string_view name, Op& value) = 0;

  void operator()(std::string_view name, bool& value);
  void operator()(std::string_view name, DType& value);
  void operator()(std::string_view name, Ints& value);
  void operator()(std::string_view name, Dim& value);
  void operator()(std::string_view name, Types& value);
  /// An enumeration, whose last enumerator is `last`. Plans store the number, so new ones go at the end.
  template <class Enum>
  void operator()(std::string_view name, Enum& value, Enum last) {
    const int64_t number = bounded(name, static_cast<int64_t>(value), static_cast<int64_t>(last));
    if (number != static_cast<int64_t>(value)) value = static_cast<Enum>(number);
  }
  /// A field that plans, digests and printing leave out while it is `usual`, so that adding it changes no stored op.
  template <class T>
  void optional(std::string_view name, T& value, const std::type_identity_t<T>& usual = {}) {
    if (value != usual || !skips_usual()) (*this)(name, value);
  }

 private:
  virtual bool skips_usual() const { return false; }
  int64_t bounded(std::string_view name, int64_t value, int64_t last);
};

/// A condition on sizes that could not be proved, and is checked when its symbols are known.
struct Guard {
  Dim condition;
  std::string rule;  ///< Each "{}" stands for one of `values`.
  Shape values;
  std::string node;

  /// `rule` with the values filled in: as formulas when `symbols` is empty.
  std::string explain(Symbols symbols = {}) const;
};

/// What an op's type rule sees.
class TypeContext {
 public:
  explicit TypeContext(std::span<const Type> inputs) : inputs_(inputs) {}

  std::span<const Type> inputs() const { return inputs_; }
  const Type& input(size_t i) const { return inputs_[i]; }
  void require_inputs(size_t count) const { require_inputs(count, count); }
  void require_inputs(size_t least, size_t most) const;
  void require_axis(size_t input, int64_t axis) const;
  /// `axes` must be ascending and in range.
  void require_axes(size_t input, std::span<const int64_t> axes) const;
  /// Throws if `condition` is provably false, and leaves a guard unless it is provably true.
  void require(const Dim& condition, std::string rule, Shape values = {});
  /// Requires `shape` to have `to`'s rank, and each size to be `to`'s or the literal 1.
  void require_fits(const Shape& shape, const Shape& to, std::string_view what);

  std::vector<Guard>& guards() { return guards_; }

 private:
  std::span<const Type> inputs_;
  std::vector<Guard> guards_;
};

/// What a reference loop sees: dense host tensors. Outputs arrive zeroed, and may be wider than the type rule said.
struct Evaluation {
  std::span<const Tensor> in;
  std::span<const Tensor> out;
  Symbols symbols;
};

/// A small integer tensor whose elements are known as formulas.
struct DimTensor {
  DType dtype = DType::i64;
  Ints shape;
  Shape values;
};

/// Everything target-independent about an op, with its type erased.
struct OpDef {
  std::string_view name;
  std::shared_ptr<void> (*clone)(const void* op);  // Null makes a default one.
  void (*fields)(void* op, FieldVisitor&);
  Types (*infer)(const void* op, TypeContext&);
  void (*reference)(const void* op, const Evaluation&);
  Values (*decompose)(const void* op, GraphBuilder&, const Values&);
  /// Computes the op on formulas, so that shape arithmetic vanishes.
  std::optional<Shape> (*on_dims)(const void* op, std::span<const DimTensor>, const Ints& shape);
  /// Two such nodes with the same inputs may differ, so it is neither merged nor folded.
  bool impure;
};

template <class T>
constexpr OpDef make_op_def() {
  OpDef def{};
  def.name = T::name;
  def.clone = [](const void* op) -> std::shared_ptr<void> {
    return {op != nullptr ? new T(*static_cast<const T*>(op)) : new T(), +[](void* p) { delete static_cast<T*>(p); }};
  };
  def.fields = [](void* op, FieldVisitor& f) { static_cast<T*>(op)->fields(f); };
  def.infer = [](const void* op, TypeContext& c) { return static_cast<const T*>(op)->infer(c); };
  if constexpr (requires { &T::reference; }) {
    def.reference = [](const void* op, const Evaluation& e) { static_cast<const T*>(op)->reference(e); };
  }
  if constexpr (requires { &T::decompose; }) {
    def.decompose = [](const void* op, GraphBuilder& b, const Values& in) {
      return static_cast<const T*>(op)->decompose(b, in);
    };
  }
  if constexpr (requires { &T::on_dims; }) {
    def.on_dims = [](const void* op, std::span<const DimTensor> in, const Ints& shape) {
      return static_cast<const T*>(op)->on_dims(in, shape);
    };
  }
  def.impure = requires { T::impure; };
  return def;
}

/// Goes in an op's struct, with `CAMSHAFT_DEFINE_OP` in its family's source file.
#define CAMSHAFT_OP(text)                          \
  static constexpr std::string_view name = (text); \
  static const OpDef def
#define CAMSHAFT_DEFINE_OP(T) constinit const OpDef T::def = make_op_def<T>()

/// An immutable op of any kind, with its attributes. It may be empty.
class Op {
 public:
  Op() = default;
  template <class T>
  requires std::is_same_v<decltype(T::def), const OpDef> Op(const T& op)  // NOLINT(google-explicit-constructor)
      : def_(&T::def), data_(T::def.clone(&op)) {}
  explicit Op(const OpDef& def) : def_(&def), data_(def.clone(nullptr)) {}

  explicit operator bool() const { return def_ != nullptr; }
  const OpDef& def() const { return *def_; }
  std::string_view name() const { return def_->name; }
  template <class T>
  bool is() const {
    return def_ == &T::def;
  }
  /// Null when it is another op.
  template <class T>
  const T* as() const {
    return is<T>() ? static_cast<const T*>(data_.get()) : nullptr;
  }

  Types infer(TypeContext& context) const { return def_->infer(data_.get(), context); }
  void reference(const Evaluation& evaluation) const { def_->reference(data_.get(), evaluation); }
  Values decompose(GraphBuilder& b, const Values& inputs) const { return def_->decompose(data_.get(), b, inputs); }
  std::optional<Shape> on_dims(std::span<const DimTensor> inputs, const Ints& shape) const {
    return def_->on_dims != nullptr ? def_->on_dims(data_.get(), inputs, shape) : std::nullopt;
  }
  /// Shows the attributes to a visitor that leaves them as they are.
  void inspect(FieldVisitor& visitor) const { def_->fields(data_.get(), visitor); }
  /// A copy with the attributes as `visitor` leaves them.
  Op transformed(FieldVisitor& visitor) const;
  /// "transpose{order=[1,0]}".
  std::string str() const;

 private:
  const OpDef* def_ = nullptr;
  std::shared_ptr<void> data_;
};

/// Weights and other known tensors.
struct Constant {
  CAMSHAFT_OP("constant");
  Tensor tensor;

  void fields(FieldVisitor& f) { f("tensor", tensor); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// A small integer or bool tensor whose elements are formulas of sizes.
struct FromDims {
  CAMSHAFT_OP("from_dims");
  DType dtype = DType::i64;
  Ints shape;
  Shape values;

  void fields(FieldVisitor& f) {
    f("dtype", dtype);
    f("shape", shape);
    f("values", values);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core
