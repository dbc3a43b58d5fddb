// Attention over short sequences, fused into the product that makes its operands (attention/sm90/projected.cuh).
#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/attention/attention_desc.h"
#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/gemm/sm90/kernel.h"
#include "backends/cuda/gemm/sm90/source.h"

namespace camshaft::core::cuda {
namespace {

/// The one head size that it takes, and the most tokens of a sequence.
constexpr int kHead = wgmma::kChunk, kMostKeys = 128;
/// What the mask and the bias may take, beside two row tiles of scores.
constexpr int kMostScoreRegisters = 48;

struct Projected {
  GemmDesc gemm;
  AttentionDesc attention;
  /// The product's first column of the queries, the keys and the values.
  std::array<int64_t, 3> starts = {};

  int row_tiles() const { return attention.keys.upper() <= 64 ? 1 : 2; }
  int tile_keys() const { return 64 * row_tiles(); }
  /// Both warpgroups' keys and values.
  int shared_bytes() const { return 4 * tile_keys() * kHead * 2; }
};

/// The first column of `operand`, if it is a third of the columns of a product with a row for each token.
std::optional<int64_t> start_of(const Bound& operand, const AttentionDesc& attention) {
  const Dim third = attention.heads * kHead;
  const View heads{{attention.batches, attention.heads, attention.keys, kHead},
                   {attention.keys * third * 3, kHead, third * 3, 1}};
  if (!operand.buffer.is_link() || operand.shape != heads.shape) return std::nullopt;
  for (size_t axis = 0; axis < heads.rank(); ++axis) {
    if (heads.shape[axis] != 1 && operand.strides[axis] != heads.strides[axis]) return std::nullopt;
  }
  const bool starts_a_third = operand.offset == 0 || operand.offset == third || operand.offset == third * 2;
  return starts_a_third ? std::optional(operand.offset.value()) : std::nullopt;
}

bool is_projection(const GemmDesc& gemm, const AttentionDesc& attention) {
  const Source& source = gemm.sources[0];
  const Bound& result = gemm.epilogue.output;
  return !gemm.epilogue.is_stored() && gemm.batch_axes == 0 && !gemm.padding && size_of(gemm.element) <= 2 &&
         source.window.empty() && source.groups == 1 && source.has_known_weights() && is_16_bit_float(result.dtype) &&
         result.is_dense() && result.offset == 0 && gemm.columns() == attention.heads * 3 * kHead &&
         gemm.rows() == attention.batches * attention.keys;
}

std::optional<Projected> describe(const Problem& chain, const Target& target) {
  if (!target.has_wgmma() || chain.links.size() != 2) return std::nullopt;
  const std::optional<AttentionDesc> attention = AttentionDesc::of(chain.links[1].problem, target);
  if (!attention || !attention->op.packed.empty() || attention->keys.upper() > kMostKeys) return std::nullopt;
  const std::optional<GemmDesc> gemm = wgmma::adapted(GemmDesc::of(chain, 0));
  if (!gemm || !is_projection(*gemm, *attention)) return std::nullopt;

  Projected both{*gemm, *attention};
  const std::vector<Bound> operands = bound_operands(chain, 1);
  std::vector<Bound>& inputs = both.attention.inputs;
  for (Bound& input : inputs) input.buffer = operands[input.buffer.index].buffer;
  for (size_t i = 0; i < both.starts.size(); ++i) {
    const std::optional<int64_t> start = start_of(inputs[i], *attention);
    if (!start) return std::nullopt;
    both.starts[i] = *start;
    inputs[i].buffer = both.attention.output.buffer;  // The spec names them, and the kernel never reads them.
  }
  const bool reads_product = std::ranges::any_of(inputs, &BufferRef::is_link, &Bound::buffer);
  if (reads_product || attention->score_registers(both.tile_keys()) > kMostScoreRegisters) return std::nullopt;
  return both;
}

std::optional<wgmma::GemmConfig> config_of(const Projected& both, const wgmma::Tiling& tiling, Target target) {
  target.shared_per_block -= both.shared_bytes();
  std::optional<wgmma::GemmConfig> config = wgmma::make_config(both.gemm, tiling, target);
  if (!config) return std::nullopt;
  config->hands_over = true;
  config->row_step = both.attention.keys;
  config->output.run = 2;  // As the tensor cores take their operands.
  for (int64_t column = 0; column < both.gemm.columns().value(); ++column)
    config->column_order.push_back(both.starts[column / kHead % 3] + column / (3 * kHead) * kHead + column % kHead);
  return config;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Projected> both = describe(problem, target);
  if (!both) return {};
  std::vector<Tactic> all;
  for (const int multicast : {1, 2}) {
    const wgmma::Tiling tiling{.form = wgmma::Tiling::Form::ping_pong,
                               .row_tiles = both->row_tiles(),
                               .columns = 3 * kHead,
                               .multicast = multicast};
    const std::optional<wgmma::GemmConfig> config = config_of(*both, tiling, target);
    if (!config) continue;
    // Attention adds a tenth to the tensor cores' work, and nothing hides the last tile's.
    const double cost = 1.1 * wgmma::estimated_microseconds(*config, symbols, target) + both->row_tiles();
    tiling.store(all.emplace_back(Tactic{.variant = tiling.name(), .cost = cost}));
  }
  return all;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Projected both = describe(problem, target).value();
  wgmma::GemmConfig config = config_of(both, wgmma::Tiling::of(tactic), target).value();
  const DType element = both.attention.inputs[0].dtype;
  KernelSpec spec = both.attention.spec("attention/sm90/projected.cuh", both.tile_keys());
  both.attention.declare_softmax(spec, both.tile_keys(), kHead, 1);
  spec.define("kQueryColumn", both.starts[0]);
  spec.define("kKeyColumn", both.starts[1]);
  spec.define("kValueColumn", both.starts[2]);
  const int keys_at = checked_int(round_up(config.shared_bytes, 1024));
  spec.define("kKeysAt", keys_at);
  config.shared_bytes = keys_at + both.shared_bytes();
  spec.declare_global(fmt::format("namespace scoring {{\n{}}}\nnamespace summing {{\n{}}}\n",
                                  wgmma::print_wgmma(element, element, both.tile_keys(), true),
                                  wgmma::print_wgmma(element, element, kHead, true, true)));
  return wgmma::gemm_specs(std::move(config), {}, std::move(spec));
}

}  // namespace

extern const Family attention_projected_family = {"attention_projected", tactics, specs, 2};

}  // namespace camshaft::core::cuda
