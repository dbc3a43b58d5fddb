#include "compiler/tune/tuning_values.h"

#include <algorithm>

#include "compiler/overflow/layer_passage.h"
#include "ops/flex_attention.h"
#include "ops/movement.h"

namespace camshaft::core {
namespace {

/// The integers from `first` on, starting again after each `period`.
struct Cycle {
  int64_t first = 0, period = 1;
};

int64_t usual_length(int64_t capacity, int64_t added) { return std::min(std::max(capacity / 2, added), capacity); }

std::optional<Cycle> cycle_for(const Problem& problem, size_t input, Symbols symbols) {
  // Noise in what says which keys and rows to skip would contradict itself. Zeros skip nothing.
  if (static_cast<int>(input) == problem.padding_input) return Cycle{};
  const auto* flex = problem.op.as<ops::FlexAttention>();
  if (flex != nullptr && input >= 3 && input < flex->inputs().first_operand && input != flex->inputs().lengths)
    return Cycle{};
  if (const ops::Attention* attention = ops::attention_of(problem.op)) {
    const size_t lengths = flex != nullptr ? flex->inputs().lengths : problem.anchor_inputs - 1;
    if (!attention->key_lengths || input != lengths) return std::nullopt;
    return Cycle{usual_length(problem.inputs[1].shape[2].eval(symbols), problem.inputs[0].shape[2].eval(symbols))};
  }
  const auto* scatter = problem.op.as<ops::Scatter>();
  if (scatter == nullptr || !scatter->unique_indices || input < 2) return std::nullopt;
  Ints sizes;  // Of the indexed axes.
  Ints updates = eval(problem.inputs[1].shape, symbols);
  for (size_t axis = 0; axis < scatter->from.size(); ++axis) {
    if (scatter->from[axis] == ops::kIndexed) {
      sizes.push_back(problem.inputs[0].shape[axis].eval(symbols));
    } else {
      updates[scatter->from[axis]] = 1;
    }
  }
  const int64_t size = sizes[input - 2];
  const int64_t added = std::max<int64_t>(std::min(product(updates), size), 1);
  return Cycle{std::max<int64_t>(usual_length(size, added) - added, 0), added};
}

}  // namespace

std::optional<Tensor> tuning_values(const Layer& layer, size_t buffer, const Program& program, Symbols symbols) {
  std::optional<Cycle> cycle;
  for_each_link(layer, [&](const Problem& problem, const auto& source) {
    for (size_t k = 0; k < problem.inputs.size() && !cycle; ++k) {
      if (!source(k).is_link && layer.inputs[source(k).index] == buffer) cycle = cycle_for(problem, k, symbols);
    }
  });
  if (!cycle) return std::nullopt;
  Ints values(program.buffers[buffer].elements.eval(symbols));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = cycle->first + i % cycle->period;
  return tensor_of_ints(program.buffers[buffer].dtype, {std::ssize(values)}, values);
}

bool reads_lengths(const Problem& problem) {
  const ops::Attention* attention = ops::attention_of(problem.op);
  if (attention != nullptr) return attention->key_lengths;
  return std::ranges::any_of(problem.links, reads_lengths, &Link::problem);
}

}  // namespace camshaft::core
