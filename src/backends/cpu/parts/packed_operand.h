#pragma once

#include <cstring>

#include "backends/cpu/parts/operands.h"

namespace camshaft::core::cpu {

/// One operand as words along K: in place if its layout allows, else through a copy.
class PackedOperand {
 public:
  /// K is `axis`, which holds `groups` runs, each padded to whole words. `part` is the type within a word.
  /// If there is a `maker`, the operand is that pointwise layer's result, which the copy computes.
  PackedOperand(const Machine& machine, const Operand& operand, size_t axis, int64_t groups, DType part,
                Symbols symbols, const Problem* maker = nullptr)
      : threads_(machine.threads), words_{operand, DType::i32, operand.constant} {
    const int64_t parts = 4 / width_of(part);
    const Dim run = floor_div(operand.shape[axis], groups), words = ceil_div(run, Dim(parts));
    words_.shape[axis] = words * groups;
    is_padded_ = !run.divisible_by(parts);
    if (part == operand.dtype && !is_padded_ && !operand.constant && use_in_place(operand, axis, parts)) return;

    // The copy is dense with K innermost, and does not repeat what is broadcast.
    Operand source = operand, target{operand, part};
    Dim count = words_.shape[axis];
    for (size_t i = operand.rank(); i-- > 0;) {
      if (i == axis) continue;
      if (operand.strides[i] == 0) source.shape[i] = 1;
      words_.strides[i] = source.shape[i] == 1 ? 0 : count;
      target.strides[i] = words_.strides[i] * parts;
      count = count * source.shape[i];
    }
    words_.strides[axis] = words_.shape[axis] == 1 ? 0 : 1;
    words_.offset = 0;
    target.offset = 0;
    bytes_ = count * 4;
    source.shape[axis] = run;
    target.strides[axis] = 1;
    if (groups > 1) {
      source.shape.emplace_back(groups);
      source.strides.push_back(run * operand.strides[axis]);
      target.strides.push_back(words * parts);
    }
    target.shape = source.shape;
    Expr maths = maker != nullptr ? maker->epilogue : load_expr(0, operand.dtype);
    if (maths.type() != part) maths.finish(maths.cast(maths.result(), part));
    copier_ =
        pointwise_mapper(machine.simd, maths, maker != nullptr ? maker->inputs : std::vector{source}, target, symbols);
  }

  const Operand& operand() const { return words_; }
  int64_t bytes(Symbols symbols) const { return bytes_.eval(symbols); }

  bool copies() const { return copier_.has_value(); }
  /// Makes the copy, if one is needed. `data` is the operand, or the maker's inputs.
  void fill(std::span<void* const> data, std::byte* copy, Symbols symbols) const {
    if (!copier_) return;
    if (is_padded_) std::memset(copy, 0, bytes(symbols));
    map_all(Mapper::Bound(*copier_, data, copy, symbols), threads_);
  }

 private:
  bool use_in_place(const Operand& operand, size_t axis, int64_t parts) {
    if (operand.strides[axis] != 1 || !operand.offset.divisible_by(parts)) return false;
    for (size_t i = 0; i < operand.rank(); ++i) {
      if (i != axis && !operand.strides[i].divisible_by(parts)) return false;
      if (i != axis) words_.strides[i] = floor_div(operand.strides[i], parts);
    }
    words_.offset = floor_div(operand.offset, parts);
    return true;
  }

  int threads_;
  Operand words_;
  Dim bytes_;
  bool is_padded_;
  std::optional<Mapper> copier_;
};

}  // namespace camshaft::core::cpu
