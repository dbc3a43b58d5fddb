#include "runtime/padded_rows.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/pack_tokens.h"

namespace camshaft::core {
namespace {

/// Whether its result has the model's own shape again, or is a packed copy with every row written.
bool writes_all_rows(const Problem& problem) {
  const auto* attention = problem.op.as<ops::FlexAttention>();
  return problem.op.is<ops::Gather>() || (attention != nullptr && !attention->packs_queries) ||
         std::ranges::any_of(problem.links, writes_all_rows, &Link::problem);
}

}  // namespace

PaddedRows::PaddedRows(const Program& program) {
  const std::vector<Layer>& layers = program.blocks[0].layers;
  const auto packing =
      std::ranges::find_if(layers, [](const Layer& layer) { return layer.problem.op.is<ops::PackTokens>(); });
  if (packing == layers.end()) return;
  count_ = packing->outputs[ops::PackTokens::kPadding];
  tokens_ = packing->problem.outputs[ops::PackTokens::kSources].shape[0];
  rows_.resize(program.buffers.size());
  std::vector<bool> is_padded(program.buffers.size());
  is_padded[*count_] = is_padded[packing->outputs[ops::PackTokens::kSegments]] = true;
  for (auto layer = packing + 1; layer != layers.end(); ++layer) {
    if (writes_all_rows(layer->problem) ||
        std::ranges::none_of(layer->inputs, [&](size_t id) { return is_padded[id]; }))
      continue;
    for (size_t k = 0; k < layer->outputs.size(); ++k) {
      const size_t id = layer->outputs[k];
      const Operand& written = layer->problem.outputs[k];
      is_padded[id] = true;
      for (size_t axis = 0; axis < written.rank(); ++axis) {
        if (written.shape[axis] == tokens_ && tokens_ * written.strides[axis] == program.buffers[id].elements)
          rows_[id] = written.strides[axis];
      }
    }
  }
}

Operand PaddedRows::without_padding(Operand operand, size_t buffer, int64_t padding, Symbols symbols) const {
  const int64_t row = row_elements(buffer, symbols);
  if (row == 0) return operand;
  const Ints strides = eval(operand.strides, symbols);
  const auto outermost = std::ranges::max_element(strides);
  if (outermost == strides.end() || *outermost <= 0) return operand;
  Dim& size = operand.shape[outermost - strides.begin()];
  size = std::min(size.eval(symbols), ceil_div((tokens_.eval(symbols) - padding) * row, *outermost));
  return operand;
}

}  // namespace camshaft::core
