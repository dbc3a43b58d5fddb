#pragma once

#include "runtime/problem.h"

namespace camshaft::core {

/// The bytes of its buffer that an operand covers, at one set of sizes.
class Footprint {
 public:
  Footprint(const Operand& operand, Symbols symbols);

  /// False only if no byte is in both, as for two parts of a concatenation.
  bool may_meet(const Footprint& other) const;

 private:
  struct Axis {
    int64_t size, stride;
  };
  struct Span {
    int64_t first, end;
  };

  /// Where its bytes lie in each stretch of `period` bytes, if they keep to one part of it.
  std::optional<Span> within(int64_t period) const;

  int64_t first_ = 0, width_ = 0;
  /// Their strides are positive, in bytes.
  std::vector<Axis> axes_;
};

}  // namespace camshaft::core
