#include <cfloat>

#include "ops/matmul.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class AttentionMasks : public OpTest {
 protected:
  static constexpr int64_t kQueries = 20, kKeys = 70, kDepth = 64;

  /// In the first head, the second of each five keys is `value` throughout.
  Value keys_with(DType dtype, double value) {
    const Value chosen = cycling(boolean, {1, 1, kKeys, 1}, {0, 1, 0, 0, 0});
    const Value first_head = cycling(boolean, {1, 2, 1, 1}, {1, 0});
    const Value both = ops::apply(b, Opcode::bit_and, {chosen, first_head});
    return ops::apply(b, Opcode::select, {both, ops::scalar(b, dtype, value), input(dtype, {1, 2, kKeys, kDepth})});
  }

  void attend(const ops::Attention& op, Value keys, Value bias, double spread = 1) {
    const DType dtype = b.dtype(keys);
    output(op, {input(dtype, {1, 2, kQueries, kDepth}, -spread, spread), keys, input(dtype, b.shape(keys)), bias});
  }
};

TEST_F(AttentionMasks, ReplaceScoresThatAreNotNumbers) {
  for (const DType dtype : {f32, f16}) {
    attend({.scale = 0.125, .mask_level = -kInfinity}, keys_with(dtype, kNaN),
           cycling(f32, {1, 1, 1, kKeys}, {0, -kInfinity, 0.5, 0, -1}));
    attend({.scale = 0.125, .causal = true, .mask_level = -FLT_MAX / 2}, keys_with(dtype, kInfinity),
           cycling(f32, {1, 1, kQueries, kKeys}, {0, -FLT_MAX, 0.5, 0, -FLT_MAX}));
  }
  check();
}

TEST_F(AttentionMasks, KeepTheWeightOfAMildFill) {
  for (const DType dtype : {f32, f16}) {
    attend({.scale = 1.5, .mask_level = -1}, keys_with(dtype, 100), cycling(f32, {1, 1, 1, kKeys}, {0, -2, -2, 0, 0}),
           0.2);
  }
  check();
}

TEST_F(AttentionMasks, ZeroRowsWhoseWeightsAreNotNumbers) {
  for (const DType dtype : {f32, f16}) {
    attend({.scale = 0.125, .zero_masked_rows = true, .zero_nan_rows = true}, keys_with(dtype, kNaN),
           cycling(f32, {1, 1, kQueries, kKeys}, {0, -kInfinity, 1, kInfinity}, kKeys));
  }
  check();
}

}  // namespace
}  // namespace camshaft::core::test
