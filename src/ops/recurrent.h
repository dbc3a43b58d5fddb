#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// The part of an LSTM, GRU or plain RNN that must go step by step. With D directions, T steps, B sequences, G gates
/// and a static width H, it takes
///
///     weights [D, G H, H], projected [T, B, D, G H], hidden [D, B, H], cell [D, B, H], lengths [1, B, 1],
///     parameters [D, P, H]
///
/// and gives every step's hidden state [T, B, D, H], the last one, and the last cell state. `projected` is the inputs'
/// part of each gate. The first three inputs have one float type. `cell` is there only with `next_cell`, and the int64
/// `lengths` is optional. Past its length, a sequence keeps its states and gives zeros.
///
/// States are carried in the wide type. The hidden one is rounded only to be multiplied by the weights, or stored.
struct Recurrent {
  CAMSHAFT_OP("recurrent");
  enum Input : uint8_t { kWeights, kProjected, kHidden, kCell };

  /// What the formulas' loads stand for, for one unit of one sequence. All have the wide type.
  struct Operands {
    int64_t gates = 1;

    static int64_t projected(int64_t gate) { return gate; }
    /// The weights' product with the hidden state.
    int64_t recurrent(int64_t gate) const { return gates + gate; }
    int64_t hidden() const { return 2 * gates; }
    int64_t cell() const { return 2 * gates + 1; }
    int64_t parameter(int64_t row) const { return 2 * gates + 2 + row; }
  };

  int64_t gates = 1;
  /// `next_hidden` sees the cell state that `next_cell` has just given.
  Expr next_cell, next_hidden;
  /// The first direction runs from the last step to the first. A second one always does.
  bool reverse = false;
  /// No hidden state is larger than both 1 and the one before, so a narrow type holds them all.
  bool is_bounded = false;

  bool has_cell() const { return !next_cell.empty(); }
  /// Where `lengths` is among `count` inputs, if it is there. `parameters` is the last.
  std::optional<size_t> lengths_input(size_t count) const;
  bool runs_backwards(int64_t direction) const { return reverse || direction == 1; }

  void fields(FieldVisitor& f);
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  /// A Loop for each direction.
  Values decompose(GraphBuilder& b, const Values& in) const;
};

}  // namespace camshaft::core::ops
