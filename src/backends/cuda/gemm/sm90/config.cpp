#include "backends/cuda/gemm/sm90/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/family.h"
#include "backends/cuda/gemm/streamed_weights.h"

namespace camshaft::core::cuda::wgmma {
namespace {

constexpr int kReservedSharedBytes = 1024;
constexpr int kLongestBox = 256;
/// How many of a tactic's knobs one tiling takes.
constexpr size_t kKnobs = 6;
static_assert(2 * kKnobs <= std::tuple_size_v<decltype(Tactic::knobs)>);

/// The K that one tile covers for each tap. With groups, it is the most channels that any tile's groups span.
Dim k_size_of_tile(const GemmConfig& config, const Source& source, const InputAccess& access) {
  if (access.copy == InputAccess::Copy::unfolded) return source.channels() * source.taps();
  if (source.groups == 1) return source.channels();
  const int64_t columns = config.gemm.columns().value(), group_columns = columns / source.groups;
  int64_t k_size = 0;
  for (int64_t first = 0; first < columns; first += config.tiling.columns) {
    const int64_t groups = ceil_div(std::min(first + config.tiling.columns, columns), group_columns);
    k_size = std::max(k_size, groups * source.channels().value() - config.first_channel(first));
  }
  return k_size;
}

/// The bytes of K in one mainloop step. Narrow steps waste less on padding, and cost more for each byte.
int choose_row_bytes(const GemmConfig& config) {
  if (!is_static(config.k_sizes)) return 128;
  const int64_t bytes = std::ranges::max(eval(config.k_sizes)) * config.element_bytes();
  if (bytes <= 32) return 32;
  return bytes <= 64 || (config.inputs[0].taps() > 1 && round_up(bytes, 64) * 4 <= round_up(bytes, 128) * 3) ? 64 : 128;
}

/// Whether a tile would read other groups' channels through zero weights, which turn an infinity there into a NaN.
bool mixes_float_groups(const GemmConfig& config) {
  const Source& source = config.gemm.sources[0];
  if (source.groups == 1 || !is_float(config.gemm.element)) return false;
  const int64_t group_columns = config.gemm.columns().value() / source.groups;
  return group_columns % config.tiling.columns != 0 || !source.channels().divisible_by(config.tile_k());
}

/// Weights that are not packed keep their order of columns, which gives a thread runs of two.
void map_weights(GemmConfig& config) {
  OutputAccess& output = config.output;
  const bool writes_bytes = size_of(output.output.dtype) == 1;
  if (writes_bytes && config.tiling.is_staged != 0) return;
  Source source = config.gemm.sources[0];
  const std::optional<Bound> matrix = unpacked_matrix(source);
  if (!matrix) return;
  config.mapped_weights = {*matrix};
  if (config.gemm.gate) {
    source.weights = config.gemm.gate->weights;
    config.mapped_weights.push_back(unpacked_matrix(source).value());
  }
  output.run = 2;
  output.stores_runs = output.stores_runs && !writes_bytes;
}

/// For pooling, the halo is two lists of pixels: the even rows of the padded images, and the odd ones. The same place
/// in both then has a pooled pixel's two rows. An even width keeps its two columns in one pair of the GEMM's rows.
bool halve_halo(GemmConfig& config) {
  const Tiling& tiling = config.tiling;
  if (!config.halo || tiling.row_tiles % 2 != 0 || tiling.split > 1) return false;
  const Window& window = config.inputs[0].window;
  const int64_t width = round_up(config.halo->width, 2), padding = window[1].taps / 2;
  config.halo = {width, config.gemm.epilogue.output.shape[1] + padding, padding * width + window[0].taps - 1};
  config.rows = config.gemm.epilogue.output.shape[0] * config.halo->height * width;
  config.row_step = tiling.rows() / 2;
  return true;
}

bool choose_access(GemmConfig& config) {
  const GemmDesc& gemm = config.gemm;
  const Tiling& tiling = config.tiling;
  for (const Source& source : gemm.sources) {
    std::optional<InputAccess> access = input_access(gemm, source);
    if (!access || (gemm.sources.size() > 1 && access->copy != InputAccess::Copy::none)) return false;
    if (source.groups > 1 && !source.has_known_weights()) return false;
    config.k_sizes.push_back(k_size_of_tile(config, source, *access));
    config.inputs.push_back(std::move(*access));
  }
  if (gemm.batch_axes + 3 > kMaxGatherAxes) return false;
  config.batches = gemm.batches();
  config.rows = gemm.rows();
  if (tiling.has_halo != 0) {
    config.halo = halo_grid(config.inputs[0]);
    if (!config.halo || config.inputs.size() > 1 || gemm.epilogue.output.rank() != 4) return false;
    config.rows = gemm.epilogue.output.shape[0] * config.halo->height * config.halo->width;
  }
  if (gemm.pools && !halve_halo(config)) return false;
  std::optional<OutputAccess> output = output_access(gemm, gemm.epilogue, tiling.is_staged != 0, tiling.has_halo != 0,
                                                     config.result_columns() / tiling.split);
  if (output) config.output = std::move(*output);
  return output.has_value();
}

bool choose_second_gemm(GemmConfig& config) {
  const Tiling& tiling = config.tiling;
  const Epilogue& epilogue = config.gemm.second_gemm->epilogue;
  config.second_gemm = output_access(config.gemm, epilogue, true, false);
  config.second_gemm_columns = static_cast<int>(round_up(std::min<int64_t>(epilogue.columns().value(), 512), kChunk));
  return config.second_gemm && config.second_gemm_columns <= 256 && tiling.is_staged != 0 && tiling.row_tiles == 1 &&
         tiling.form != Tiling::Form::ping_pong && config.gemm.columns().divisible_by(tiling.columns) &&
         config.element_bytes() <= 2;
}

/// The shortcut's result takes the place of a staged residual, and its own epilogue loads only per-column constants.
bool choose_shortcut(GemmConfig& config) {
  config.shortcut = output_access(config.gemm, *config.gemm.shortcut, true, false);
  const OutputAccess& output = config.output;
  const auto is_link = [](const Bound& operand) { return operand.buffer.is_link(); };
  return config.shortcut && config.shortcut->kinds.size() == config.shortcut->per_column.size() && output.residual &&
         is_link(*output.residual) && std::ranges::none_of(output.strided, is_link);
}

/// Each chunk costs several barriers and TMA operations, so chunks of bytes are as wide as a cache line where they can
/// be.
void widen_chunks(GemmConfig& config) {
  constexpr int kWide = 2 * kChunk;
  const auto is_bytes = [](const OutputAccess& access) { return size_of(access.output.dtype) == 1; };
  if (config.tiling.is_staged == 0 || !is_bytes(config.output) || config.result_columns() % kWide != 0) return;
  config.output.chunk_columns = kWide;
  if (config.shortcut) config.shortcut->chunk_columns = kWide;
  if (config.second_gemm && is_bytes(*config.second_gemm) && config.second_gemm_columns % kWide == 0)
    config.second_gemm->chunk_columns = kWide;
}

/// If an even share of registers is too few for the accumulators, the producer warps give theirs up by `setmaxnreg`.
bool share_registers(GemmConfig& config) {
  const Tiling& tiling = config.tiling;
  const int groups = tiling.groups();
  // Split operands need a step's partial sums, and both parts of its A operand.
  const int for_splitting = config.gemm.splits_operands() ? tiling.columns / 2 + config.row_bytes / 4 : 0;
  const int for_shortcut = config.shortcut ? tiling.row_tiles * tiling.columns / 8 : 0;
  const int accumulators =
      (tiling.row_tiles * tiling.columns + config.second_gemm_columns) / 2 + for_splitting + for_shortcut;
  const auto even_share = [&](int warps) {
    return std::min(255, static_cast<int>(512 / ceil_div(warps * tiling.blocks, 4)) / 8 * 8);
  };
  const int warps = 4 * groups + 2 + (tiling.is_staged != 0 ? groups : 0);
  config.threads = 32 * warps;
  config.registers = even_share(warps);
  if (groups == 2 && tiling.blocks == 1 && accumulators + 48 > config.registers) {
    config.threads = 384;
    config.producer_registers = 40;
    config.registers = 232;
  }
  return accumulators + (config.second_gemm ? 56 : 40) <= config.registers;
}

/// The bytes of one of each kind of buffer in shared memory.
struct BufferBytes {
  int inputs = 0, weights = 0, chunk = 0, column_values = 0, sums = 0;
};

/// It also cuts a load into TMA boxes.
std::optional<BufferBytes> size_buffers(GemmConfig& config) {
  const Tiling& tiling = config.tiling;
  const int lists = config.gemm.pools ? 2 : 1;
  const int64_t rows = tiling.rows() / lists + (config.halo ? config.halo->reach : 0);
  if (rows > 8 * kLongestBox) return std::nullopt;
  config.pieces = static_cast<int>(ceil_div(rows, kLongestBox));
  config.piece_rows = static_cast<int>(round_up(ceil_div(rows, config.pieces), 8));
  config.pieces *= lists;
  BufferBytes bytes;
  bytes.inputs = config.pieces * config.piece_rows * config.row_bytes;
  bytes.weights =
      std::max(tiling.columns * config.row_bytes, config.second_gemm_columns * config.second_gemm_row_bytes());
  for (const OutputAccess* access : {&config.output, config.second_gemm ? &*config.second_gemm : &config.output}) {
    const int width = access->chunk_columns;
    bytes.chunk = std::max(bytes.chunk, kChunk * width * static_cast<int>(size_of(access->output.dtype)));
    bytes.column_values = std::max(bytes.column_values, width * 4 * static_cast<int>(access->per_column.size()));
  }
  bytes.sums = tiling.split > 1 ? tiling.rows() * tiling.columns * 4 : 0;
  // Rows that are never there need not be filled with zeros.
  if (!config.halo)
    config.piece_rows = static_cast<int>(std::clamp<int64_t>(config.rows.upper(), 1, config.piece_rows));
  return bytes;
}

/// The most loads that a tile takes, at any symbol values.
int64_t most_loads(const GemmConfig& config) {
  int64_t loads = 0;
  for (size_t i = 0; i < config.k_sizes.size(); ++i) {
    const int64_t blocks = ceil_div(std::clamp<int64_t>(config.k_sizes[i].upper(), 1, INT32_MAX), config.tile_k());
    loads += blocks * config.inputs[i].taps() / config.taps_per_load();
  }
  return loads;
}

/// Divides `room` bytes of shared memory among the epilogue's slots, the input stages and the weight stages.
bool count_buffers(GemmConfig& config, const BufferBytes& bytes, int room) {
  const Tiling& tiling = config.tiling;
  const int64_t loads = ceil_div(most_loads(config), tiling.split);
  const int64_t taps = config.taps_per_load() * config.weight_parts();
  const int chunk = config.output.chunk_columns;
  int64_t steps = loads * taps;
  if (config.second_gemm) steps = (steps + tiling.columns / chunk) * (config.gemm.columns().value() / tiling.columns);
  // A block that takes one tile has no use for more stages than that tile has. Others load ahead for their next.
  const int64_t ahead = config.halo ? 3 : std::max<int64_t>(loads, 6);
  const int64_t most_inputs = std::min<int64_t>(kMaxInputStages, tiling.split > 1 ? loads : ahead);
  const int64_t most_weights =
      std::min<int64_t>(kMaxWeightStages, std::max<int64_t>(steps, tiling.multicast > 1 ? 4 : 1));
  // A GEMM with little K is bound by its epilogue's traffic, so it gets slots before more stages.
  const bool is_short = loads <= 4;
  const int slots_ahead = config.output.loads_residual() && is_short ? (32 << 10) / bytes.chunk : 2;
  const int most_slots = tiling.is_staged * std::clamp(tiling.row_tiles * config.result_columns() / chunk,
                                                       std::max(slots_ahead, 2), kMaxSlots);
  const int slot_bytes = tiling.groups() * (bytes.chunk + bytes.column_values);

  config.slots = tiling.is_staged * 2;
  config.input_stages = most_inputs > 1 ? 2 : 1;
  config.weight_stages = most_weights > 1 ? 2 : 1;
  room -= config.slots * slot_bytes + config.input_stages * bytes.inputs + config.weight_stages * bytes.weights;
  if (room < 0) return false;
  const auto grow = [&](int& count, int each, int64_t most) {
    const bool can = count < most && each <= room;
    if (can) {
      ++count;
      room -= each;
    }
    return can;
  };
  const auto grow_rings = [&](int64_t stages) {
    for (bool grew = true; grew;) {
      grew = false;
      for (int64_t tap = 0; tap < taps; ++tap)
        grew |= grow(config.weight_stages, bytes.weights, std::min(most_weights, stages * taps));
      grew |= grow(config.input_stages, bytes.inputs, std::min(most_inputs, stages));
    }
  };
  grow_rings(is_short ? 3 : 4);
  for (int slot = 0; slot < most_slots; ++slot) grow(config.slots, slot_bytes, most_slots);
  grow_rings(kMaxWeightStages);
  config.holds_weights = config.weight_stages == steps && config.k_sizes[0].is_static() && tiling.multicast == 1;
  return true;
}

bool share_memory(GemmConfig& config, const Target& target) {
  const Tiling& tiling = config.tiling;
  const std::optional<BufferBytes> bytes = size_buffers(config);
  const int most =
      std::min(target.shared_per_block, target.shared_per_multiprocessor / tiling.blocks - kReservedSharedBytes);
  if (!bytes || !count_buffers(config, *bytes, most - kBarrierBytes - bytes->sums)) return false;
  const int slots = config.slots * tiling.groups();
  config.inputs_at = kBarrierBytes + bytes->sums + slots * bytes->chunk;
  config.weights_at = config.inputs_at + config.input_stages * bytes->inputs;
  config.column_values_at = config.weights_at + config.weight_stages * bytes->weights;
  config.shared_bytes = config.column_values_at + slots * bytes->column_values;
  return true;
}

/// Whether the kernel can pair each sum with its gate's.
bool suits_gate(const GemmConfig& config) {
  const bool has_weights = config.gemm.sources[0].has_known_weights() || !config.mapped_weights.empty();
  return has_weights && config.tiling.split == 1 && config.result_columns() % 8 == 0;
}

/// Tiles go along the rows of the result, so each wave of them reads all the weights. If L2 cannot hold those, they
/// are cut into bands, none narrower than makes a wave square.
int choose_band(const GemmConfig& config, const Target& target) {
  const Tiling& tiling = config.tiling;
  const GemmDesc& gemm = config.gemm;
  if (config.holds_weights || gemm.second_gemm || gemm.batch_axes > 0 || !gemm.columns().is_static()) return 0;
  const int64_t tile_bytes =
      most_loads(config) * config.taps_per_load() * config.weight_parts() * config.row_bytes * tiling.columns;
  const int64_t kept = static_cast<int64_t>(target.l2_bytes) / 5 / tile_bytes;
  const int64_t square =
      std::lround(std::sqrt(target.multiprocessors * tiling.blocks * tiling.rows() / tiling.columns));
  const int64_t tiles = ceil_div(gemm.columns().value(), config.result_columns());
  const int64_t bands = ceil_div(tiles, std::max(kept, square));
  return bands > 1 ? static_cast<int>(ceil_div(tiles, bands)) : 0;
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

int64_t GemmConfig::first_channel(int64_t column) const {
  const Source& source = gemm.sources[0];
  if (source.groups == 1) return 0;
  const int64_t vector = 16 / element_bytes();
  return column / (gemm.columns().value() / source.groups) * source.channels().value() / vector * vector;
}

Extent GemmConfig::extent(Symbols symbols) const {
  Extent e;
  e.batches = batches.eval(symbols);
  e.rows = rows.eval(symbols);
  e.columns = gemm.columns().eval(symbols);
  e.row_tiles = ceil_div(e.rows, std::max<int64_t>(row_step.eval(symbols), 1) * tiling.multicast);
  e.column_tiles = ceil_div(e.columns, result_columns());
  e.padded_columns = e.column_tiles * tiling.columns;
  if (second_gemm) std::swap(e.parts, e.column_tiles);
  e.items = e.batches * e.row_tiles * e.column_tiles;
  for (size_t i = 0; i < inputs.size(); ++i) {
    e.channel_blocks[i] = ceil_div(std::max<int64_t>(k_sizes[i].eval(symbols), 1), tile_k());
    // Each block of a split needs a load, if only of zeros.
    if (!k_sizes[i].is_static()) e.channel_blocks[i] = std::max<int64_t>(e.channel_blocks[i], tiling.split);
    e.source_loads[i] = e.channel_blocks[i] * inputs[i].taps() / taps_per_load();
    e.loads += e.source_loads[i];
  }
  e.steps = e.loads * taps_per_load();
  e.clusters = tiling.split > 1 ? e.items : std::min(e.items, resident_clusters);
  // A block that stays in one column of tiles never reloads its weights, which is worth a few idle multiprocessors.
  const int64_t even = e.column_tiles > 0 ? e.clusters / e.column_tiles * e.column_tiles : 0;
  if (holds_weights && even > 0 && ceil_div(e.items, even) * 16 <= ceil_div(e.items, e.clusters) * 17)
    e.clusters = even;
  return e;
}

std::optional<GemmConfig> make_config(const GemmDesc& gemm, const Tiling& tiling, const Target& target) {
  GemmConfig config;
  config.gemm = gemm;
  config.tiling = tiling;
  config.row_step = tiling.rows();
  if (!choose_access(config) || (gemm.second_gemm && !choose_second_gemm(config))) return std::nullopt;
  if (gemm.shortcut && !choose_shortcut(config)) return std::nullopt;
  widen_chunks(config);
  map_weights(config);
  if (gemm.gate && !suits_gate(config)) return std::nullopt;
  config.row_bytes = choose_row_bytes(config);
  if (mixes_float_groups(config) || most_loads(config) < tiling.split) return std::nullopt;
  const int64_t longest_sum = most_loads(config) / tiling.split * config.taps_per_load() * config.tile_k();
  config.has_long_sums = is_float(gemm.element) && longest_sum > kLongestTensorCoreSum;
  config.resident_clusters = target.multiprocessors * tiling.blocks / tiling.cluster();
  if (!share_registers(config) || !share_memory(config, target)) return std::nullopt;
  config.band_tiles = choose_band(config, target);
  return config;
}

}  // namespace camshaft::core::cuda::wgmma
