#include "runtime/preprocessing.h"

#include <algorithm>

#include "base/float_types.h"
#include "ops/conv.h"

namespace camshaft::core {
namespace {

constexpr int64_t kMostChannels = 4;

bool is_per_channel(const Operand& operand) {
  return operand.constant && is_common_float(operand.dtype) && operand.offset.is_static() &&
         operand.strides[3].is_static() && std::count(operand.strides.begin(), operand.strides.end() - 1, 0) == 3;
}

bool feeds_convolution(const Problem& chain) {
  const Link &first = chain.links[0], &second = chain.links[1];
  const auto* conv = second.problem.op.as<ops::Conv>();
  if (first.output >= 0 || conv == nullptr || conv->groups != 1 || second.problem.epilogue.loads(0)) return false;
  size_t reads = 0;
  for (const Link& link : chain.links) {
    reads += std::count_if(link.sources.begin(), link.sources.end(), [](auto s) { return s.is_link && s.index == 0; });
  }
  const Operand &written = first.problem.outputs[0], &read = second.problem.inputs[0];
  return reads == 1 && second.sources[0].is_link && static_cast<const View&>(written) == read && read.rank() == 4 &&
         is_common_float(read.dtype) && read.shape[3].is_static() && read.shape[3].value() > 0 &&
         read.shape[3].value() <= kMostChannels;
}

}  // namespace

std::optional<Preprocessing> find_preprocessing(const Problem& chain) {
  if (chain.links.size() < 2 || !chain.links[0].problem.is_pointwise() || !feeds_convolution(chain)) return {};
  const Problem& maths = chain.links[0].problem;
  std::optional<Preprocessing> found;
  for (Reg reg = 0; reg <= maths.epilogue.result(); ++reg) {
    const auto input = static_cast<size_t>(maths.epilogue[reg].integer);
    if (maths.epilogue[reg].opcode != Opcode::load || is_per_channel(maths.inputs[input])) continue;
    if (found) return {};
    found = {input, reg};
  }
  if (!found) return {};
  const DType given = maths.inputs[found->image].dtype;
  return given == DType::u8 || (is_common_float(given) && maths.kind() != "reformat") ? found : std::nullopt;
}

}  // namespace camshaft::core
