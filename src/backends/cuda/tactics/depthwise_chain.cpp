#include "backends/cuda/tactics/depthwise_chain.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int64_t kMaxTaps = 49;

/// If `reg` is `opcode` of something and a finite constant, moves `reg` to the former and gives the latter.
std::optional<double> peel_bound(const Expr& expr, Reg& reg, Opcode opcode) {
  const Instruction& instruction = expr[reg];
  if (instruction.opcode == Opcode::relu && opcode == Opcode::max) {
    reg = instruction.args[0];
    return 0.;
  }
  for (int side = 0; side < 2 && instruction.opcode == opcode; ++side) {
    const Instruction& bound = expr[instruction.args[side]];
    if (bound.opcode != Opcode::constant || !std::isfinite(bound.real)) continue;
    reg = instruction.args[1 - side];
    return bound.real;
  }
  return std::nullopt;
}

/// The instruction that adds a load to `acc`, if nothing else reads `acc`. Otherwise -1.
Reg find_bias_add(const Expr& expr) {
  Reg found = -1;
  for (Reg reg = 0; reg <= expr.result(); ++reg) {
    const auto reads = [&](Opcode opcode) {
      return std::any_of(expr[reg].args.begin(), expr[reg].args.end(),
                         [&](Reg arg) { return arg >= 0 && expr[arg].opcode == opcode; });
    };
    if (!reads(Opcode::acc)) continue;
    if (found >= 0 || expr[reg].opcode != Opcode::add || !reads(Opcode::load)) return -1;
    found = reg;
  }
  return found;
}

/// `expr` with `acc` in the place of instruction `replaced`.
Expr with_acc_at(const Expr& expr, Reg replaced) {
  Expr result;
  std::vector<Reg> regs;
  for (Instruction instruction : expr.code()) {
    for (Reg& arg : instruction.args) arg = arg >= 0 ? regs[arg] : arg;
    regs.push_back(std::ssize(regs) == replaced ? result.acc(instruction.type) : result.add(instruction));
  }
  result.finish(regs.back());
  return result;
}

bool is_pointwise(const Planar& layer) {
  const auto plain = [](const Planar::Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  };
  return layer.groups == 1 && plain(layer.rows) && plain(layer.columns);
}

/// Link `index` over the chain's buffers, if it reads the link before it just as that was written, and no other.
std::optional<Planar> layer_of(const Problem& chain, size_t index) {
  const Link& link = chain.links[index];
  std::optional<Planar> layer = Planar::of(link.problem);
  if (!layer || layer->groups == 0 || (link.output >= 0) != (index + 1 == chain.links.size())) return std::nullopt;
  for (size_t i = 0; i < link.sources.size(); ++i) {
    if (link.sources[i].is_link != (i == 0 && index > 0)) return std::nullopt;
    layer->operands[i].buffer = link.sources[i].index;
  }
  if (index > 0) {
    const View& written = chain.links[index - 1].problem.outputs[0];
    if (link.sources[0].index != index - 1 || written != static_cast<const View&>(link.problem.inputs[0]) ||
        link.problem.epilogue.loads(0)) {
      return std::nullopt;
    }
  }
  layer->operands.back().buffer = std::max(link.output, 0);
  return layer;
}

/// Writes the right operands of 16x16 tiles as [depth tile][column tile][lane], in the order of the lanes' registers.
template <class Weight>
void pack_fragments(uint16_t* to, int depth, int columns, Weight weight) {
  for (int d = 0; d < depth; d += 16) {
    for (int c = 0; c < columns; c += 16) {
      for (int i = 0; i < 256; ++i) {
        const int lane = i / 8, word = i / 2 % 4;
        *to++ = weight(d + word % 2 * 8 + lane % 4 * 2 + i % 2, c + word / 2 * 8 + lane / 4);
      }
    }
  }
}

/// The rows of an epilogue's constants over all channels.
std::vector<std::vector<double>> constant_rows(const ChannelEpilogue& epilogue, int channels,
                                               std::span<const Tensor* const> constants) {
  const auto row = [&](Bound operand) {
    operand.shape = {1, 1, 1, channels};
    return to_doubles(gather_constant(operand, constants, {0, 1, 2, 3}));
  };
  std::vector<std::vector<double>> rows = {epilogue.bias ? row(*epilogue.bias) : std::vector<double>(channels)};
  for (const Bound& operand : epilogue.loads) rows.push_back(row(operand));
  return rows;
}

int tap_words(const Planar& filter) { return static_cast<int>(ceil_div(filter.taps(), 4) | 1) * 4; }

}  // namespace

std::optional<ChannelEpilogue> ChannelEpilogue::of(const Expr& epilogue, std::span<const Bound> operands) {
  for (const int64_t i : loaded_operands(epilogue)) {
    const Bound& operand = operands[i];
    if (!is_per_channel_constant(operand) || !is_common_float(operand.dtype) || !operand.offset.is_static() ||
        !operand.strides.back().is_static()) {
      return std::nullopt;
    }
  }
  ChannelEpilogue split;
  Reg reg = epilogue.result();
  split.high = peel_bound(epilogue, reg, Opcode::min);
  split.low = peel_bound(epilogue, reg, Opcode::max);
  split.maths = epilogue;
  split.maths.finish(reg);
  if (const Reg add = find_bias_add(split.maths); add >= 0) {
    const auto& args = split.maths[add].args;
    split.bias = operands[split.maths[args[split.maths[args[0]].opcode == Opcode::load ? 0 : 1]].integer];
    split.maths = with_acc_at(split.maths, add);
  }
  for (const int64_t i : loaded_operands(split.maths)) split.loads.push_back(operands[i]);
  return split;
}

std::string ChannelEpilogue::declaration(std::string_view name) const {
  return fmt::format(
      "struct {} {{\n{}static constexpr bool kHasLow = {}, kHasHigh = {};\n"
      "static constexpr f32 kLow = {:a}f, kHigh = {:a}f;\n}};\n",
      name, print_expr("Maths", maths, Maths::fast), low.has_value(), high.has_value(),
      static_cast<float>(low.value_or(0)), static_cast<float>(high.value_or(0)));
}

std::optional<DepthwiseChain> DepthwiseChain::of(const Problem& problem) {
  if (problem.links.size() < 2 || problem.links.size() > 3) return std::nullopt;
  std::vector<Planar> layers;
  for (size_t i = 0; i < problem.links.size(); ++i) {
    std::optional<Planar> layer = layer_of(problem, i);
    if (!layer || !is_16_bit_float(layer->x().dtype) || layer->x().dtype != problem.links[0].problem.inputs[0].dtype) {
      return std::nullopt;
    }
    layers.push_back(std::move(*layer));
  }
  const size_t middle = layers[0].groups > 1 ? 0 : 1;
  DepthwiseChain chain;
  chain.filter = layers[middle];
  if (middle > 0) chain.expand = layers[0];
  if (middle + 1 < layers.size()) chain.project = layers.back();
  if (middle + 2 < layers.size() || !chain.filter.is_depthwise() || chain.filter.taps() > kMaxTaps ||
      chain.filter.out().dtype != chain.x().dtype || (chain.expand && !is_pointwise(*chain.expand)) ||
      (chain.project && !is_pointwise(*chain.project)) || chain.hidden_channels() % 8 != 0 ||
      chain.input_channels() % 8 != 0) {
    return std::nullopt;
  }
  const auto split = [&](size_t i) {
    return ChannelEpilogue::of(problem.links[i].problem.epilogue, layers[i].operands);
  };
  // Without an expansion, the kernel still wants a type for it.
  const std::optional<ChannelEpilogue> first = split(0), second = split(middle);
  if (!first || !second) return std::nullopt;
  chain.expand_epilogue = *first;
  chain.filter_epilogue = *second;
  return chain;
}

DepthwiseChain::Chunk DepthwiseChain::chunk(int channels) const {
  Chunk chunk{channels};
  chunk.projection = channels * static_cast<int>(round_up(input_channels(), 16)) * 2;
  chunk.taps = chunk.projection + channels * static_cast<int>(round_up(output_channels(), 16)) * 2;
  chunk.expand_constants = chunk.taps + (channels + 1) * tap_words(filter) * 4;
  chunk.filter_constants = chunk.expand_constants + (expand ? expand_epilogue.rows() * channels * 4 : 0);
  chunk.bytes = chunk.filter_constants + filter_epilogue.rows() * channels * 4;
  return chunk;
}

Tensor DepthwiseChain::pack(const Chunk& chunk, std::span<const Tensor* const> constants) const {
  const int inputs = input_channels(), hidden = hidden_channels(), outputs = output_channels();
  const auto dense = [&](const Planar& layer) { return gather_constant(layer.weights(), constants, {0, 1, 2, 3}); };
  const Tensor taps = dense(filter), expansion = expand ? dense(*expand) : taps,
               projection = project ? dense(*project) : taps;
  const auto bits = [](const Tensor& tensor, int64_t i) { return static_cast<const uint16_t*>(tensor.data())[i]; };
  auto rows = constant_rows(filter_epilogue, hidden, constants);
  if (expand) {
    const auto before = constant_rows(expand_epilogue, hidden, constants);
    rows.insert(rows.begin(), before.begin(), before.end());
  }

  Tensor packed(DType::u8, {ceil_div(hidden, chunk.channels), chunk.bytes});
  for (int first = 0; first < hidden; first += chunk.channels) {
    char* const base = static_cast<char*>(packed.data()) + int64_t{first} / chunk.channels * chunk.bytes;
    // Channels past the end repeat the last 8, so they are finite wherever those are. The projection drops them.
    const auto channel = [&](int c) { return first + c < hidden ? first + c : hidden - 8 + c % 8; };
    pack_fragments(reinterpret_cast<uint16_t*>(base), inputs, chunk.channels,
                   [&](int d, int c) { return d < inputs ? bits(expansion, channel(c) * inputs + d) : 0; });
    pack_fragments(reinterpret_cast<uint16_t*>(base + chunk.projection), chunk.channels, outputs, [&](int d, int c) {
      return first + d < hidden && c < outputs ? bits(projection, c * hidden + first + d) : 0;
    });
    for (int c = 0; c < chunk.channels; ++c) {
      auto* const words = reinterpret_cast<uint32_t*>(base + chunk.taps) + c * tap_words(filter);
      for (int64_t tap = 0; tap < filter.taps(); ++tap) {
        words[tap] = uint32_t{bits(taps, channel(c) * filter.taps() + tap)} << (c % 2 * 16);
      }
      auto* const values = reinterpret_cast<float*>(base + chunk.expand_constants) + c;
      for (size_t row = 0; row < rows.size(); ++row)
        values[row * chunk.channels] = static_cast<float>(rows[row][channel(c)]);
    }
  }
  return packed;
}

std::vector<size_t> DepthwiseChain::packed_inputs() const {
  std::vector<size_t> buffers = {filter.weights().buffer};
  if (expand) buffers.push_back(expand->weights().buffer);
  if (project) buffers.push_back(project->weights().buffer);
  for (const ChannelEpilogue* epilogue : {&expand_epilogue, &filter_epilogue}) {
    if (epilogue->bias) buffers.push_back(epilogue->bias->buffer);
    for (const Bound& operand : epilogue->loads) buffers.push_back(operand.buffer);
  }
  return buffers;
}

}  // namespace camshaft::core::cuda
