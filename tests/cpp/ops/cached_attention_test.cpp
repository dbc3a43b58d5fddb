#include "ops/matmul.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class CachedAttention : public OpTest {
 protected:
  static constexpr int64_t kCapacity = 300;

  /// Three batches, with six heads in two groups. What lies past a batch's length is NaN.
  void attend(ops::Attention op, DType dtype, const Dim& queries, int64_t depth, const std::vector<double>& lengths,
              Value bias = {}) {
    op.key_lengths = true;
    const Value held = cycling(i32, {3, 1, 1, 1}, lengths);
    const Value positions = ops::cast(b, ops::reshape(b, ops::iota(b, kCapacity), {kCapacity, 1}), i32);
    const Value is_held = ops::apply(b, Opcode::less, {positions, held});
    const auto cache = [&] {
      return ops::apply(b, Opcode::select,
                        {is_held, input(dtype, {3, 2, kCapacity, depth}), ops::scalar(b, dtype, kNaN)});
    };
    Values inputs = {input(dtype, {3, 6, queries, depth}), cache(), cache(), held};
    if (bias) inputs.insert(inputs.end() - 1, bias);
    output(op, inputs);
  }
};

TEST_F(CachedAttention, StepsAndPrompts) {
  const Dim queries = b.symbol("queries", 1, 32);
  attend({.scale = 0.25, .causal = true}, f32, queries, 16, {300, 129, 21});
  attend({.scale = 0.25, .causal = true, .window = 140, .softcap = 2}, f16, queries, 24, {290, 30, 256});
  check({{1}, {3}, {20}});
}

TEST_F(CachedAttention, BiasesAndEmptyRows) {
  const Dim queries = b.symbol("queries", 1, 32);
  attend({.scale = 1.5, .causal = true, .zero_masked_rows = true}, bf16, queries, 16, {0, 1, 400},
         cycling(f32, {3, 1, 1, kCapacity}, {-kInfinity, 0.5, 0}, 130));
  attend({.scale = 0.5, .window = 9}, f32, queries, 5, {300, 295, 0});
  check({{2}, {7}});
}

}  // namespace
}  // namespace camshaft::core::test
