#include "backends/cuda/few_rows/describe.h"

#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"
#include "ir/expr_edit.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda::few_rows {
namespace {

/// Merges all axes but the last. False if some operand's strides forbid that.
bool flatten(const std::vector<Bound*>& operands) {
  const Shape shape = operands[0]->shape;
  if (shape.empty()) return false;
  const AxisGroup groups[] = {{axis_range(0, shape.size() - 1), 1}, {{std::ssize(shape) - 1}, 1}};
  return regroup(operands, shape, groups);
}

bool flatten(Epilogue& epilogue) {
  std::vector<Bound*> operands;
  epilogue.change_views([&](Bound& operand) { operands.push_back(&operand); });
  return flatten(operands);
}

/// Those of the expression's operands that are links' results.
Ints linked_operands(const Epilogue& epilogue) {
  Ints linked = loaded_operands(epilogue.expr);
  std::erase_if(linked, [&](int64_t i) { return !epilogue.operands[i].buffer.is_link(); });
  return linked;
}

/// A layer with constant weights, and its input.
std::optional<std::pair<Projection, Bound>> projection_of(const Problem& layer, const std::vector<Bound>& operands) {
  const std::optional<ScaleTable> table = ScaleTable::of(layer, operands);
  if (!table && !layer.op.is<ops::MatMul>()) return std::nullopt;
  Bound x = operands[0], weights = operands[1];
  if (!table) {
    const size_t last = weights.rank() - 1;
    const auto is_batched = [](const Dim& stride) { return stride != 0; };
    if (x.dtype != weights.dtype || std::any_of(weights.strides.begin(), weights.strides.end() - 2, is_batched))
      return std::nullopt;
    weights.set_view({{weights.shape[last], weights.shape[last - 1]},
                      {weights.strides[last], weights.strides[last - 1]},
                      weights.offset});
  }
  Epilogue epilogue = Epilogue::of(layer, operands);
  if (!is_common_float(x.dtype) || !is_packable(weights) || !x.shape.back().is_static() ||
      !epilogue.columns().is_static() || !flatten({&x}) || !flatten(epilogue)) {
    return std::nullopt;
  }
  return std::pair(Projection{weights, table, 0, std::move(epilogue)}, x);
}

/// The chain's first link, if it is a norm or elementwise maths that writes `x`.
std::optional<Rows> rows_of(const Problem& chain, const Bound& x) {
  const Problem& layer = chain.links[0].problem;
  Rows rows{layer.epilogue, bound_operands(chain, 0)};
  if (const auto* norm = layer.op.as<ops::Norm>()) {
    if (norm->axes != Ints{std::ssize(layer.inputs[0].shape) - 1}) return std::nullopt;
    rows.maths = layer.prologue.empty() ? bare_load(0, layer.inputs[0].dtype) : layer.prologue;
    rows.norm = {norm->center, norm->epsilon, layer.epilogue};
    if (!is_common_float(rows.maths.type())) return std::nullopt;
  }
  std::vector<Bound*> used = {&rows.operands.back()};
  for (int64_t i = 0; i < std::ssize(layer.inputs); ++i) {
    if (rows.maths.loads(i) || layer.epilogue.loads(i)) used.push_back(&rows.operands[i]);
  }
  if (!flatten(used) || !x.buffer.is_link() || rows.operands.back().view() != x.view()) return std::nullopt;
  if (chain.links[0].output >= 0) rows.output = rows.operands.back();
  return rows;
}

/// Appends a second product, whose epilogue reads the first one's result.
bool add_gated(Product& product, const Bound& x, const Problem& chain) {
  const size_t last = chain.links.size() - 1;
  const auto second = projection_of(chain.links[last].problem, bound_operands(chain, last));
  if (!second || !x.buffer.is_link()) return false;
  const auto& [gated, its_x] = *second;
  const Projection& first = product.projections[0];
  if (its_x.buffer != x.buffer || its_x.view() != x.view() || gated.weights.shape != first.weights.shape ||
      gated.weights.strides != first.weights.strides || gated.table.has_value() != first.table.has_value() ||
      (gated.table && !gated.table->has_format_of(*first.table))) {
    return false;
  }
  for (const int64_t i : linked_operands(gated.epilogue)) {
    const Bound& operand = gated.epilogue.operands[i];
    if (operand.buffer != first.epilogue.output.buffer || operand.view() != first.epilogue.output.view()) return false;
  }
  product.projections.push_back(gated);
  return true;
}

/// Splits the product in two, if the chain's last link is maths on the left and right halves of its result.
bool add_halves(Product& product, const Problem& chain) {
  const size_t last = chain.links.size() - 1;
  const Projection whole = product.projections[0];
  const int64_t columns = product.columns() / 2;
  if (product.columns() % (2 * kChunkColumns) != 0) return false;
  Projection halves[2] = {whole, whole};
  for (const int half : {0, 1}) {
    halves[half].first_column = half * columns;
    halves[half].epilogue.change_views([&](Bound& operand) {
      operand.set_view(operand.sliced({0, half * columns}, {1, 1}, {operand.shape[0], columns}));
    });
  }
  Epilogue maths = Epilogue::of(chain.links[last].problem, bound_operands(chain, last));
  if (!flatten(maths)) return false;
  const auto is_half = [&](int64_t i, int half) {
    const Bound& written = halves[half].epilogue.output;
    return maths.operands[i].buffer == written.buffer && maths.operands[i].view() == written.view();
  };
  if (!std::ranges::all_of(linked_operands(maths), [&](int64_t i) { return is_half(i, 0) || is_half(i, 1); }))
    return false;

  // The right half's own epilogue takes the place of its loads, with its operands after the others.
  Epilogue& right = halves[1].epilogue;
  const int64_t shift = std::ssize(maths.operands);
  maths.expr = transformed(maths.expr, [&](Expr& copy, const Instruction& step, Reg) -> std::optional<Reg> {
    if (step.opcode != Opcode::load || !is_half(step.integer, 1)) return std::nullopt;
    return copy.splice(right.expr, [&](const Instruction& leaf) {
      return leaf.opcode == Opcode::acc ? copy.acc(leaf.type) : copy.load(leaf.integer + shift, leaf.type);
    });
  });
  maths.operands.insert(maths.operands.end(), right.operands.begin(), right.operands.end());
  right = maths;
  product.projections = {halves[0], halves[1]};
  return true;
}

std::optional<Product> chain_of(const Problem& chain) {
  const Problem& head = chain.links[0].problem;
  const size_t first = head.is_pointwise() || head.op.is<ops::Norm>() ? 1 : 0;
  if (chain.links.size() > first + 2) return std::nullopt;
  const auto found = projection_of(chain.links[first].problem, bound_operands(chain, first));
  if (!found || !linked_operands(found->first.epilogue).empty()) return std::nullopt;
  const auto& [projection, x] = *found;
  const std::optional<Rows> rows = first == 1 ? rows_of(chain, x) : Rows{bare_load(0, x.dtype), {x}};
  if (!rows) return std::nullopt;
  Product product{x.dtype, x.shape[1].value(), *rows, {projection}};
  if (chain.links.size() == first + 1) return product;
  if (projection.epilogue.is_stored()) return std::nullopt;
  const bool is_gated =
      chain.links.back().problem.is_pointwise() ? add_halves(product, chain) : add_gated(product, x, chain);
  return is_gated ? std::optional(product) : std::nullopt;
}

}  // namespace

const Bound* Rows::plain() const {
  const bool is_bare = !norm && !output && maths.code().size() == 1 && maths[0].opcode == Opcode::load;
  return is_bare ? &operands[maths[0].integer] : nullptr;
}

std::optional<Product> Product::of(const Problem& problem) {
  if (!problem.links.empty()) return chain_of(problem);
  if (!problem.op.is<ops::MatMul>() && !problem.op.is<ops::QuantizedMatMul>()) return std::nullopt;
  const auto found = projection_of(problem, bound_operands(problem));
  if (!found) return std::nullopt;
  const auto& [projection, x] = *found;
  return Product{x.dtype, x.shape[1].value(), {bare_load(0, x.dtype), {x}}, {projection}};
}

int64_t Product::depth_bytes() const {
  const Bound& weights = projections[0].weights;
  return weights.shape[1].value() * static_cast<int64_t>(size_of(weights.dtype));
}

}  // namespace camshaft::core::cuda::few_rows
