// An `Expr` made ready for the interpreter: one call to a precompiled loop for each instruction and block.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/expr/loops.h"

namespace camshaft::core::cpu {

class Program {
 public:
  /// The most operands, and the most values alive at once.
  static constexpr size_t kMaxSources = 120, kMaxRegisters = 128;
  /// In `sources()`: the anchor's result, which is held in its type's carrier.
  static constexpr int64_t kAcc = -1;

  /// `result` is `expr`'s type or its carrier.
  Program(const Simd& simd, const Expr& expr, DType result);
  /// Whether `expr` is within the limits above.
  static bool fits(const Simd& simd, const Expr& expr);

  /// The operands that it loads.
  const std::vector<int64_t>& sources() const { return sources_; }
  /// The most elements in one block, so that all registers stay in the first-level cache.
  int64_t block_size() const { return block_size_; }
  /// Whether it only moves its one source, so that blocks may have any size.
  bool is_copy() const { return steps_.size() == 1 && steps_[0].kind == Step::Kind::fetch; }
  /// Whether it needs no registers when all columns are adjacent, so that such blocks may have any size.
  bool streams() const { return streams_; }
  int64_t result_width() const { return steps_.back().out.width; }

  /// Computes one block. `result` may be exactly where a source is.
  void run(const Strided* sources, Strided result, int64_t rows, int64_t columns) const;

 private:
  friend class ProgramCompiler;

  struct Slot {
    int32_t index = 0, width = 0;
  };
  struct Step {
    enum class Kind : uint8_t { fetch, constant, compute };
    Kind kind = Kind::compute;
    DType from = DType::f32, to = DType::f32;
    int32_t arity = 0;
    int32_t item = 0;  ///< The source or constant.
    Loop loop = nullptr;
    Slot out;
    std::array<Slot, kMaxLoopInputs> in = {};
    std::vector<Action> actions = {};
  };
  using Splat = std::array<uint64_t, kMaxLanes / 2>;

  Block fetch(Strided source, Block spare, int64_t width, int64_t rows, int64_t columns) const;
  static void compute(const Step& step, const Block* blocks, int64_t rows, int64_t columns);

  const Simd* simd_;
  std::vector<Step> steps_;
  std::vector<int64_t> sources_;
  std::vector<Splat> constants_;
  size_t registers_ = 0;
  int64_t block_size_ = 0, register_bytes_ = 0;
  bool streams_ = false;
};

}  // namespace camshaft::core::cpu
