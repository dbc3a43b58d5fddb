#include "ops/registry.h"

#include "ops/conv.h"
#include "ops/dequantize.h"
#include "ops/dynamic.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/plugin.h"
#include "ops/pointwise.h"
#include "ops/quantize_rows.h"
#include "ops/quantized_matmul.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/sample.h"
#include "ops/special.h"
#include "ops/views.h"
#include "ops/wide_matmul.h"

namespace camshaft::core::ops {

std::span<const OpDef* const> all_ops() {
  // clang-format off
  static constexpr const OpDef* kOps[] = {
      &Constant::def, &FromDims::def,
      &Map::def, &Fused::def, &Iota::def,
      &Reshape::def, &Transpose::def, &Broadcast::def, &Slice::def,
      &Concat::def, &Assign::def, &Pad::def, &Gather::def, &Scatter::def,
      &Reduce::def, &ArgReduce::def, &Cumulative::def, &TopK::def, &Softmax::def, &Norm::def, &Sample::def,
      &MatMul::def, &QuantizedMatMul::def, &Dequantize::def, &QuantizeRows::def, &Attention::def, &Rotary::def,
      &Conv::def, &ConvTranspose::def, &Pool::def, &Recurrent::def,
      &ReadDim::def, &NonZero::def, &If::def, &Loop::def, &Plugin::def,
      &BitCast::def, &NonMaxSuppression::def, &Unique::def, &Determinant::def, &RandomSeed::def,
      &WideMatMul::def,
  };
  // clang-format on
  return kOps;
}

const OpDef* find_op(std::string_view name) {
  for (const OpDef* def : all_ops()) {
    if (def->name == name) return def;
  }
  return nullptr;
}

}  // namespace camshaft::core::ops
