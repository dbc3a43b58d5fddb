// QuantizedMatMul, on the weights as they are stored. What its two ways of running share.
#pragma once

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/simd/streaming/streaming.h"

namespace camshaft::core::cpu {

/// Whether the back end has a kernel for the op.
bool takes_packed_matmul(const Op& op);

struct PackedMatMul {
  PackedMatMul(const Machine& on, const KernelRequest& request);

  bool has_zero_points() const { return factors.size() > 3; }
  bool has_vnni() const { return machine.simd.dots.vnni.unsigned_a != nullptr; }

  /// Where the operands are in one launch.
  class Bound {
   public:
    Bound(const PackedMatMul& setup, const Launch& launch, BumpAllocator& workspace);

    /// Makes the copies that are needed.
    void fill() const;
    const float* x(int64_t row) const { return reinterpret_cast<const float*>(data_[0]) + row * x_pitch_; }
    const uint8_t* weights(int64_t column) const {
      return reinterpret_cast<const uint8_t*>(data_[1]) + column * setup_.packing.row_bytes();
    }
    /// The scales (factor 2) or zero points (factor 3) of some columns, as FP32.
    void widen(size_t factor, int64_t column, int64_t columns, float* target) const;

   private:
    const PackedMatMul& setup_;
    const Launch& launch_;
    std::array<std::byte*, 4> data_ = {};
    int64_t x_pitch_;
  };

  Machine machine;
  Packing packing;
  /// Whether activations may be rounded to 16 bits.
  bool may_round;
  Dim rows, x_pitch;
  int64_t columns;
  std::vector<Staged> factors;
  Epilogue epilogue;
  /// As in `PackedRows`.
  std::vector<int32_t> first_groups, lane_groups;
};

/// One launch.
struct PackedRun {
  const PackedMatMul& setup;
  const Launch& launch;
  bool rounds;
  /// If not, it only takes its room from the workspace.
  bool runs;
};

/// They give false, and write nothing, if they are to round activations that are not all finite.
bool multiply_few_rows(const PackedRun& run, BumpAllocator& workspace);
bool multiply_many_rows(const PackedRun& run, BumpAllocator& workspace);

}  // namespace camshaft::core::cpu
