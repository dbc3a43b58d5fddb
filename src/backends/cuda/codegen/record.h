// A struct of kernel arguments. One call both declares a member in the source and says how a launch fills it in, so
// the two cannot disagree.
#pragma once

#include <cstring>
#include <functional>
#include <set>
#include <string>

#include "backends/cuda/driver/launch.h"
#include "backends/cuda/operands/bound.h"

namespace camshaft::core::cuda {

/// A number that is known at launch: a formula of the symbols, or a rule that no formula expresses.
class Number {
 public:
  using Rule = std::function<int64_t(Symbols)>;
  Number(int64_t value = 0) : dim_(value) {}  // NOLINT(google-explicit-constructor)
  Number(Dim dim) : dim_(std::move(dim)) {}   // NOLINT(google-explicit-constructor)
  explicit Number(Rule rule) : rule_(std::move(rule)) {}

  bool is_static() const { return !rule_ && dim_.is_static(); }
  int64_t operator()(Symbols symbols) const { return rule_ ? rule_(symbols) : dim_.eval(symbols); }

 private:
  Dim dim_;
  Rule rule_;
};

/// What the arguments of one launch are made from.
struct LaunchContext {
  const Launch& launch;
  Symbols symbols;
  /// The start of each section of the kernel's packed constants.
  std::span<char* const> packed;
  /// For the kernel to prefetch.
  ByteRange next_weights;

  char* address(const BufferRef& buffer) const;
  /// The operand's first element.
  void* address(const Bound& operand) const { return cuda::address(address(operand.buffer), operand, symbols); }
};

/// `value` as an `int`, with room to add a tile's size to it. Throws if it is too large.
int checked_int(int64_t value);

class Record {
 public:
  /// Text that takes no space, such as a type alias or a method.
  void declare(std::string_view text) { body_ += text; }
  void constant(std::string_view name, int64_t value);

  /// An `int`, compiled in if it is static.
  void size(std::string_view name, const Number& value);
  /// An `i64`, compiled in if it is static.
  void stride(std::string_view name, const Number& value);
  /// An `i64` that is never compiled in, so that layers of different sizes share their code.
  void integer(std::string_view name, const Number& value);
  void divisor(std::string_view name, const Number& value);
  void real(std::string_view name, double value);
  void pointer(std::string_view name, std::string_view element_type, const BufferRef& buffer,
               const Number& byte_offset = 0);
  /// Declares `Type`, and `data` as the operand's first element.
  void data(const Bound& operand);
  /// A `FaultReport`, for bad indices.
  void fault_report(std::string_view name);
  /// A nested struct, whose type is `NAME_type`.
  void add(std::string_view name, const Record& part);
  /// An array of parts that declare the same members.
  void add_array(std::string_view name, std::span<const Record> parts);

  /// A struct that the host and the kernel both know, such as one with a `TensorMap` in it. The kernel's `type` may be
  /// its first `bytes` alone. Any input that `fill` takes the address of must be given to `reads`.
  template <class T>
  void structure(std::string_view name, std::string_view type, std::function<T(const LaunchContext&)> fill,
                 size_t bytes = sizeof(T)) {
    add_field(name, type, bytes, alignof(T), [fill = std::move(fill), bytes](const LaunchContext& context, char* to) {
      const T value = fill(context);
      std::memcpy(to, &value, bytes);
    });
  }
  void reads(const BufferRef& buffer);
  bool is_reading(size_t input) const { return inputs_.contains(input); }

  /// "struct NAME {...};".
  std::string definition(std::string_view name) const;
  size_t bytes() const;
  void write(const LaunchContext& context, char* to) const;

 private:
  using Writer = std::function<void(const LaunchContext&, char*)>;
  struct Field {
    size_t offset;
    Writer write;
  };

  void add_field(std::string_view name, std::string_view type, size_t bytes, size_t alignment, Writer writer);
  void append_fields(const Record& part);

  std::string body_;
  std::vector<Field> fields_;
  std::set<size_t> inputs_;
  /// Every member takes a multiple of 8 bytes.
  size_t end_ = 0, alignment_ = 8;
};

}  // namespace camshaft::core::cuda
