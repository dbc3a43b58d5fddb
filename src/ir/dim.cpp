// Polynomials: their normal form, bounds, evaluation, text and bytes. `dim_rules.cpp` simplifies the atoms.
#include "ir/dim.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/bytes.h"
#include "base/error.h"
#include "ir/dim_terms.h"

namespace camshaft::core {
namespace {

using Kind = Atom::Kind;
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

constexpr int kDeepest = 200;
constexpr size_t kMostTerms = 4096;
constexpr int64_t kMostAtoms = 1 << 16;

void require_small(bool holds) {
  if (!holds)
    fail("a size formula has over {} terms or {} parts; fix the shapes of the inputs", kMostTerms, kMostAtoms);
}

void require_shallow(int64_t depth) {
  if (depth > kDeepest) fail("a size formula nests more than {} deep; fix the shapes of the inputs", kDeepest);
}

int64_t atoms_in(const std::vector<Term>& terms) {
  int64_t atoms = 0;
  for (const Term& term : terms) {
    for (const AtomPtr& factor : term.factors) atoms += factor->atoms;
  }
  return atoms;
}

int64_t saturate(__int128 value) { return static_cast<int64_t>(std::clamp<__int128>(value, kLowest, kHighest)); }

int64_t exactly(__int128 value) {
  if (value != saturate(value)) fail("arithmetic on sizes overflows 64 bits");
  return static_cast<int64_t>(value);
}

/// The ends of int64 stand for infinities.
struct Interval {
  int64_t lower, upper;

  Interval operator+(const Interval& other) const {
    return {lower == kLowest || other.lower == kLowest ? kLowest : saturate(__int128{lower} + other.lower),
            upper == kHighest || other.upper == kHighest ? kHighest : saturate(__int128{upper} + other.upper)};
  }
  Interval operator*(const Interval& other) const {
    const auto wide = [](int64_t x) { return x == kHighest ? __int128{x} + 1 : __int128{x}; };
    const auto [least, most] = std::minmax({wide(lower) * wide(other.lower), wide(lower) * wide(other.upper),
                                            wide(upper) * wide(other.lower), wide(upper) * wide(other.upper)});
    return {saturate(least), saturate(most)};
  }
};

Interval quotient_bounds(const Dim& a, const Dim& b) {
  if (b.lower() < 0) return {kLowest, kHighest};
  if (!b.is_static()) return {std::min<int64_t>(a.lower(), 0), std::max<int64_t>(a.upper(), 0)};
  return {a.lower() == kLowest ? kLowest : floor_divide(a.lower(), b.value()),
          a.upper() == kHighest ? kHighest : floor_divide(a.upper(), b.value())};
}

Interval bounds_of(Kind kind, const Shape& args) {
  if (kind == Kind::is_zero || kind == Kind::is_natural) return {0, 1};
  const Dim& a = args[args.size() - 2];
  const Dim& b = args.back();
  if (kind == Kind::floor_div) return quotient_bounds(a, b);
  if (is_real(kind)) {
    const auto [lower, upper] = real_bounds(kind, a, b);
    return {lower, upper};
  }
  const int64_t lower = kind == Kind::max ? std::max(a.lower(), b.lower()) : std::min(a.lower(), b.lower());
  return {lower, kind == Kind::min ? std::min(a.upper(), b.upper()) : std::max(a.upper(), b.upper())};
}

size_t arity(Kind kind) { return kind == Kind::select ? 3 : kind == Kind::is_zero || kind == Kind::is_natural ? 1 : 2; }

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

template <class T>
int three_way(const T& a, const T& b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

/// Graded and lexicographic, so that multiplying by a term keeps the order. Long division relies on that.
int compare_factors(const Term& a, const Term& b) {
  int order = three_way(b.factors.size(), a.factors.size());
  for (size_t i = 0; order == 0 && i < a.factors.size(); ++i) order = DimAlgebra::compare(*a.factors[i], *b.factors[i]);
  return order;
}

int64_t eval_atom(const Atom& atom, Symbols symbols) {
  if (atom.kind == Kind::symbol) {
    if (static_cast<size_t>(atom.symbol.id) >= symbols.size()) fail("the size {} is not known yet", atom.symbol.name);
    return symbols[atom.symbol.id];
  }
  const int64_t a = atom.args[0].eval(symbols);
  if (atom.kind == Kind::is_zero) return a == 0 ? 1 : 0;
  if (atom.kind == Kind::is_natural) return a >= 0 ? 1 : 0;
  if (atom.kind == Kind::select) return atom.args[a != 0 ? 1 : 2].eval(symbols);
  const int64_t b = atom.args[1].eval(symbols);
  if (is_real(atom.kind)) return eval_real(atom.kind, a, b);
  if (atom.kind == Kind::floor_div) return floor_divide(a, b);
  if (atom.kind == Kind::broadcast) return a == 1 ? b : a;
  return atom.kind == Kind::min ? std::min(a, b) : std::max(a, b);
}

std::string atom_text(const Atom& atom) {
  if (atom.kind == Kind::symbol) return atom.symbol.name;
  if (is_real(atom.kind)) return real_text(atom);
  constexpr std::array kNames = {"", "floor_div", "min", "max", "broadcast", "is_zero", "is_natural", "select"};
  const std::string args = to_string(atom.args);
  return fmt::format("{}({})", kNames[static_cast<size_t>(atom.kind)], args.substr(1, args.size() - 2));
}

Dim read_dim(ByteReader& in, size_t symbol_count, int depth) {
  require_shallow(depth);
  std::vector<Term> terms(in.count());
  for (Term& term : terms) {
    term.coefficient = in.integer();
    term.factors.resize(in.count());
    for (AtomPtr& factor : term.factors) {
      const auto kind = static_cast<Kind>(in.index(static_cast<size_t>(Kind::real_equal) + 1));
      Dim atom;
      if (kind == Kind::symbol) {
        const Symbol symbol{static_cast<int32_t>(in.index(symbol_count)), std::string(in.text()), in.integer(),
                            in.integer()};
        if (symbol.min > symbol.max) fail("the size {} has an empty range", symbol.name);
        atom = Dim(symbol);
      } else {
        Shape args(arity(kind));
        for (Dim& arg : args) arg = read_dim(in, symbol_count, depth + 1);
        atom = DimAlgebra::atom(kind, std::move(args));
      }
      factor = DimAlgebra::terms(atom).front().factors.front();
    }
  }
  return DimAlgebra::sum(std::move(terms));
}

}  // namespace

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return saturate(-__int128{a});
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::vector<Term> DimAlgebra::terms(const Dim& dim) {
  std::vector<Term> all = dim.terms_ ? dim.terms_->list : std::vector<Term>{};
  if (dim.value_ != 0) all.push_back({dim.value_, {}});
  return all;
}

int64_t DimAlgebra::atoms(const Dim& dim) { return dim.terms_ ? atoms_in(dim.terms_->list) : 0; }

Dim DimAlgebra::sum(std::vector<Term> terms) {
  for (Term& term : terms) {
    std::sort(term.factors.begin(), term.factors.end(), [](auto& a, auto& b) { return compare(*a, *b) < 0; });
  }
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Dim dim;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      dim.value_ = exactly(__int128{dim.value_} + term.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient = exactly(__int128{merged.back().coefficient} + term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return dim;
  require_small(merged.size() <= kMostTerms && atoms_in(merged) <= kMostAtoms);
  Interval total{dim.value_, dim.value_};
  for (const Term& term : merged) {
    Interval bounds{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) bounds = bounds * Interval{factor->lower, factor->upper};
    total = total + bounds;
  }
  dim.terms_ = std::make_shared<Dim::Terms>(Dim::Terms{std::move(merged), total.lower, total.upper});
  return dim;
}

Dim DimAlgebra::atom(Kind kind, Shape args) {
  const Interval bounds = bounds_of(kind, args);
  Atom atom{kind, {}, std::move(args), bounds.lower, bounds.upper, static_cast<uint64_t>(kind), 1};
  for (const Dim& arg : atom.args) {
    atom.hash = mix(atom.hash, hash(arg));
    if (!arg.terms_) continue;
    atom.atoms += atoms_in(arg.terms_->list);
    for (const Term& term : arg.terms_->list) {
      for (const AtomPtr& factor : term.factors) atom.depth = std::max(atom.depth, factor->depth + 1);
    }
  }
  require_shallow(atom.depth);
  return sum({{1, {std::make_shared<Atom>(std::move(atom))}}});
}

const Atom* DimAlgebra::lone_atom(const Dim& dim) {
  if (!dim.terms_ || dim.value_ != 0 || dim.terms_->list.size() != 1) return nullptr;
  const Term& term = dim.terms_->list[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

int DimAlgebra::compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  int order = three_way(std::tie(a.kind, a.symbol.id, a.hash), std::tie(b.kind, b.symbol.id, b.hash));
  for (size_t i = 0; order == 0 && i < a.args.size(); ++i) order = compare(a.args[i], b.args[i]);
  return order;
}

int DimAlgebra::compare(const Dim& a, const Dim& b) {
  const auto length = [](const Dim& dim) { return dim.terms_ ? dim.terms_->list.size() : 0; };
  int order = three_way(std::pair(length(b), a.value_), std::pair(length(a), b.value_));
  for (size_t i = 0; order == 0 && a.terms_ != b.terms_ && i < length(a); ++i) {
    const Term& x = a.terms_->list[i];
    const Term& y = b.terms_->list[i];
    order = x.coefficient != y.coefficient ? three_way(x.coefficient, y.coefficient) : compare_factors(x, y);
  }
  return order;
}

uint64_t DimAlgebra::hash(const Dim& dim) {
  uint64_t key = mix(1, dim.value_);
  if (!dim.terms_) return key;
  for (const Term& term : dim.terms_->list) {
    key = mix(key, term.coefficient);
    for (const AtomPtr& factor : term.factors) key = mix(key, factor->hash);
  }
  return key;
}

Dim::Dim(const Symbol& symbol) {
  const uint64_t key = mix(mix(mix(2, symbol.id), symbol.min), symbol.max);
  *this = DimAlgebra::sum({{1, {std::make_shared<Atom>(Atom{Kind::symbol, symbol, {}, symbol.min, symbol.max, key})}}});
}

int64_t Dim::value() const {
  if (terms_) fail("the size {} must be known when the engine is built; give it a fixed shape", str());
  return value_;
}

int64_t Dim::eval_terms(Symbols symbols) const {
  __int128 total = value_;
  for (const Term& term : terms_->list) {
    int64_t value = term.coefficient;
    for (const AtomPtr& factor : term.factors) value = saturate(__int128{value} * eval_atom(*factor, symbols));
    total += value;
  }
  return saturate(total);
}

int64_t Dim::lower() const { return terms_ ? terms_->lower : value_; }
int64_t Dim::upper() const { return terms_ ? terms_->upper : value_; }

bool Dim::divisible_by(int64_t divisor) const {
  if (divisor == 0 || divisor == -1) return divisor == -1;
  const auto divides = [&](const Term& term) {
    if (term.coefficient % divisor == 0) return true;
    return std::any_of(term.factors.begin(), term.factors.end(), [&](const AtomPtr& atom) {
      const bool picks = atom->kind == Kind::select || atom->kind == Kind::min || atom->kind == Kind::max;
      return picks && atom->args.back().divisible_by(divisor) && atom->args.rbegin()[1].divisible_by(divisor);
    });
  };
  return value_ % divisor == 0 && (!terms_ || std::all_of(terms_->list.begin(), terms_->list.end(), divides));
}

const Symbol* Dim::symbol() const {
  const Atom* atom = DimAlgebra::lone_atom(*this);
  return atom != nullptr && atom->kind == Kind::symbol ? &atom->symbol : nullptr;
}

void Dim::for_each_symbol(const std::function<void(const Symbol&)>& visit) const {
  if (!terms_) return;
  for (const Term& term : terms_->list) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind == Kind::symbol) visit(factor->symbol);
      for (const Dim& arg : factor->args) arg.for_each_symbol(visit);
    }
  }
}

Dim Dim::substitute(const std::function<Dim(const Symbol&)>& replacement) const {
  Dim total = value_;
  if (!terms_) return total;
  for (const Term& term : terms_->list) {
    Dim value = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      Shape args = factor->args;
      for (Dim& arg : args) arg = arg.substitute(replacement);
      value = value * (args.empty() ? replacement(factor->symbol) : DimAlgebra::apply(factor->kind, args));
    }
    total = total + value;
  }
  return total;
}

std::string Dim::str() const {
  if (!terms_) return std::to_string(value_);
  std::string text;
  for (const Term& term : DimAlgebra::terms(*this)) {
    std::vector<std::string> parts;
    const std::string number = std::to_string(term.coefficient).substr(term.coefficient < 0 ? 1 : 0);
    if (number != "1" || term.factors.empty()) parts.push_back(number);
    for (const AtomPtr& factor : term.factors) parts.push_back(atom_text(*factor));
    text += (term.coefficient < 0 ? "-" : text.empty() ? "" : "+") + join(parts, "*");
  }
  return text;
}

void Dim::write(ByteWriter& out, bool names) const {
  const std::vector<Term> terms = DimAlgebra::terms(*this);
  out.count(terms.size());
  for (const Term& term : terms) {
    out.integer(term.coefficient);
    out.count(term.factors.size());
    for (const AtomPtr& factor : term.factors) {
      out.integer(static_cast<int64_t>(factor->kind));
      for (const Dim& arg : factor->args) arg.write(out, names);
      if (factor->kind != Kind::symbol) continue;
      out.integer(factor->symbol.id);
      out.text(names ? factor->symbol.name : "");
      out.integer(factor->symbol.min);
      out.integer(factor->symbol.max);
    }
  }
}

Dim Dim::read(ByteReader& in, size_t symbol_count) { return read_dim(in, symbol_count, 0); }

bool operator==(const Dim& a, const Dim& b) {
  return a.value_ == b.value_ && (a.terms_ == b.terms_ || DimAlgebra::compare(a, b) == 0);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return exactly(__int128{a.value_} + b.value_);
  std::vector<Term> terms = DimAlgebra::terms(a);
  for (Term& term : DimAlgebra::terms(b)) terms.push_back(std::move(term));
  return DimAlgebra::sum(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return exactly(__int128{a.value_} * b.value_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Term> terms;
  const std::vector<Term> left = DimAlgebra::terms(a);
  const std::vector<Term> right = DimAlgebra::terms(b);
  // Checked before multiplying out, with slack for like terms that will merge.
  require_small(atoms_in(left) * std::ssize(right) + atoms_in(right) * std::ssize(left) <= 16 * kMostAtoms);
  for (const Term& x : left) {
    for (const Term& y : right) {
      terms.push_back({exactly(__int128{x.coefficient} * y.coefficient), x.factors});
      terms.back().factors.insert(terms.back().factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return DimAlgebra::sum(std::move(terms));
}

Shape shape_of(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

Dim element_count(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim& size : shape) count = count * size;
  return count;
}

bool is_static(std::span<const Dim> shape) {
  return std::all_of(shape.begin(), shape.end(), [](const Dim& size) { return size.is_static(); });
}

Ints eval(std::span<const Dim> shape, Symbols symbols) {
  Ints sizes(shape.size());
  std::transform(shape.begin(), shape.end(), sizes.begin(), [&](const Dim& size) { return size.eval(symbols); });
  return sizes;
}

std::string to_string(std::span<const Dim> shape) {
  std::vector<std::string> parts;
  for (const Dim& size : shape) parts.push_back(size.str());
  return "[" + join(parts, ",") + "]";
}

std::string Type::str() const { return std::string(short_name(dtype)) + to_string(shape); }

}  // namespace camshaft::core
