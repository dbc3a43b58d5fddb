#pragma once

#include "compiler/overflow/taint.h"

namespace camshaft::core {

/// How a layer is run and judged, beyond what its problem says.
struct LayerTraits {
  /// A product is rounded before its epilogue.
  bool rounds_sums = false;
  /// If not, the result stays in an FP32 accumulator.
  bool rounds_result = true;
  /// An overflow that mixes with the layer's own infinities counts as hidden. If not, it is left for a later scan,
  /// which those then trip too.
  bool hides_among_own_infinities = true;
};

/// Follows overflowed elements through one layer, or one link of a chain: its prologue, op, epilogue and store.
class LayerTaint {
 public:
  /// `gain` is for a product with constant weights.
  LayerTaint(const Problem& problem, std::vector<ValueFacts> inputs, const Gain* gain, const LayerTraits& traits);

  /// Of the first output.
  const ValueFacts& result() const { return result_; }
  /// The type that the layer may overflow by itself.
  std::optional<DType> overflows() const { return overflows_; }
  bool is_singular() const { return is_singular_; }

  /// What the layer's own overflows leave in its result: those before the result is stored, and that of the store.
  Taint from_within() const;
  Taint from_store() const { return store_overflow_; }
  /// What an element of an input, in one state, leaves in the results that depend on it.
  Taint from_input(size_t input, Taint state) const;

 private:
  /// The prologue or the epilogue.
  struct Maths {
    const Expr& expr;
    std::vector<ValueFacts> facts = {};
    /// By instruction.
    std::vector<Taint> overflows = {};
  };

  using Seed = std::function<bool(Reg, const Instruction&)>;

  void analyse(Maths& maths, const ValueFacts& accumulator, bool rounds_accumulator);
  /// Rounds `facts` to the type, and returns the infinities that doing so may give.
  Taint round(ValueFacts& facts, DType dtype);
  /// The result's states when the instructions that `seed` picks are in `state`.
  static Taint follow(const Maths& maths, const Seed& seed, Taint state);
  Taint from_anchor_input(size_t input, Taint states) const;
  /// Infinities that mix with the model's own can no longer be told from them.
  Taint settled(Taint states) const;

  const Problem& problem_;
  std::vector<ValueFacts> inputs_;
  const Gain* gain_;
  LayerTraits traits_;
  Maths prologue_, epilogue_;
  ValueFacts result_;
  Taint store_overflow_ = 0;
  std::optional<DType> overflows_;
  bool is_singular_ = false;
};

}  // namespace camshaft::core
