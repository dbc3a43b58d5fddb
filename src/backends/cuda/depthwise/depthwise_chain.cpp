#include "backends/cuda/depthwise/depthwise_chain.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/print_expr.h"
#include "base/error.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace {

constexpr int64_t kMaxTaps = 49, kMaxGroupChannels = 32;

bool is_pointwise(const Planar& layer) {
  return layer.groups == 1 && layer.taps() == 1 && layer.down().stride == 1 && layer.across().stride == 1 &&
         !is_padded(layer.window);
}

/// Whether it can be the middle layer: each group has as many outputs as inputs, a number that divides 8 or that 8
/// divides.
bool is_filter(const Planar& layer) {
  const int64_t channels = layer.weights().shape[0].value(), group = layer.weights().shape[3].value();
  return layer.groups > 1 && channels == layer.groups * group && channels % 8 == 0 && layer.taps() <= kMaxTaps &&
         (8 % group == 0 || group % 8 == 0) && group <= kMaxGroupChannels && layer.out().dtype == layer.x().dtype;
}

/// The problem of a chain's link, or a single layer's own.
const Problem& layer_at(const Problem& problem, size_t index) {
  return problem.links.empty() ? problem : problem.links[index].problem;
}

/// Packs a B operand for mma.sync as 16x16 tiles, [K tile][column tile][lane], in the order of each lane's registers.
template <class Weight>
void pack_fragments(uint16_t* to, int k_size, int columns, Weight weight) {
  for (int d = 0; d < k_size; d += 16) {
    for (int c = 0; c < columns; c += 16) {
      for (int i = 0; i < 256; ++i) {
        const int lane = i / 8, word = i / 2 % 4;
        *to++ = weight(d + word % 2 * 8 + lane % 4 * 2 + i % 2, c + word / 2 * 8 + lane / 4);
      }
    }
  }
}

/// An epilogue's per-channel constants, a row for each: the bias, and then what its maths loads.
std::vector<std::vector<double>> constant_rows(const ChannelEpilogue& epilogue, int channels, Constants constants) {
  const auto row = [&](Bound operand) {
    operand.shape = {1, 1, 1, channels};
    return to_doubles(gather_constant(operand, constants, {0, 1, 2, 3}));
  };
  std::vector<std::vector<double>> rows = {epilogue.bias ? row(*epilogue.bias) : std::vector<double>(channels)};
  for (const Bound& operand : epilogue.loads) rows.push_back(row(operand));
  return rows;
}

/// The layout of the filter's weights for `filter_segments` in the kernel. A row has a word for each tap, and a word
/// holds the weights of two input channels.
struct TapTable {
  int group, pieces, pairs, words;

  explicit TapTable(const DepthwiseChain& chain)
      : group(chain.group_channels()),
        pieces((group + 7) / 8),
        pairs(std::min((group + 1) / 2, 4)),
        words(static_cast<int>(ceil_div(chain.filter.taps(), 4) | 1) * 4) {}

  int bytes(int channels) const { return (pieces * channels * pairs + 1) * words * 4; }
  /// Where the weight for output `channel` of a chunk, and `input` of its group, lies among 16-bit elements.
  int index(int channels, int channel, int tap, int input) const {
    const int row = (input / 8 * channels + channel) * pairs + input % 8 / 2;
    return (row * words + tap) * 2 + (group == 1 ? channel : input) % 2;
  }
};

}  // namespace

std::optional<ChannelEpilogue> ChannelEpilogue::of(const Expr& epilogue, std::span<const Bound> operands) {
  const auto is_constant_row = [&](int64_t number) { return is_per_column(operands[number]); };
  if (!std::ranges::all_of(loaded_operands(epilogue), is_constant_row)) return std::nullopt;
  const auto split = [&](bool takes_clamp) {
    int addends = 0;
    return split_epilogue(
        without_idle_casts(epilogue), [&](int64_t) { return ++addends == 1; }, takes_clamp);
  };
  // The kernel clamps last.
  const EpilogueParts parts = split(!split(true).has_rest());
  ChannelEpilogue result{.maths = parts.rest, .low = parts.low, .high = parts.high};
  if (!parts.addends.empty()) result.bias = operands[parts.addends[0]];
  for (const int64_t number : loaded_operands(parts.rest)) result.loads.push_back(operands[number]);
  return result;
}

std::string ChannelEpilogue::declaration(std::string_view name) const {
  const auto fits = [](const std::optional<double>& bound) { return bound && std::abs(*bound) <= largest(DType::f16); };
  return fmt::format(
      "struct {} {{\n{}static constexpr bool kHasLow = {}, kHasHigh = {}, kIsBounded = {};\n"
      "static constexpr f32 kLow = {:a}f, kHigh = {:a}f;\n}};\n",
      name, print_expr("Maths", maths, Maths::fast), low.has_value(), high.has_value(), fits(low) && fits(high),
      static_cast<float>(low.value_or(0)), static_cast<float>(high.value_or(0)));
}

std::optional<DepthwiseChain> DepthwiseChain::of(const Problem& problem) {
  if (problem.links.size() > 3 || !is_pipeline(problem)) return std::nullopt;
  std::vector<Planar> layers;
  for (size_t i = 0; i < std::max<size_t>(problem.links.size(), 1); ++i) {
    std::optional<Planar> layer =
        Planar::of(layer_at(problem, i), problem.links.empty() ? bound_operands(problem) : bound_operands(problem, i));
    if (!layer || layer->groups == 0 || !is_16_bit_float(layer->x().dtype) ||
        layer->x().dtype != layer_at(problem, 0).inputs[0].dtype) {
      return std::nullopt;
    }
    layers.push_back(std::move(*layer));
  }
  const size_t middle = layers[0].groups > 1 || layers.size() == 1 ? 0 : 1;
  DepthwiseChain chain;
  chain.filter = layers[middle];
  if (middle > 0) chain.expand = layers[0];
  if (middle + 1 < layers.size()) chain.project = layers.back();
  if (middle + 2 < layers.size() || !is_filter(chain.filter) || (chain.expand && !is_pointwise(*chain.expand)) ||
      (chain.project && !is_pointwise(*chain.project)) || chain.input_channels() % 8 != 0) {
    return std::nullopt;
  }
  const auto split = [&](size_t i) { return ChannelEpilogue::of(layer_at(problem, i).epilogue, layers[i].operands); };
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
  chunk.expand_constants = chunk.taps + TapTable(*this).bytes(channels);
  chunk.filter_constants = chunk.expand_constants + (expand ? expand_epilogue.rows() * channels * 4 : 0);
  chunk.bytes = chunk.filter_constants + filter_epilogue.rows() * channels * 4;
  return chunk;
}

Tensor DepthwiseChain::pack(const Chunk& chunk, Constants constants) const {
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

  const TapTable table(*this);
  const int tap_count = static_cast<int>(filter.taps());
  Tensor packed(DType::u8, {ceil_div(hidden, chunk.channels), chunk.bytes});
  for (int first = 0; first < hidden; first += chunk.channels) {
    char* const base = static_cast<char*>(packed.data()) + int64_t{first} / chunk.channels * chunk.bytes;
    // Channels past the end repeat the last 8. The projection drops them.
    const auto channel = [&](int c) { return first + c < hidden ? first + c : hidden - 8 + c % 8; };
    pack_fragments(reinterpret_cast<uint16_t*>(base), inputs, chunk.channels,
                   [&](int d, int c) { return d < inputs ? bits(expansion, channel(c) * inputs + d) : 0; });
    pack_fragments(reinterpret_cast<uint16_t*>(base + chunk.projection), chunk.channels, outputs, [&](int d, int c) {
      return first + d < hidden && c < outputs ? bits(projection, c * hidden + first + d) : 0;
    });
    for (int c = 0; c < chunk.channels; ++c) {
      for (int i = 0; i < tap_count * table.group; ++i) {
        reinterpret_cast<uint16_t*>(base +
                                    chunk.taps)[table.index(chunk.channels, c, i / table.group, i % table.group)] =
            bits(taps, channel(c) * tap_count * table.group + i);
      }
      auto* const values = reinterpret_cast<float*>(base + chunk.expand_constants) + c;
      for (size_t row = 0; row < rows.size(); ++row)
        values[row * chunk.channels] = static_cast<float>(rows[row][channel(c)]);
    }
  }
  return packed;
}

}  // namespace camshaft::core::cuda
