#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/numeric.h"

namespace camshaft::core {

class ByteReader;
class ByteWriter;

/// The value of every symbol, by id.
using Symbols = std::span<const int64_t>;

/// The upper bound of a size that nobody has bounded.
constexpr int64_t kUnbounded = (int64_t{1} << 40) - 1;

struct Symbol {
  int32_t id = 0;
  std::string name;
  int64_t min = 0, max = kUnbounded;
};

/// An integer, or a normalised polynomial over ranged symbols and opaque atoms such as floor-divide.
/// `==` is structural: true proves equality, and false proves nothing.
class Dim {
 public:
  Dim(int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(const Symbol& symbol);

  bool is_static() const { return !terms_; }
  /// The integer. Throws unless `is_static()`.
  int64_t value() const;
  /// Allocates nothing.
  int64_t eval(Symbols symbols) const { return terms_ ? eval_terms(symbols) : value_; }
  /// Bounds that hold for all symbol values in range. They saturate at the ends of int64.
  int64_t lower() const;
  int64_t upper() const;
  /// Whether this is provably a multiple of `divisor`.
  bool divisible_by(int64_t divisor) const;
  /// The symbol, when this is one and nothing more.
  const Symbol* symbol() const;
  void for_each_symbol(const std::function<void(const Symbol&)>& visit) const;
  Dim substitute(const std::function<Dim(const Symbol&)>& replacement) const;
  std::string str() const;

  /// Without `names`, for digests.
  void write(ByteWriter& out, bool names = true) const;
  /// Symbol ids must be below `symbol_count`.
  static Dim read(ByteReader& in, size_t symbol_count);

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

  struct Terms;

 private:
  friend struct DimAlgebra;
  int64_t eval_terms(Symbols symbols) const;

  int64_t value_ = 0;  // The constant term.
  std::shared_ptr<const Terms> terms_;
};

/// Rounds down. Dividing by zero gives zero.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// Has the sign of `b`.
Dim floor_mod(const Dim& a, const Dim& b);
/// `a / b` when the polynomials divide exactly. Where `b` is zero, the result says nothing.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The size to which two sizes broadcast, given that they do.
Dim broadcast(const Dim& a, const Dim& b);

// Conditions are Dims that are 0 or 1. `is_equal(a, b) == 1` is a proof, and `== 0` a disproof.
Dim is_equal(const Dim& a, const Dim& b);
Dim is_at_most(const Dim& a, const Dim& b);
Dim either(const Dim& a, const Dim& b);
Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false);

using Shape = std::vector<Dim>;

Shape shape_of(std::span<const int64_t> sizes);
Dim element_count(std::span<const Dim> shape);
bool is_static(std::span<const Dim> shape);
/// `symbols` may be empty for a static shape.
Ints eval(std::span<const Dim> shape, Symbols symbols = {});
std::string to_string(std::span<const Dim> shape);

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  size_t rank() const { return shape.size(); }
  bool operator==(const Type&) const = default;
  /// "f32[batch,3]".
  std::string str() const;
};
using Types = std::vector<Type>;

}  // namespace camshaft::core
