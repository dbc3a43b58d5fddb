#include "backends/cuda/gemm/sm90/rotated.h"

#include <algorithm>

#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/rotary/rotary.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

/// Whether `x` is [sequence, token, head, column], over neighbouring columns of every row of `product`.
bool are_heads_of(const Bound& x, const GemmDesc& product) {
  const Bound& matrix = product.epilogue.output;
  const Dim& columns = product.columns();
  const Shape strides = {x.shape[1] * columns, columns, x.shape[3], 1};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != strides[axis]) return false;
  }
  if (!matrix.is_dense() || matrix.offset != 0 || product.rows() != x.shape[0] * x.shape[1]) return false;
  const Dim end = x.offset + x.shape[2] * x.shape[3];
  return x.offset.is_static() && end.is_static() && end.value() <= columns.lower() && x.dtype == matrix.dtype;
}

struct Rotated {
  GemmDesc gemm;
  RotatedHeads heads;
};

std::optional<Rotated> describe_rotated(const Problem& chain, const Target& target) {
  if (!target.has_wgmma() || chain.links.size() != 2) return std::nullopt;
  const std::optional<GemmDesc> gemm = adapted(GemmDesc::of(chain, 0));
  const std::optional<RotatedHeads> heads = gemm ? RotatedHeads::of(chain, *gemm) : std::nullopt;
  return heads ? std::optional(Rotated{*gemm, *heads}) : std::nullopt;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Rotated> both = describe_rotated(problem, target);
  if (!both) return {};
  std::vector<Tactic> all = choose_tactics(both->gemm, symbols, target);
  for (Tactic& tactic : all) {
    const GemmConfig config = make_config(both->gemm, Tiling::of(tactic), target).value();
    tactic.cost += both->heads.microseconds(config, symbols, target);
  }
  return all;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Rotated both = describe_rotated(problem, target).value();
  return both.heads.specs(make_config(both.gemm, Tiling::of(tactic), target).value());
}

}  // namespace

std::optional<RotatedHeads> RotatedHeads::of(const Problem& chain, const GemmDesc& product) {
  const size_t last = chain.links.size() - 1;
  const Link& link = chain.links[last];
  if (!link.problem.op.is<ops::Rotary>() || !link.reads(0, last - 1) || !product.epilogue.is_stored())
    return std::nullopt;
  std::vector<Bound> operands = bound_operands(chain, last);
  Bound& x = operands[0];
  x.buffer = product.epilogue.output.buffer;
  if (std::ranges::any_of(operands, &BufferRef::is_link, &Bound::buffer) || link.problem.epilogue.loads(0))
    return std::nullopt;
  const std::optional<Rotation> rotation = Rotation::of(link.problem, operands);
  if (!rotation || !is_16_bit_float(x.dtype) || product.batch_axes > 0 || !are_heads_of(x, product))
    return std::nullopt;
  if (rotation->columns() % kChunk != 0 || !x.offset.divisible_by(rotation->columns())) return std::nullopt;
  return RotatedHeads(link.problem, std::move(operands), *rotation);
}

bool RotatedHeads::fuses_into(const GemmConfig& config) const {
  const int64_t columns = rotation_.columns();
  return config.tiling.is_staged != 0 && config.tiling.columns % columns == 0 && config.slots >= columns / kChunk &&
         !config.output.residual;
}

double RotatedHeads::microseconds(const GemmConfig& config, Symbols symbols, const Target& target) const {
  const double alone = streaming_cost(*layer_, symbols, target, 0.8);
  return fuses_into(config) ? (alone - kLaunchCost) / 2 : alone + kLaunchCost / 4;
}

KernelSpecs RotatedHeads::specs(GemmConfig config, const Placement& placement) const {
  if (!fuses_into(config)) {
    KernelSpecs all = gemm_specs(std::move(config), placement);
    all.push_back(rotary_spec(*layer_, operands_, 1));
    return all;
  }
  const Bound& x = operands_[0];
  KernelSpec spec("gemm/sm90/rotated.cuh", "operands/four_axes.cuh");
  spec.define("kFirstColumn", x.offset.value());
  spec.define("kHeads", x.shape[2].value());
  spec.size("tokens", x.shape[1]);
  add_rotation(spec, *layer_, operands_);
  config.shows_chunks = true;
  if (!config.holds_weights) {
    // The heads' tiles come first, so that later tiles' products hide their longer epilogues.
    const int64_t first = x.offset.value(), end = first + x.shape[2].value() * rotation_.columns();
    config.first_tile = checked_int(first / config.tiling.columns);
    if (config.band_tiles == 0)
      config.band_tiles = checked_int(ceil_div(end, config.tiling.columns)) - config.first_tile;
  }
  return gemm_specs(std::move(config), {placement.workspace_start, false}, std::move(spec));
}

}  // namespace wgmma

extern const Family wgmma_rotated_family = {"wgmma_rotated", wgmma::tactics, wgmma::specs, 2};

}  // namespace camshaft::core::cuda
