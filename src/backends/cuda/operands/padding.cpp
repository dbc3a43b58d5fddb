#include "backends/cuda/operands/padding.h"

#include <algorithm>

namespace camshaft::core::cuda {

std::optional<Bound> padding_of(const Problem& layer, const std::vector<Bound>& operands) {
  return layer.padding_input >= 0 ? std::optional(operands[layer.padding_input]) : std::nullopt;
}

std::optional<Bound> padding_of(const Problem& problem) {
  if (problem.links.empty()) return padding_of(problem, bound_operands(problem));
  const auto has_padding = [](const Link& link) { return link.problem.padding_input >= 0; };
  if (!std::ranges::all_of(problem.links, has_padding)) return std::nullopt;
  return padding_of(problem.links[0].problem, bound_operands(problem, 0));
}

Record padding_record(const std::optional<Bound>& padding, const Dim& rows, const Dim& tokens) {
  Record record;
  record.constant("kExists", padding.has_value());
  if (!padding) {
    record.declare("static constexpr DEVICE int skipped() { return 0; }\n");
    return record;
  }
  record.data(*padding);
  record.integer("rows_each", floor_div(rows, tokens));
  record.declare("DEVICE i64 skipped() const { return *data * rows_each; }\n");
  return record;
}

Dim tokens_of(const View& output) {
  const auto first = std::ranges::find_if(output.shape, [](const Dim& size) { return size != 1; });
  return first != output.shape.end() ? *first : 1;
}

}  // namespace camshaft::core::cuda
