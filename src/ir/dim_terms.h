// The inside of a `Dim`, shared by its source files.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "ir/dim.h"

namespace camshaft::core {

/// A factor that polynomial arithmetic does not look into.
struct Atom {
  /// Plans store these numbers. From `to_real` on they are those of dim_real.h, which all have two arguments.
  // clang-format off
  enum class Kind : uint8_t {
    symbol, floor_div, min, max, broadcast, is_zero, is_natural, select,
    to_real, to_integer, to_single, real_add, real_mul, real_div, real_pow, real_min, real_max, real_sqrt, real_floor,
    real_ceil, real_round, real_less, real_equal
  };
  // clang-format on

  Kind kind = Kind::symbol;
  Symbol symbol;
  Shape args;
  int64_t lower = 0, upper = 0;
  uint64_t hash = 0;
  /// The nesting and length of the formula written out. Atoms share arguments, so a few can stand for very many.
  int64_t depth = 0, atoms = 1;
};
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPtr> factors;  ///< Sorted. None for the constant term.
};

struct Dim::Terms {
  std::vector<Term> list;  ///< Highest degree first, without the constant term.
  int64_t lower = 0, upper = 0;
};

struct DimAlgebra {
  /// All non-zero terms, the constant one last.
  static std::vector<Term> terms(const Dim& dim);
  /// How long it is when written out.
  static int64_t atoms(const Dim& dim);
  /// Sorts and merges.
  static Dim sum(std::vector<Term> terms);
  /// Makes the atom as given, with no simplification.
  static Dim atom(Atom::Kind kind, Shape args);
  /// The atom, when `dim` is one and nothing more.
  static const Atom* lone_atom(const Dim& dim);
  /// The atom's function of `args`, simplified.
  static Dim apply(Atom::Kind kind, const Shape& args);
  static int compare(const Atom& a, const Atom& b);
  static int compare(const Dim& a, const Dim& b);
  static uint64_t hash(const Dim& dim);
};

/// Rounds down, and gives zero for a zero divisor.
int64_t floor_divide(int64_t a, int64_t b);

constexpr bool is_real(Atom::Kind kind) { return kind >= Atom::Kind::to_real; }
int64_t eval_real(Atom::Kind kind, int64_t first, int64_t second);
Dim apply_real(Atom::Kind kind, const Dim& a, const Dim& b = 0);
std::pair<int64_t, int64_t> real_bounds(Atom::Kind kind, const Dim& a, const Dim& b);
std::string real_text(const Atom& atom);

}  // namespace camshaft::core
