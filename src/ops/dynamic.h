// Ops whose sizes or course depend on data. Only ReadDim, If and Loop give symbols values, and the host runs them:
// a kernel's output sizes are always known before it starts.
#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// Sets `symbol` from an int64 scalar, which must be in the symbol's range. It has no outputs.
struct ReadDim {
  CAMSHAFT_OP("read_dim");
  static constexpr bool impure = true;
  Dim symbol;

  void fields(FieldVisitor& f) { f("symbol", symbol); }
  Types infer(TypeContext& c) const;
};

/// For a bool vector [n], gives int64 [n]: the true positions in order, then zeros; and their count as an int64 scalar.
struct NonZero {
  CAMSHAFT_OP("non_zero");

  void fields(FieldVisitor& /*f*/) {}
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// (bool scalar, captures...). Each branch's inputs are the captures.
/// Where the branches' sizes differ, `results` has a fresh symbol, listed in `defines`, which the branch taken sets.
struct If {
  CAMSHAFT_OP("if");
  static constexpr bool impure = true;
  Subgraph then_branch, else_branch;
  Types results;
  Shape defines;

  void fields(FieldVisitor& f) {
    f("then", then_branch);
    f("else", else_branch);
    f("results", results);
    f("defines", defines);
  }
  Types infer(TypeContext& c) const;
};

/// (most trips as an int64 scalar, bool scalar, carried..., captures...) gives (carried..., stacked...).
/// The body takes (int64 trip number, carried..., captures...) and gives (bool: go on, carried..., slices...).
/// A carried size that changes is a fresh symbol in the body's input, listed in `defines`; the result has that input's
/// type. `trips` is the stacked results' first size: a fresh symbol in `defines`, unless the count is known.
/// Slices have the same shape on every trip.
struct Loop {
  CAMSHAFT_OP("loop");
  static constexpr bool impure = true;
  Subgraph body;
  int64_t carried = 0;
  Dim trips;
  Shape defines;

  void fields(FieldVisitor& f) {
    f("body", body);
    f("carried", carried);
    f("trips", trips);
    f("defines", defines);
  }
  Types infer(TypeContext& c) const;
};

}  // namespace camshaft::core::ops
