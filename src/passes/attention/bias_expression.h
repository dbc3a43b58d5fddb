#pragma once

#include "ir/builder.h"

namespace camshaft::core::passes {

/// An attention's bias as FP32 maths over smaller tensors, as `ops::FlexAttention` takes it.
struct BiasExpression {
  /// Traces `bias` back through the views and the elementwise maths that are not worth storing. It adds views to `b`.
  static BiasExpression of(GraphBuilder& b, Value bias);

  Expr whole;
  /// The part that may hide keys. Where it is zero, the bias is `shown`. Either may be empty, for zero.
  Expr mask = {}, shown = {};
  Values operands = {};
  int64_t key_columns = 0;
};

}  // namespace camshaft::core::passes
