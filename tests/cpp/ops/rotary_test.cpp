#include "ops/rotary.h"

#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

class Rotary : public OpTest {
 protected:
  /// Four heads, which are a slice of a wider projection.
  Value rotate(const ops::Rotary& op, DType dtype, const Dim& length, int64_t columns, int64_t table_columns) {
    const Shape table = {1, length, 1, table_columns};
    Values inputs = {ops::slice_axis(b, input(dtype, {2, length, 6, columns}), 2, 1, 4), input(f32, table),
                     input(dtype, table)};
    if (op.normalizes) inputs.push_back(weights(f32, {1, 1, 1, columns}));
    return b.add1(op, inputs);
  }
};

TEST_F(Rotary, HalvesAndNeighbours) {
  const Dim length = b.symbol("length");
  output(rotate({128, false, true, 1e-6}, f16, length, 128, 128));
  output(rotate({64, true, true, 1e-3}, bf16, length, 64, 32));
  output(with_epilogue(rotate({24, true}, f32, length, 24, 24)));
  check({{21}, {1}, {0}}, {{"cuda", "", "rotary"}});
}

TEST_F(Rotary, SomeOfTheColumns) {
  output(rotate({32, false, true, 1e-6}, f16, 9, 80, 16));
  output(rotate({12, true}, f32, 9, 20, 12));
  output(rotate({6, false}, f32, 9, 10, 3));
  check({{}}, {{"cuda", "", "rotary"}});
}

}  // namespace
}  // namespace camshaft::core::test
