// Attention on Hopper's warpgroup instructions (attention/sm90/wgmma.cuh).
#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cuda/attention/attention_desc.h"
#include "backends/cuda/driver/tensor_map.h"
#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/source.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kBarrierBytes = 1024, kTileAlignment = 1024;
constexpr size_t kMostTactics = 4;

/// The constants that wgmma.cuh lists.
struct Tiling {
  int groups, keys;
  int holds_queries = 0, pairs_tiles = 0;
  int stages = 0, query_stages = 0;

  int block_queries() const { return 64 * groups; }
  int registers() const { return groups == 1 ? 216 : groups == 2 ? 232 : 160; }
  int producer_registers() const { return groups == 3 ? 32 : 40; }
};

/// The widest rows that TMA swizzles, unless narrower ones need less padding.
int pitch_for(int row_bytes) { return round_up(row_bytes, 64) < round_up(row_bytes, 128) ? 64 : 128; }

/// The layout of shared memory.
struct Tiles {
  int element_bytes, value_columns, key_pitch, value_pitch;
  int query_bytes, key_bytes, value_bytes;

  Tiles(const AttentionDesc& desc, const Tiling& tiling)
      : element_bytes(static_cast<int>(size_of(desc.inputs[0].dtype))),
        key_pitch(pitch_for(desc.depth * element_bytes)) {
    const int64_t parts = ceil_div(desc.value_depth, 256);
    value_columns = static_cast<int>(round_up(ceil_div(desc.value_depth, parts), 8));
    const int value_rows = transposes_values() ? value_columns : tiling.keys;
    const int value_row_bytes = transposes_values() ? tiling.keys : value_columns * 2;
    value_pitch = pitch_for(value_row_bytes);
    const auto bytes = [](int rows, int row_bytes, int pitch) {
      return static_cast<int>(round_up(rows * round_up(row_bytes, pitch), kTileAlignment));
    };
    query_bytes = bytes(tiling.block_queries(), desc.depth * element_bytes, key_pitch);
    key_bytes = bytes(tiling.keys, desc.depth * element_bytes, key_pitch);
    value_bytes = bytes(value_rows, value_row_bytes, value_pitch);
  }

  bool transposes_values() const { return element_bytes == 1; }
  int bytes(const Tiling& tiling) const {
    return kBarrierBytes + tiling.query_stages * query_bytes + tiling.stages * (key_bytes + value_bytes);
  }
};

Dim work_units(const AttentionDesc& desc, const Tiling& tiling) {
  const int unit_queries = tiling.block_queries() * (tiling.pairs_tiles != 0 ? 2 : 1);
  const int64_t parts = ceil_div(desc.value_depth, Tiles(desc, tiling).value_columns);
  return desc.batches * desc.heads * ceil_div(desc.queries, unit_queries) * parts;
}

/// A lone warpgroup may share its multiprocessor with another block's. It then starts with 128 registers, in which the
/// assembler must fit each instruction's operands.
int most_resident(const AttentionDesc& desc, const Tiling& tiling) {
  return tiling.groups == 1 && std::max(tiling.keys, Tiles(desc, tiling).value_columns) <= 176 ? 2 : 1;
}

int resident_blocks(const AttentionDesc& desc, const Tiling& tiling, const Target& target) {
  return std::min(most_resident(desc, tiling),
                  target.shared_per_multiprocessor / (Tiles(desc, tiling).bytes(tiling) + 1024));
}

bool suits_tma(const Bound& operand) {
  const auto is_forward = [](const Dim& stride) { return stride.lower() >= 0; };
  const int64_t elements = 16 / static_cast<int64_t>(size_of(operand.dtype));
  return moves_in_vectors(operand, elements) && std::ranges::all_of(operand.strides, is_forward) &&
         (operand.strides[2] != 0 || operand.shape[2] == 1);
}

/// A warp rotates its 16 queries in whole passes, with a thread's pieces in 16-byte cells.
std::optional<AttentionDesc> describe(const Problem& problem, const Target& target) {
  const std::optional<AttentionDesc> rotated = AttentionDesc::of_rotated(problem, target);
  if (!rotated) return AttentionDesc::of(problem, target);
  const bool fits = rotated->rotation->width() == 8 && rotated->rotation->row_threads() > 1;
  return fits ? rotated : std::nullopt;
}

/// Gives the tiling as many stages as are of use and fit. False if it does not fit at all.
bool fit(const AttentionDesc& desc, Tiling& tiling, const Target& target) {
  const Tiles tiles(desc, tiling);
  const int held = tiling.holds_queries != 0 ? static_cast<int>(ceil_div(desc.depth * tiles.element_bytes, 32)) * 4 : 0;
  const int weights = tiling.keys * tiles.element_bytes / 8;
  const int needed = 28 + (tiles.value_columns + tiling.keys) / 2 + weights + held + desc.score_registers(tiling.keys);
  if (needed > tiling.registers()) return false;
  for (int resident = most_resident(desc, tiling); resident > 0; --resident) {
    for (const auto& [stages, query_stages] : {std::pair{4, 2}, {3, 2}, {2, 2}, {2, 1}}) {
      tiling.stages = stages;
      tiling.query_stages = query_stages;
      if (tiles.bytes(tiling) <= target.shared_per_block && resident_blocks(desc, tiling, target) >= resident)
        return true;
    }
  }
  return false;
}

double cost_of(const Problem& problem, const AttentionDesc& desc, const Tiling& tiling, Symbols symbols,
               const Target& target) {
  const Tiles tiles(desc, tiling);
  const int64_t units = work_units(desc, tiling).eval(symbols);
  const int resident = units > target.multiprocessors ? resident_blocks(desc, tiling, target) : 1;
  const int groups = tiling.groups * resident;
  // In cycles, for one warpgroup's step.
  const auto depth = static_cast<double>(round_up(desc.depth, 32 / tiles.element_bytes));
  const double scoring = depth * std::max(tiling.keys, tiling.holds_queries != 0 ? 0 : 64 + tiling.keys / 2);
  const double products = (scoring + tiles.value_columns * tiling.keys) * tiles.element_bytes / 64;
  const double softmax = tiling.keys * 4.2 + 60;
  // The two overlap better with more warpgroups, and with those of one block, which take turns.
  const double exposed = std::min(products, softmax) * (tiling.groups > 1 ? 0.6 : 1.2);
  const double held = tiling.holds_queries != 0 ? 0.99 : 1;
  const double step = held * std::max(groups * std::max(products, softmax) + exposed, products + softmax + 150);
  const double keys = desc.visited_keys(symbols, tiling.block_queries());
  // Tiles of keys that do not end with the queries' own reach further past the diagonal.
  const double past_diagonal = tiling.block_queries() % tiling.keys == 0 ? 0.3 : 0.8;
  const double steps = desc.op.core.causal ? keys / tiling.keys + past_diagonal : std::ceil(keys / tiling.keys);
  const double rounds = static_cast<double>(ceil_div(units, target.multiprocessors * resident));
  const bool is_unbalanced = desc.is_uneven() && tiling.pairs_tiles == 0;
  const double items =
      tiling.pairs_tiles != 0 ? 2 * rounds : rounds + (is_unbalanced ? std::min(rounds * 0.15, 1.) : 0);
  const double rotating = desc.rotation ? 400 + desc.depth * 16 : 0;
  const double cycles = 2500 + items * (steps * step + rotating + 200 + tiles.value_columns * 3);
  return kLaunchCost + std::max(cycles / 1700, problem.bytes(symbols) / target.bytes_per_microsecond) + cycles / 17000;
}

std::string name_of(const Tiling& tiling) {
  return fmt::format("q{}_k{}{}{}", tiling.block_queries(), tiling.keys, tiling.holds_queries != 0 ? "_held" : "",
                     tiling.pairs_tiles != 0 ? "_paired" : "");
}

/// The sizes of a tile of keys that are worth trying.
std::vector<int> key_tiles(const AttentionDesc& desc, Symbols symbols) {
  const bool is_fp8 = size_of(desc.inputs[0].dtype) == 1;
  const int unit = is_fp8 ? 64 : desc.op.has_block_mask || desc.aligns_tiles() ? 32 : 16;
  const int64_t keys = std::max<int64_t>(desc.keys.eval(symbols), 1);
  std::vector<int> sizes;
  for (const int most : {32, 64, 96, 128, 176, 208, 256}) {
    if (most < unit) continue;
    const int64_t rounded = most / unit * unit;
    // Spread the keys evenly over the tiles, unless a mask decides where they end.
    const bool is_spread = !desc.op.core.causal && !desc.aligns_tiles() && desc.keys.is_static();
    const auto size = static_cast<int>(is_spread ? round_up(ceil_div(keys, ceil_div(keys, rounded)), unit) : rounded);
    if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  }
  return sizes;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<AttentionDesc> desc = describe(problem, target);
  if (!desc || !target.has_wgmma() || desc->inputs[0].dtype == DType::f32) return {};
  if (!std::all_of(desc->inputs.begin(), desc->inputs.begin() + 3, suits_tma)) return {};
  std::vector<Tactic> tactics;
  const auto offer = [&](Tiling tiling) {
    if (fit(*desc, tiling, target))
      tactics.push_back(tactic_with(tiling, name_of(tiling), cost_of(problem, *desc, tiling, symbols, target)));
  };
  for (const int groups : {1, 2, 3}) {
    for (const int keys : key_tiles(*desc, symbols)) {
      for (const int holds_queries : {0, 1}) {
        for (int pairs_tiles = 0; pairs_tiles <= (desc->is_uneven() ? 1 : 0); ++pairs_tiles)
          offer({groups, keys, holds_queries, pairs_tiles});
      }
    }
  }
  const size_t count = tactics.size();
  tactics = cheapest(std::move(tactics), count);
  // What a mask hides is not known here, so the best of each shape of block is timed.
  std::set<std::pair<int, int>> kinds;
  for (Tactic& tactic : tactics) {
    const auto tiling = knobs_of<Tiling>(tactic);
    tactic.must_be_timed =
        kinds.emplace(tiling.groups, tiling.pairs_tiles).second && tactic.cost < 1.4 * tactics[0].cost;
  }
  const double limit = tactics.size() > kMostTactics ? tactics[kMostTactics].cost : INFINITY;
  std::erase_if(tactics, [&](const Tactic& tactic) { return tactic.cost > limit && !tactic.must_be_timed; });
  return tactics;
}

/// Adds the map through which TMA loads `rows` rows of `pitch` bytes at a time.
void add_map(KernelSpec& spec, std::string_view name, const Bound& operand, int rows, int pitch) {
  spec.structure<TensorMap>(name, "TensorMap", [=](const LaunchContext& at) {
    MappedTensor tensor{.dtype = operand.dtype, .data = at.address(operand), .rank = 4};
    for (size_t axis = 0; axis < 4; ++axis) {
      tensor.strides[3 - axis] = operand.strides[axis].eval(at.symbols);
      const int64_t size = operand.shape[axis].eval(at.symbols);
      // With no keys at all, no weight reaches a result, so any memory will do.
      if (size == 0) tensor.data = at.launch.outputs[0];
      tensor.sizes[3 - axis] = tensor.strides[3 - axis] == 0 ? 1 : size;
    }
    if (std::ranges::count(std::span(tensor.sizes).first(4), 0) > 0) tensor.sizes = {1, 1, 1, 1};
    tensor.swizzle = pitch == 128 ? Swizzle::bytes128 : Swizzle::bytes64;
    const auto columns = static_cast<uint32_t>(pitch / size_of(operand.dtype));
    return tiled_map(tensor, {columns, static_cast<uint32_t>(rows), 1, 1});
  });
}

/// The launch that copies 8-bit values to `transposed`.
KernelSpec transposing_spec(const AttentionDesc& desc, const Bound& transposed) {
  KernelSpec spec = desc.spec("attention/sm90/transpose_values.cuh", 64);
  spec.add("loaded_v", tensor(transposed));
  spec.use_workspace(element_count(transposed.shape));
  const Dim warps = desc.batches * transposed.shape[1] * ceil_div(desc.keys, 64) * ceil_div(desc.value_depth, 32);
  spec.add_stage({"transpose_values", ceil_div(warps, 8), 256});
  return spec;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const AttentionDesc desc = describe(problem, target).value();
  const auto tiling = knobs_of<Tiling>(tactic);
  const Tiles tiles(desc, tiling);
  const DType element = desc.inputs[0].dtype;
  const int resident = resident_blocks(desc, tiling, target);
  KernelSpecs specs;
  Bound values = desc.inputs[2];
  if (tiles.transposes_values()) {
    const Shape shape = {desc.batches, values.shape[1], desc.value_depth, ceil_div(desc.keys, 16) * 16};
    values = {{View::dense(shape), element}, BufferRef::workspace()};
    specs.push_back(transposing_spec(desc, values));
  }

  KernelSpec& spec = specs.emplace_back(desc.spec("attention/sm90/wgmma.cuh", tiling.keys));
  desc.declare_softmax(spec, tiling.keys, tiles.value_columns, 1);
  spec.define("kGroups", tiling.groups);
  spec.define("kHoldsQueries", tiling.holds_queries);
  spec.define("kRotatesQueries", desc.rotation.has_value());
  spec.add("rotation", desc.rotation ? desc.rotation->record() : Record());
  spec.define("kPairsTiles", tiling.pairs_tiles);
  spec.define("kStages", tiling.stages);
  spec.define("kQueryStages", tiling.query_stages);
  spec.define("kKeyPitch", tiles.key_pitch);
  spec.define("kValuePitch", tiles.value_pitch);
  spec.define("kSharedBytes", tiles.bytes(tiling));
  spec.define("kResidentBlocks", resident);
  spec.define("kRegisters", tiling.registers());
  // A lone block of one warpgroup has all the registers that it can use from the start.
  spec.define("kProducerRegisters", tiling.groups * resident > 1 ? tiling.producer_registers() : 0);
  spec.declare_global(fmt::format(
      "namespace scoring {{\n{}{}}}\nnamespace summing {{\n{}}}\n",
      wgmma::print_wgmma(element, element, tiling.keys, false), wgmma::print_wgmma(element, element, tiling.keys, true),
      wgmma::print_wgmma(element, element, tiles.value_columns, true, !tiles.transposes_values())));
  spec.add("loaded_v", tensor(values));
  add_map(spec, "query_map", desc.inputs[0], tiling.block_queries(), tiles.key_pitch);
  add_map(spec, "key_map", desc.inputs[1], tiling.keys, tiles.key_pitch);
  add_map(spec, "value_map", values, tiles.transposes_values() ? tiles.value_columns : tiling.keys, tiles.value_pitch);
  const Dim units = work_units(desc, tiling);
  spec.size("units", units);
  spec.add_stage(
      {"attention", min(units, target.multiprocessors * resident), 128 * (tiling.groups + 1), tiles.bytes(tiling)});
  return specs;
}

}  // namespace

extern const Family attention_wgmma_family = {"attention_wgmma", tactics, specs, 2};

}  // namespace camshaft::core::cuda
