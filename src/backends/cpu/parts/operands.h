// Gives kernels their inputs in the form that they want, whatever the type and strides.
#pragma once

#include <optional>

#include "backends/cpu/parts/gemm.h"
#include "backends/cpu/parts/workspace.h"

namespace camshaft::core::cpu {

/// Whether the last axis' elements are adjacent.
bool has_adjacent_columns(const View& view);
/// The distance between rows, when columns are adjacent and all other axes together step evenly.
std::optional<Dim> even_pitch(const View& view);

/// A mapper that computes `expr` into `output` in the order that suits their strides.
Mapper pointwise_mapper(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Operand& output,
                        Symbols symbols);

/// An input whose last axis is contiguous, in its carrier type or in `as`. One that is not so already is copied to the
/// workspace at each launch.
class Staged {
 public:
  enum class Need : uint8_t { adjacent_columns, even_rows, dense };

  Staged(const Machine& machine, const Problem& problem, size_t index, Need need, Symbols symbols,
         std::optional<DType> as = {});

  const Operand& operand() const { return operand_; }
  bool copies() const { return copier_.has_value(); }
  /// Where its first element is, or will be after `fill`.
  std::byte* locate(const Launch& launch, BumpAllocator& workspace) const;
  void fill(const Launch& launch, std::byte* location) const;

 private:
  size_t index_;
  int threads_;
  Operand operand_;
  Dim count_;
  std::optional<Mapper> copier_;
};

/// A B operand, or a batch of them, in panels: packed once if it is constant, else at each launch.
class Packed {
 public:
  /// `view` stands in for input `index`. The rows of its `axes` are the batches' rows, one after another.
  /// `panels` are those at the request's shape.
  Packed(const Machine& machine, const KernelRequest& request, size_t index, const View& view, const Axes& axes,
         const Panels& panels, std::optional<DType> as = {});

  /// Whether the kernel has no more use for that input.
  bool replaces(size_t index) const { return index == index_ && memory_ != nullptr && !is_in_epilogue_; }
  std::byte* locate(const Panels& panels, int64_t batches, BumpAllocator& workspace) const;
  void fill(const Launch& launch, const Panels& panels, std::byte* location) const;

 private:
  void pack(std::span<void* const> inputs, Symbols symbols, const Panels& panels, std::byte* location) const;

  size_t index_;
  bool is_in_epilogue_;
  int threads_;
  int64_t width_;
  Mapper reader_;
  std::shared_ptr<void> memory_;
};

/// The A and B operands of a MatMul or convolution.
struct Factors {
  Staged input;
  Packed weights;

  /// Where they are in one launch.
  class Bound {
   public:
    Bound(const Factors& factors, const Launch& launch, const Panels& panels, int64_t batches,
          BumpAllocator& workspace);

    /// Makes the copies that are needed.
    void fill() const;
    std::byte* input() const { return input_; }
    std::byte* weights() const { return weights_; }

   private:
    const Factors& factors_;
    const Launch& launch_;
    Panels panels_;
    std::byte *input_, *weights_;
  };
};

/// Whether an input can be packed ahead: it is constant, and no symbol changes which elements are read.
bool is_fixed(const Operand& operand);

}  // namespace camshaft::core::cpu
