#pragma once

#include "ir/graph.h"
#include "ops/quantized_matmul.h"

namespace camshaft::core::ops {

/// (packed, scales, zero points?): the weights that `QuantizedMatMul` would read there, as [..., K] of type `to`.
/// The inputs may have any leading axes. Importers write it, and the first pass replaces it.
struct Dequantize {
  CAMSHAFT_OP("dequantize");
  QuantizedMatMul format;
  DType to = DType::f32;

  void fields(FieldVisitor& f) {
    format.fields(f);
    f("to", to);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
  Values decompose(GraphBuilder& b, const Values& in) const { return {format.dequantize(b, in, to)}; }
};

/// NumPy's `matmul` of x [..., K] and the transpose of the packed weights in `parts`. A shorter x is padded with zeros.
Value quantized_matmul(GraphBuilder& b, const QuantizedMatMul& op, Value x, const Values& parts);

struct Gather;
/// Whether a gather's node reads a table in whole rows of its last axis.
bool takes_whole_rows(const Graph& graph, const Node& node);
/// Such a gather, from the packed table in `parts`. Only the rows that it takes are dequantised.
Value gather_packed_rows(GraphBuilder& b, const Gather& gather, const Dequantize& op, const Values& parts,
                         std::span<const Value> indices);

}  // namespace camshaft::core::ops
