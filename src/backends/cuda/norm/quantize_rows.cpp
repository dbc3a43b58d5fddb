// Quantises rows, each with its own scale, together with the norm or maths that makes them (norm/quantize_rows.cuh).
#include <algorithm>
#include <numeric>

#include "backends/cuda/norm/rows.h"
#include "runtime/row_quantization.h"

namespace camshaft::core::cuda {
namespace {

/// The layer's operands over four axes.
struct QuantizedRows {
  RowQuantization layer;
  Reduction rows;
  Bound scales, steps;
  std::optional<Bound> factors;

  int width() const { return static_cast<int>(std::gcd(rows.shape[3].value(), 8)); }
};

std::optional<QuantizedRows> describe(const Problem& problem) {
  const std::optional<RowQuantization> layer = RowQuantization::of(problem);
  if (!layer) return std::nullopt;
  const Problem& head = layer->head;
  const size_t outputs = problem.outputs.size();
  QuantizedRows all{*layer,
                    {head.prologue, head.epilogue, bound_operands(head)},
                    {layer->scales, {BufferRef::Kind::output, outputs - 2}},
                    {layer->steps, {BufferRef::Kind::output, outputs - 1}}};
  std::vector<Bound*> used = {&all.scales, &all.steps};
  if (layer->factors)
    used.push_back(&all.factors.emplace(Bound{*layer->factors, {BufferRef::Kind::input, layer->factors_input}}));
  for (int64_t i = 0; i < std::ssize(head.inputs); ++i) {
    if (head.prologue.loads(i) || head.epilogue.loads(i)) used.push_back(&all.rows.operands[i]);
  }
  used.push_back(&all.rows.operands.back());
  const Shape& shape = head.outputs[0].shape;
  Ints row_axes(shape.size() - 1);
  std::iota(row_axes.begin(), row_axes.end(), 0);
  const AxisGroup groups[] = {{row_axes, 3}, {{std::ssize(row_axes)}, 1}};
  if (!regroup(used, shape, groups)) return std::nullopt;
  all.rows.shape = all.steps.shape;
  return all;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<QuantizedRows> all = describe(problem);
  if (!all) return {};
  const auto block = static_cast<int>(all->layer.op.block);
  const RowWork work{all->width(), std::max(block / all->width(), 1), all->layer.head.op ? 17. : 8.};
  std::vector<Tactic> found = row_tactics(problem, all->rows, work, symbols, target);
  found.front().trusted = problem.links.empty();
  return found;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const QuantizedRows all = describe(problem).value();
  const RowQuantization& layer = all.layer;
  KernelSpec spec = row_spec("quantize_rows", problem, layer.head, all.rows, all.width(), tactic);
  spec.define("kNormalises", static_cast<bool>(layer.head.op));
  spec.define("kBlock", layer.op.block);
  spec.define_type("Step", layer.op.to);
  spec.define_real("kMostSteps", largest(layer.op.to));
  spec.define_real("kLeastMagnitude", ops::QuantizeRows::kLeastMagnitude);
  spec.size("stores_head", layer.stores_head ? 1 : 0);
  spec.size("has_factors", all.factors ? 1 : 0);
  if (layer.stores_head) spec.add("out", tensor(all.rows.operands.back()));
  if (all.factors) spec.add("factors", tensor(*all.factors));
  spec.add("scales", tensor(all.scales));
  spec.add("steps", tensor(all.steps));
  return {spec};
}

}  // namespace

extern const Family quantize_rows_family = {"quantize_rows", tactics, specs, 2};

}  // namespace camshaft::core::cuda
