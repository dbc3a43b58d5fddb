// The layers that the kernel for few rows takes, as matrices.
#pragma once

#include "backends/cuda/quantized/scale_table.h"

namespace camshaft::core::cuda::few_rows {

/// What makes the rows that are multiplied: a bare load, elementwise maths, or a norm.
struct Rows {
  struct Norm {
    bool center;
    double epsilon;
    Expr epilogue;
  };

  Expr maths;
  /// Indexed by the operand numbers in the expressions' loads.
  std::vector<Bound> operands;
  std::optional<Norm> norm = {};
  /// Where they are stored too, for later layers.
  std::optional<Bound> output = {};

  /// The tensor that they are, if there is no maths.
  const Bound* plain() const;
};

/// One matrix of weights, and the maths after its sums.
struct Projection {
  /// [column, K], or [column, byte] with a table.
  Bound weights;
  std::optional<ScaleTable> table;
  /// It takes as many columns as the epilogue has, from this one on.
  int64_t first_column;
  Epilogue epilogue;
};

struct Product {
  /// Takes a product, or a chain: any norm or elementwise layer, then a product, and then perhaps its gate. That is a
  /// second product of the same rows that reads the first, or maths on the two halves of the first.
  static std::optional<Product> of(const Problem& problem);

  const Epilogue& epilogue() const { return projections.back().epilogue; }
  const std::optional<ScaleTable>& table() const { return projections[0].table; }
  const Dim& row_count() const { return epilogue().output.shape[0]; }
  int64_t columns() const { return epilogue().columns().value(); }
  /// The bytes of one column's weights.
  int64_t depth_bytes() const;

  DType element;
  int64_t depth;
  Rows rows;
  /// With two, the second's epilogue has the first's result as an operand, and only the second's is stored.
  std::vector<Projection> projections;
};

}  // namespace camshaft::core::cuda::few_rows
