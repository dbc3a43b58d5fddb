#include "backends/cuda/decode_attention/describe.h"

#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"
#include "ir/expr_edit.h"
#include "ops/movement.h"

namespace camshaft::core::cuda::decode_attention {
namespace {

constexpr int64_t kMostDepth = 256;

bool is_given(const Bound& operand) { return !operand.buffer.is_link(); }

/// Follows the attention's operands back through the chain's other links.
class Tracer {
 public:
  explicit Tracer(const Problem& chain) : chain_(chain) {}

  size_t links_used() const { return used_; }

  std::optional<Heads> heads(const Bound& read) {
    if (is_given(read)) return Heads{read};
    const Link& link = chain_.links[read.buffer.index];
    const auto* rotary = link.problem.op.as<ops::Rotary>();
    if (rotary == nullptr || link.output >= 0 || !loaded_operands(link.problem.epilogue).empty()) return std::nullopt;
    std::vector<Bound> operands = bound_operands(chain_, read.buffer.index);
    if (operands[0].rank() != 4 || !std::all_of(operands.begin(), operands.end() - 1, is_given)) return std::nullopt;
    Ints order = {0, 1, 2, 3};
    while (operands.back().transposed(order) != read.view()) {
      if (!std::next_permutation(order.begin(), order.end() - 1)) return std::nullopt;
    }
    for (Bound& operand : operands) {
      if (!is_common_float(operand.dtype)) return std::nullopt;
      operand.set_view(operand.transposed(order));
    }
    ++used_;
    const Expr epilogue = Epilogue::of(link.problem).expr;
    return Heads{operands[0], {{*rotary, operands[1], operands[2], operands[rotary->normalizes ? 3 : 1], epilogue}}};
  }

  std::optional<Cache> cache(const Bound& read) {
    if (is_given(read)) return Cache{read};
    const Problem& layer = chain_.links[read.buffer.index].problem;
    const auto* scatter = layer.op.as<ops::Scatter>();
    if (scatter == nullptr || !layer.in_place || !scatter->unique_indices ||
        scatter->combine != ops::Scatter::Combine::replace || scatter->from != Ints{0, 1, ops::kIndexed, 3}) {
      return std::nullopt;
    }
    const std::vector<Bound> operands = bound_operands(chain_, read.buffer.index);
    const Bound &updates = operands[1], &position = operands[2], &written = operands.back();
    const Shape one_token = {read.shape[0], read.shape[1], 1, read.shape[3]};
    if (written.view() != read.view() || updates.shape != one_token || !is_given(position) || position.strides[3] != 0)
      return std::nullopt;
    const std::optional<Heads> token = heads(updates);
    if (!token) return std::nullopt;
    ++used_;
    return Cache{written, {{*token, position}}};
  }

 private:
  const Problem& chain_;
  size_t used_ = 1;
};

bool can_stream(const Bound& cache) {
  const Dim &groups = cache.shape[1], &depth = cache.shape[3];
  return is_common_float(cache.dtype) && groups.is_static() && groups.value() > 0 && depth.is_static() &&
         depth.value() > 0 && depth.value() <= kMostDepth && depth.divisible_by(8) &&
         vector_width(cache) * size_of(cache.dtype) == 16;
}

}  // namespace

std::optional<Step> Step::of(const Problem& problem) {
  const bool is_chain = !problem.links.empty();
  const Problem& layer = is_chain ? problem.links.back().problem : problem;
  const auto* op = layer.op.as<ops::Attention>();
  if (op == nullptr || !layer.epilogue.empty()) return std::nullopt;
  const std::vector<Bound> operands =
      is_chain ? bound_operands(problem, problem.links.size() - 1) : bound_operands(problem);
  const Bound& output = operands.back();
  if (!can_stream(operands[1]) || !can_stream(operands[2]) || !output.shape[1].is_static() || output.shape[1] == 0 ||
      !std::all_of(operands.begin() + 3, operands.end(), is_given)) {
    return std::nullopt;
  }
  Tracer tracer(problem);
  const std::optional<Heads> queries = tracer.heads(operands[0]);
  const std::optional<Cache> keys = tracer.cache(operands[1]), values = tracer.cache(operands[2]);
  if (!queries || !keys || !values) return std::nullopt;
  // A link that served twice, or not at all, would spoil the count.
  const bool shares_link = operands[1].buffer.is_link() && operands[1].buffer == operands[2].buffer;
  if (is_chain && (shares_link || tracer.links_used() != problem.links.size() || output.shape[2] != 1))
    return std::nullopt;
  Step step{*op, *queries, *keys, *values, {}, {}, output};
  if (op->has_bias(layer.anchor_inputs)) step.bias = operands[3];
  if (op->key_lengths) step.lengths = operands[layer.anchor_inputs - 1];
  if (step.bias && !is_common_float(step.bias->dtype)) return std::nullopt;
  return step;
}

}  // namespace camshaft::core::cuda::decode_attention
