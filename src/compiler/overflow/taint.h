// What becomes of an overflowed element as each operation reads it.
#pragma once

#include "compiler/overflow/bounds.h"

namespace camshaft::core {

/// A set of the states that an element may be in.
using Taint = uint32_t;

namespace taint {

/// Finite and right.
constexpr Taint kRight = 1 << 0;
/// Finite and perhaps wrong, so that no scan from here on can tell.
constexpr Taint kHidden = 1 << 1;
/// An infinity that stands for a huge value of the same sign. A sigmoid or a clip of it is right.
constexpr Taint kHugePlus = 1 << 2, kHugeMinus = 1 << 3;
/// An infinity that may stand for any value.
constexpr Taint kPlus = 1 << 4, kMinus = 1 << 5;
/// Like `kMinus`, but the tensor then also holds `kPlus` or `kNan`. So a ReLU may drop it and lose no trace.
constexpr Taint kPairedMinus = 1 << 6;
constexpr Taint kNan = 1 << 7;

constexpr Taint kHuge = kHugePlus | kHugeMinus;
constexpr Taint kPositive = kHugePlus | kPlus, kNegative = kHugeMinus | kMinus | kPairedMinus;
constexpr Taint kVisible = kPositive | kNegative | kNan;

/// The union of `rule(state)` over the states in `set`.
template <class Rule>
Taint over(Taint set, const Rule& rule) {
  Taint result = 0;
  for (Taint state = 1; state <= set; state <<= 1) result |= (set & state) != 0 ? rule(state) : 0;
  return result;
}

}  // namespace taint

/// What is known of a value in runs where nothing has overflowed.
struct ValueFacts {
  Bounds bounds;
  /// Of its finite elements. They are narrower than `bounds` where a constant's infinities, such as a mask's, are
  /// added.
  Bounds finite = bounds;
};

/// The infinities that rounding a value to `dtype` may give.
Taint overflow_of(const Bounds& bounds, DType dtype);

/// Of an instruction that is no `load` or `acc`, given the states and facts of those before it.
Taint taint_of(const Instruction& instruction, std::span<const Taint> states, std::span<const ValueFacts> facts);

/// Of the results of a problem's op that depend on an element in `state` of its input number `input`.
Taint taint_of(const Problem& problem, size_t input, Taint state, const Gain* gain);

}  // namespace camshaft::core
