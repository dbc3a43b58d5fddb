#include "runtime/row_quantization.h"

#include "ir/expr_edit.h"
#include "ops/reduce.h"

namespace camshaft::core {
namespace {

std::optional<Problem> as_head(Problem layer) {
  if (layer.inputs.empty() || layer.padding_input == 0 || layer.outputs[0].rank() == 0) return std::nullopt;
  if (layer.is_pointwise()) {
    layer.prologue = layer.epilogue;
    layer.epilogue = bare_acc(layer.prologue.type());
    return layer;
  }
  const auto* norm = layer.op.as<ops::Norm>();
  if (norm == nullptr || norm->axes != Ints{std::ssize(layer.outputs[0].shape) - 1}) return std::nullopt;
  if (layer.prologue.empty()) layer.prologue = bare_load(0, layer.inputs[0].dtype);
  return widened(layer.prologue.type()) == DType::f32 ? std::optional(layer) : std::nullopt;
}

/// Gives a matrix the axes of `shape`, and repeats it along the rows or columns that it lacks.
Operand with_axes(Operand matrix, const Shape& shape) {
  const View rows = View::dense(Shape(shape.begin(), shape.end() - 1));
  const Dim row_stride = matrix.strides[0];
  const Dim column_stride = matrix.strides[1];
  matrix.shape = shape;
  matrix.strides.clear();
  for (const Dim& stride : rows.strides) matrix.strides.push_back(stride * row_stride);
  matrix.strides.push_back(column_stride);
  return matrix;
}

}  // namespace

std::optional<RowQuantization> RowQuantization::of(const Problem& problem) {
  if (!problem.links.empty() && problem.links.size() != 2) return std::nullopt;
  const Problem& last = problem.links.empty() ? problem : problem.links[1].problem;
  const auto* op = last.op.as<ops::QuantizeRows>();
  if (op == nullptr) return std::nullopt;
  const Operand& rows = last.inputs[0];
  const bool has_factors = last.anchor_inputs > 1;
  Problem first{.inputs = {rows}, .outputs = {rows}, .epilogue = bare_load(0, rows.dtype)};
  if (!problem.links.empty()) {
    first = problem.links[0].problem;
    const Operand& written = first.outputs[0];
    const bool reads_as_written = written.is_dense() && rows.is_dense() && written.offset == rows.offset &&
                                  element_count(written.shape) == element_count(rows.shape);
    if (!reads_as_written || written.rank() == 0 || written.shape.back() != rows.shape[1]) return std::nullopt;
    if (!problem.links[1].reads(0, 0) || (has_factors && problem.links[1].reads(1, 0))) return std::nullopt;
  }
  const std::optional<Problem> head = as_head(first);
  if (!head) return std::nullopt;
  const Shape& shape = head->outputs[0].shape;
  return RowQuantization{*op,
                         *head,
                         problem.outputs.size() == 3,
                         has_factors ? std::optional(with_axes(last.inputs[1], shape)) : std::nullopt,
                         with_axes(last.outputs[0], shape),
                         with_axes(last.outputs[1], shape),
                         has_factors && !problem.links.empty() ? problem.links[1].sources[1].index : 1};
}

}  // namespace camshaft::core
