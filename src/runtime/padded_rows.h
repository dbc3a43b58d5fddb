#pragma once

#include "runtime/program.h"

namespace camshaft::core {

/// The buffers of packed tokens. Layers leave their last rows unwritten, so those may hold anything.
class PaddedRows {
 public:
  explicit PaddedRows(const Program& program);

  /// The buffer of the int32 that counts those rows, if the program packs tokens.
  const std::optional<size_t>& count() const { return count_; }
  /// The elements in each row of a buffer, or zero if it has no padding at its end.
  int64_t row_elements(size_t buffer, Symbols symbols) const { return count_ ? rows_[buffer].eval(symbols) : 0; }
  /// An operand in that buffer, without what lies in its last `padding` rows.
  Operand without_padding(Operand operand, size_t buffer, int64_t padding, Symbols symbols) const;

 private:
  std::optional<size_t> count_;
  Dim tokens_;
  Shape rows_;
};

}  // namespace camshaft::core
