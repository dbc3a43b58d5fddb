#include "backends/cuda/gemm/sm90/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/cuda/family.h"

namespace camshaft::core::cuda::wgmma {
namespace {

constexpr int kReservedSharedBytes = 1024;
constexpr int kLongestBox = 256;
/// What one tiling takes of a tactic.
constexpr size_t kKnobs = 6;
static_assert(2 * kKnobs <= std::tuple_size_v<decltype(Tactic::knobs)>);

/// The channels that the groups under a tile span, for the tile where that is most.
Dim tile_depth(const Plan& plan, const Source& source, const InputAccess& access) {
  if (access.copy == InputAccess::Copy::unfolded) return source.channels() * source.taps();
  if (source.groups == 1) return source.channels();
  const int64_t columns = plan.product.columns().value(), group_columns = columns / source.groups;
  int64_t depth = 0;
  for (int64_t first = 0; first < columns; first += plan.tiling.columns) {
    const int64_t groups = ceil_div(std::min(first + plan.tiling.columns, columns), group_columns);
    depth = std::max(depth, groups * source.channels().value() - plan.first_channel(first));
  }
  return depth;
}

/// Narrow steps waste less on padding, and cost more for each byte.
int choose_row_bytes(const Plan& plan) {
  if (plan.depths.size() > 1 || !plan.depths[0].is_static()) return 128;
  const int64_t bytes = plan.depths[0].value() * plan.element_bytes();
  if (bytes <= 32) return 32;
  return bytes <= 64 || (plan.inputs[0].taps() > 1 && round_up(bytes, 64) * 4 <= round_up(bytes, 128) * 3) ? 64 : 128;
}

/// Whether a tile would read other groups' channels through zero weights, which turn an infinity there into a NaN.
bool mixes_float_groups(const Plan& plan) {
  const Source& source = plan.product.sources[0];
  if (source.groups == 1 || !is_float(plan.product.element)) return false;
  const int64_t group_columns = plan.product.columns().value() / source.groups;
  return group_columns % plan.tiling.columns != 0 || !source.channels().divisible_by(plan.step_depth());
}

bool choose_access(Plan& plan) {
  const Product& product = plan.product;
  const Tiling& tiling = plan.tiling;
  for (const Source& source : product.sources) {
    std::optional<InputAccess> access = input_access(product, source);
    if (!access || (product.sources.size() > 1 && access->copy != InputAccess::Copy::none)) return false;
    if (source.groups > 1 && !has_known_weights(source)) return false;
    plan.depths.push_back(tile_depth(plan, source, *access));
    plan.inputs.push_back(std::move(*access));
  }
  if (product.batch_axes + 3 > kMaxGatherAxes) return false;
  plan.batches = product.batches(), plan.rows = product.rows();
  if (tiling.has_halo != 0) {
    plan.halo = halo_grid(plan.inputs[0]);
    if (!plan.halo || plan.inputs.size() > 1) return false;
    plan.rows = plan.inputs[0].loaded.shape[0] * plan.halo->height * plan.halo->width;
  }
  std::optional<OutputAccess> output = output_access(product.finish, product.batch_axes, tiling.is_staged != 0,
                                                     tiling.has_halo != 0, tiling.columns / tiling.split);
  if (output) plan.output = std::move(*output);
  return output.has_value();
}

bool choose_follower(Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const Finish& finish = plan.product.follower->finish;
  plan.follower = output_access(finish, 0, true, false);
  plan.follower_columns = static_cast<int>(round_up(std::min<int64_t>(finish.columns().value(), 512), kChunk));
  return plan.follower && plan.follower_columns <= 256 && tiling.is_staged != 0 && tiling.row_tiles == 1 &&
         tiling.form != Tiling::Form::ping_pong && plan.product.columns().divisible_by(tiling.columns) &&
         plan.element_bytes() <= 2;
}

/// Where the even share of registers is too few for the accumulators, the helper warps give theirs up.
bool share_registers(Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const int groups = tiling.groups(), accumulators = (tiling.row_tiles * tiling.columns + plan.follower_columns) / 2;
  const auto even_share = [&](int warps) {
    return std::min(255, static_cast<int>(512 / ceil_div(warps * tiling.blocks, 4)) / 8 * 8);
  };
  const int warps = 4 * groups + 2 + (tiling.is_staged != 0 ? groups : 0);
  plan.threads = 32 * warps, plan.registers = even_share(warps);
  if (groups == 2 && tiling.blocks == 1 && accumulators + 48 > plan.registers) {
    plan.threads = 384, plan.helper_registers = 40, plan.registers = 232;
  }
  return accumulators + (plan.follower ? 56 : 40) <= plan.registers;
}

/// The bytes of one of each kind of buffer in shared memory.
struct BufferBytes {
  int inputs = 0, weights = 0, chunk = 0, column_values = 0, sums = 0;
};

/// Also cuts a load into TMA boxes.
std::optional<BufferBytes> size_buffers(Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const int64_t rows = tiling.rows() + (plan.halo ? plan.halo->reach : 0);
  if (rows > 8 * kLongestBox) return std::nullopt;
  plan.pieces = static_cast<int>(ceil_div(rows, kLongestBox));
  plan.piece_rows = static_cast<int>(round_up(ceil_div(rows, plan.pieces), 8));
  const OutputAccess &first = plan.output, &last = plan.follower ? *plan.follower : plan.output;
  BufferBytes bytes;
  bytes.inputs = plan.pieces * plan.piece_rows * plan.row_bytes;
  bytes.weights = std::max(tiling.columns * plan.row_bytes, plan.follower_columns * plan.follower_row_bytes());
  bytes.chunk = kChunk * kChunk * static_cast<int>(std::max(size_of(first.output.dtype), size_of(last.output.dtype)));
  bytes.column_values = kChunk * 4 * static_cast<int>(std::max(first.per_column.size(), last.per_column.size()));
  bytes.sums = tiling.split > 1 ? tiling.rows() * tiling.columns * 4 : 0;
  // Rows that are never there need not be filled with zeros.
  if (!plan.halo) plan.piece_rows = static_cast<int>(std::clamp<int64_t>(plan.rows.upper(), 1, plan.piece_rows));
  return bytes;
}

/// The most loads that a tile takes, at any symbol values.
int64_t most_loads(const Plan& plan) {
  int64_t loads = 0;
  for (size_t i = 0; i < plan.depths.size(); ++i) {
    const int64_t blocks = ceil_div(std::clamp<int64_t>(plan.depths[i].upper(), 1, INT32_MAX), plan.step_depth());
    loads += blocks * plan.inputs[i].taps() / plan.taps_per_load();
  }
  return loads;
}

/// Deals `room` bytes out to the slots and the two rings.
bool count_buffers(Plan& plan, const BufferBytes& bytes, int room) {
  const Tiling& tiling = plan.tiling;
  const int64_t loads = ceil_div(most_loads(plan), tiling.split), taps = plan.taps_per_load();
  int64_t steps = loads * taps;
  if (plan.follower) steps = (steps + tiling.columns / kChunk) * (plan.product.columns().value() / tiling.columns);
  // A block that takes one tile has no use for more stages than that tile has. Others load ahead for their next.
  const int64_t ahead = plan.halo ? 3 : std::max<int64_t>(loads, 6);
  const int64_t most_inputs = std::min<int64_t>(kMaxInputStages, tiling.split > 1 ? loads : ahead);
  const int64_t most_weights =
      std::min<int64_t>(kMaxWeightStages, std::max<int64_t>(steps, tiling.multicast > 1 ? 4 : 1));
  // A short product is bound by its epilogue's traffic, and needs its slots before a deep ring.
  const bool is_short = loads <= 4;
  const int slots_ahead = plan.output.residual && is_short ? (32 << 10) / bytes.chunk : 2;
  const int most_slots =
      tiling.is_staged * std::clamp(tiling.row_tiles * tiling.columns / kChunk, std::max(slots_ahead, 2), kMaxSlots);
  const int slot_bytes = tiling.groups() * (bytes.chunk + bytes.column_values);

  plan.slots = tiling.is_staged * 2;
  plan.input_stages = most_inputs > 1 ? 2 : 1, plan.weight_stages = most_weights > 1 ? 2 : 1;
  room -= plan.slots * slot_bytes + plan.input_stages * bytes.inputs + plan.weight_stages * bytes.weights;
  if (room < 0) return false;
  const auto grow = [&](int& count, int each, int64_t most) {
    const bool can = count < most && each <= room;
    if (can) ++count, room -= each;
    return can;
  };
  const auto grow_rings = [&](int64_t depth) {
    for (bool grew = true; grew;) {
      grew = false;
      for (int64_t tap = 0; tap < taps; ++tap)
        grew |= grow(plan.weight_stages, bytes.weights, std::min(most_weights, depth * taps));
      grew |= grow(plan.input_stages, bytes.inputs, std::min(most_inputs, depth));
    }
  };
  grow_rings(is_short ? 3 : 4);
  for (int slot = 0; slot < most_slots; ++slot) grow(plan.slots, slot_bytes, most_slots);
  grow_rings(kMaxWeightStages);
  plan.holds_weights = plan.weight_stages == steps && plan.depths[0].is_static() && tiling.multicast == 1;
  return true;
}

bool share_memory(Plan& plan, const Target& target) {
  const Tiling& tiling = plan.tiling;
  const std::optional<BufferBytes> bytes = size_buffers(plan);
  const int most =
      std::min(target.shared_per_block, target.shared_per_multiprocessor / tiling.blocks - kReservedSharedBytes);
  if (!bytes || !count_buffers(plan, *bytes, most - kBarrierBytes - bytes->sums)) return false;
  const int slots = plan.slots * tiling.groups();
  plan.inputs_at = kBarrierBytes + bytes->sums + slots * bytes->chunk;
  plan.weights_at = plan.inputs_at + plan.input_stages * bytes->inputs;
  plan.column_values_at = plan.weights_at + plan.weight_stages * bytes->weights;
  plan.shared_bytes = plan.column_values_at + slots * bytes->column_values;
  return true;
}

}  // namespace

std::string Tiling::name() const {
  std::string text = fmt::format("{}x{}", rows(), columns);
  if (form != Form::single) text += form == Form::ping_pong ? "_pingpong" : "_cooperative";
  text += is_staged != 0 ? "_staged" : "_direct";
  if (has_halo != 0) text += "_halo";
  if (split > 1) text += fmt::format("_split{}", split);
  if (multicast > 1) text += fmt::format("_multicast{}", multicast);
  if (blocks > 1) text += fmt::format("_blocks{}", blocks);
  return text;
}

void Tiling::store(Tactic& tactic, size_t place) const {
  const int32_t flags = static_cast<int32_t>(form) * 4 + is_staged * 2 + has_halo;
  std::ranges::copy(std::array<int32_t, kKnobs>{flags, row_tiles, columns, blocks, split, multicast},
                    &tactic.knobs.at(place * kKnobs));
}

Tiling Tiling::of(const Tactic& tactic, size_t place) {
  const int32_t* const k = &tactic.knobs.at(place * kKnobs);
  return {static_cast<Form>(k[0] / 4), k[1], k[2], k[3], k[0] / 2 % 2, k[4], k[5], k[0] % 2};
}

int64_t Plan::first_channel(int64_t column) const {
  const Source& source = product.sources[0];
  if (source.groups == 1) return 0;
  const int64_t vector = 16 / element_bytes();
  return column / (product.columns().value() / source.groups) * source.channels().value() / vector * vector;
}

Extent Plan::extent(Symbols symbols) const {
  Extent e;
  e.batches = batches.eval(symbols), e.rows = rows.eval(symbols), e.columns = product.columns().eval(symbols);
  e.row_tiles = ceil_div(e.rows, int64_t{tiling.rows()} * tiling.multicast);
  e.column_tiles = ceil_div(e.columns, tiling.columns);
  e.padded_columns = e.column_tiles * tiling.columns;
  if (follower) std::swap(e.parts, e.column_tiles);
  e.items = e.batches * e.row_tiles * e.column_tiles;
  for (size_t i = 0; i < inputs.size(); ++i) {
    e.channel_blocks[i] = ceil_div(std::max<int64_t>(depths[i].eval(symbols), 1), step_depth());
    // Each block of a split needs a load, if only of zeros.
    if (!depths[i].is_static()) e.channel_blocks[i] = std::max<int64_t>(e.channel_blocks[i], tiling.split);
    e.source_loads[i] = e.channel_blocks[i] * inputs[i].taps() / taps_per_load();
    e.loads += e.source_loads[i];
  }
  e.steps = e.loads * taps_per_load();
  e.clusters = tiling.split > 1 ? e.items : std::min(e.items, resident_clusters);
  // A block that stays in one column of tiles keeps its weights, which is worth a few idle multiprocessors.
  const int64_t even = e.column_tiles > 0 ? e.clusters / e.column_tiles * e.column_tiles : 0;
  if (holds_weights && even > 0 && ceil_div(e.items, even) * 16 <= ceil_div(e.items, e.clusters) * 17)
    e.clusters = even;
  return e;
}

std::optional<Plan> make_plan(const Product& product, const Tiling& tiling, const Target& target) {
  Plan plan;
  plan.product = product, plan.tiling = tiling;
  if (!choose_access(plan) || (product.follower && !choose_follower(plan))) return std::nullopt;
  plan.row_bytes = choose_row_bytes(plan);
  if (mixes_float_groups(plan) || most_loads(plan) < tiling.split) return std::nullopt;
  const int64_t longest_sum = most_loads(plan) / tiling.split * plan.taps_per_load() * plan.step_depth();
  plan.has_long_sums = is_float(product.element) && longest_sum > kLongestTensorCoreSum;
  plan.resident_clusters = target.multiprocessors * tiling.blocks / tiling.cluster();
  if (!share_registers(plan) || !share_memory(plan, target)) return std::nullopt;
  return plan;
}

}  // namespace camshaft::core::cuda::wgmma
