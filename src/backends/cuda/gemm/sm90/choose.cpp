#include "backends/cuda/gemm/sm90/choose.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cuda/family.h"

namespace camshaft::core::cuda::wgmma {
namespace {

using Form = Tiling::Form;

struct TileShape {
  Form form;
  int row_tiles, columns, blocks;
};

/// For layers with several tiles for each multiprocessor.
constexpr TileShape kLargeTiles[] = {
    {Form::ping_pong, 2, 128, 1},   {Form::ping_pong, 3, 128, 1},   {Form::ping_pong, 2, 192, 1},
    {Form::ping_pong, 1, 256, 1},   {Form::ping_pong, 4, 64, 1},    {Form::ping_pong, 2, 64, 1},
    {Form::ping_pong, 1, 128, 1},   {Form::cooperative, 1, 256, 1}, {Form::cooperative, 1, 192, 1},
    {Form::cooperative, 2, 128, 1}, {Form::cooperative, 1, 128, 1}, {Form::cooperative, 1, 64, 1},
    {Form::cooperative, 1, 64, 2},  {Form::single, 1, 128, 2},      {Form::single, 1, 64, 2},
    {Form::ping_pong, 4, 32, 1},    {Form::ping_pong, 4, 16, 1}};

/// For layers with too few tiles to fill the GPU. They store directly, and may use split-K.
constexpr TileShape kSmallTiles[] = {{Form::single, 1, 16, 2},       {Form::single, 1, 32, 2},
                                     {Form::single, 1, 48, 2},       {Form::single, 1, 64, 2},
                                     {Form::single, 1, 96, 2},       {Form::single, 1, 128, 2},
                                     {Form::cooperative, 1, 32, 2},  {Form::cooperative, 1, 64, 2},
                                     {Form::cooperative, 1, 128, 1}, {Form::cooperative, 1, 160, 1}};

std::vector<Tiling> all_tilings(bool can_stage, bool can_halo, int products) {
  std::vector<Tiling> all;
  const auto add = [&](const Tiling& tiling) {
    if (std::find(all.begin(), all.end(), tiling) == all.end()) all.push_back(tiling);
  };
  for (int has_halo = 0; has_halo <= (can_halo ? 1 : 0); ++has_halo) {
    for (const TileShape& tile : kLargeTiles) {
      // A halo's rows include padding, which a TMA store cannot skip.
      const int is_staged = can_stage && has_halo == 0 && tile.columns % (products * kChunk) == 0 ? 1 : 0;
      for (int multicast = 1; multicast <= (tile.blocks == 1 && tile.columns >= 128 ? 2 : 1); ++multicast) {
        add({tile.form, tile.row_tiles, tile.columns, tile.blocks, is_staged, 1, multicast, has_halo});
      }
    }
    for (const TileShape& tile : kSmallTiles) {
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        if (tile.columns / 8 % split == 0) add({tile.form, 1, tile.columns, tile.blocks, 0, split, 1, has_halo});
      }
    }
  }
  return all;
}

double real(int64_t value) { return static_cast<double>(value); }

/// A model of one launch, in clocks. Its constants are fitted to some 3,000 timings of tactics on common layers.
class CostModel {
 public:
  CostModel(const GemmConfig& config, Symbols symbols, const Target& target)
      : config_(config),
        tiling_(config.tiling),
        symbols_(symbols),
        target_(target),
        extent_(config.extent(symbols)),
        blocks_(extent_.clusters * tiling_.cluster()),
        loads_(ceil_div(extent_.loads, tiling_.split)),
        steps_(real(loads_ * config.taps_per_load())) {}

  double microseconds() const {
    if (extent_.items == 0) return kLaunchCost;
    // Work on different units overlaps, but never perfectly, so this is a smooth maximum.
    double sum = 0;
    for (const double clocks :
         {compute_clocks(), block_load_clocks(), l2_load_clocks(), latency_clocks(), dram_clocks()})
      sum += std::pow(clocks, 4);
    return kLaunchCost + copy_microseconds() + (overhead() + std::pow(sum, 0.25)) / kClocksPerMicrosecond;
  }

 private:
  static constexpr double kClocksPerMicrosecond = 1750;

  double rounds() const { return real(ceil_div(extent_.items, extent_.clusters)); }
  /// Clusters of whole multiprocessors, unless they are pairs, cannot fill the GPU.
  int usable_multiprocessors() const {
    return tiling_.blocks == 1 && tiling_.split > 2 ? target_.multiprocessors * 10 / 11 : target_.multiprocessors;
  }
  /// The tiles that the busiest multiprocessor computes.
  double tiles_each() const {
    const bool shares = tiling_.split > 1 || tiling_.blocks > 1;
    return real(extent_.parts) *
           (shares ? real(ceil_div(extent_.items * tiling_.cluster(), usable_multiprocessors())) : rounds());
  }
  double area() const { return tiling_.rows() * tiling_.columns; }

  /// The columns that a second GEMM moves for each row.
  int64_t second_gemm_traffic() const {
    return config_.second_gemm ? config_.second_gemm_columns * (1 + (config_.second_gemm->residual ? 1 : 0) +
                                                                std::ssize(config_.second_gemm->strided))
                               : 0;
  }

  /// The clocks of one tile's epilogue.
  double epilogue_clocks() const {
    double each = (tiling_.is_staged != 0 ? 3.5 : 4.8) + (config_.output.residual ? 1.3 : 0) +
                  (config_.shortcut ? 3.5 : 0) + 6.8 * real(std::ssize(config_.output.strided));
    for (const Instruction& instruction : config_.gemm.epilogue.expr.code()) {
      if (info(instruction.opcode).is_costly) each += 2;
    }
    const double columns =
        real(config_.result_columns()) / tiling_.split + config_.second_gemm_columns / real(extent_.parts);
    return tiling_.row_tiles * columns * each * (tiling_.form == Form::cooperative ? 1.42 : 1);
  }

  /// The clocks for which one step keeps other warpgroups off the tensor cores.
  double step_clocks() const {
    const double instructions = tiling_.rows() * config_.row_bytes / 2048.0;
    // An instruction reads both operands from shared memory, which bounds narrow tiles.
    if (!config_.gemm.splits_operands())
      return instructions * std::max(tiling_.columns / 2, 16 + tiling_.columns / 4) + 4;
    return 3 * instructions * std::max(tiling_.columns / 2, 16) + (tiling_.form == Form::ping_pong ? pause() : 0);
  }
  /// The clocks of each step that a warpgroup spends on splitting operands and adding up partial sums.
  double pause() const { return tiling_.row_tiles * (150 + config_.row_bytes + tiling_.columns); }
  double step_latency() const {
    if (!config_.gemm.splits_operands()) return 169;
    return tiling_.form == Form::ping_pong ? 0 : step_clocks() / tiling_.groups() + pause();
  }

  double compute_clocks() const {
    const double step = step_clocks();
    const double second_gemm = area() * config_.second_gemm_columns / 2048;
    const double busy = tiles_each() * (steps_ * step + second_gemm);
    const double lanes = tiling_.form == Form::ping_pong || tiling_.blocks > 1 ? 2 : 1;
    const double serial =
        std::ceil(tiles_each() / lanes) * (steps_ * std::max(step, step_latency()) + second_gemm + epilogue_clocks()) -
        epilogue_clocks();
    // A long run at full power lowers the clock.
    return (std::max(busy, serial) + tiles_each() * 200) * (busy > 20000 ? 1.07 : 1) * (config_.halo ? 1.08 : 1);
  }

  double weight_bytes() const {
    return (steps_ * config_.weight_parts() * config_.row_bytes + config_.second_gemm_columns * 2) * tiling_.columns;
  }

  /// One tile's traffic, in bytes weighted by how slowly they move, with weights shared among `sharers` blocks.
  double traffic(double sharers) const {
    if (config_.holds_weights && extent_.clusters % extent_.column_tiles == 0) sharers = rounds();
    const double direct = real(std::ssize(config_.output.strided)) + (tiling_.is_staged != 0 ? 0 : 1);
    const double staged = tiling_.is_staged + (config_.output.loads_residual() ? 1 : 0);
    return real(loads_) * config_.pieces * config_.piece_rows * 260 + weight_bytes() / sharers +
           real(tiling_.rows() * config_.result_columns()) / tiling_.split * 2 * (staged + 3 * direct) +
           real(tiling_.rows() * second_gemm_traffic() * 2 / extent_.parts);
  }

  double block_load_clocks() const {
    const double early = std::min(weight_bytes(), real(config_.weight_stages) * tiling_.columns * config_.row_bytes);
    return (tiles_each() * traffic(1) - (tiling_.blocks > 1 ? early / 4 : 0)) / 142;
  }
  double l2_load_clocks() const {
    return real(extent_.items * tiling_.cluster() * extent_.parts) * traffic(tiling_.multicast) / 8800;
  }
  /// Latency: each lap of the input stages waits for one round trip to L2.
  double latency_clocks() const { return real(extent_.parts * loads_) * rounds() / config_.input_stages * 1060; }

  double input_bytes(size_t source) const {
    return real(product(eval(config_.inputs[source].loaded.shape, symbols_)) * config_.element_bytes());
  }

  double dram_clocks() const {
    const int64_t passes = (config_.gemm.epilogue.is_stored() ? 1 : 0) + (config_.output.loads_residual() ? 1 : 0) +
                           std::ssize(config_.output.strided);
    double bytes = real(extent_.batches * config_.gemm.rows().eval(symbols_) *
                        (extent_.columns * passes + second_gemm_traffic()) * config_.element_bytes());
    for (size_t source = 0; source < config_.inputs.size(); ++source) bytes += input_bytes(source);
    return std::max(0.0, bytes - real(static_cast<int64_t>(target_.l2_bytes)) / 4) / target_.bytes_per_microsecond *
           kClocksPerMicrosecond;
  }

  double overhead() const {
    double clocks = epilogue_clocks() + (tiling_.blocks == 1 ? 200 : 0) + tiling_.is_staged * 170 +
                    (tiling_.multicast > 1 ? 530 : 0);
    if (tiling_.split == 1) return clocks;
    const double sent = real(std::min<int64_t>(tiling_.rows(), 2 * extent_.rows)) * tiling_.columns * 4;
    // Clusters cannot fill every multiprocessor, so a nearly full grid doubles up on some.
    return clocks + sent / 16 * real(ceil_div(blocks_, target_.multiprocessors)) +
           (blocks_ * 7 > target_.multiprocessors * 6 ? 800 : 0);
  }

  /// The microseconds of the launches that first copy operands which TMA cannot read.
  double copy_microseconds() const {
    const auto copy = [&](double bytes) { return kLaunchCost + 3 * bytes / target_.bytes_per_microsecond; };
    const double weights = real(extent_.batches * extent_.steps * extent_.columns * config_.row_bytes);
    return (config_.inputs[0].copy != InputAccess::Copy::none ? copy(input_bytes(0)) : 0) +
           (config_.gemm.sources[0].has_known_weights() || !config_.mapped_weights.empty() ? 0 : copy(weights));
  }

  const GemmConfig& config_;
  const Tiling& tiling_;
  Symbols symbols_;
  const Target& target_;
  Extent extent_;
  int64_t blocks_, loads_;
  double steps_;
};

/// A number for the tiling's kind: its schedule, staging, halo, multicast and split-K, but not its sizes.
int kind_of(const Tiling& tiling) {
  return (((static_cast<int>(tiling.form) * 2 + tiling.is_staged) * 2 + tiling.has_halo) * 2 + tiling.multicast - 1) *
             2 +
         (tiling.split > 1);
}

}  // namespace

double estimated_microseconds(const GemmConfig& config, Symbols symbols, const Target& target) {
  return CostModel(config, symbols, target).microseconds();
}

std::vector<Tactic> choose_tactics(const GemmDesc& gemm, Symbols symbols, const Target& target) {
  const bool can_stage = output_access(gemm, gemm.epilogue, true, false).has_value();
  const std::optional<InputAccess> access = input_access(gemm, gemm.sources[0]);
  if (!access) return {};
  std::vector<Tactic> all;
  for (const Tiling& tiling : all_tilings(can_stage, halo_grid(*access).has_value(), gemm.gate ? 2 : 1)) {
    const std::optional<GemmConfig> config = make_config(gemm, tiling, target);
    if (!config) continue;
    Tactic& tactic = all.emplace_back();
    tactic.variant = tiling.name();
    tiling.store(tactic);
    tactic.cost = estimated_microseconds(*config, symbols, target);
  }
  std::stable_sort(all.begin(), all.end(), [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; });

  if (all.empty()) return {};
  constexpr size_t kCheapest = 6;
  constexpr double kMostTimedCost = 1.3;
  const double cheapest = all.front().cost;
  std::vector<Tactic> chosen;
  std::set<int> seen;
  for (Tactic& tactic : all) {
    const bool is_first_of_its_kind = seen.insert(kind_of(Tiling::of(tactic))).second;
    // The cost model ranks tilings well within a kind and badly across kinds, so the best of each kind is timed. Each
    // costs a compilation, so those far behind are not forced.
    tactic.must_be_timed = is_first_of_its_kind && tactic.cost <= kMostTimedCost * cheapest;
    if (is_first_of_its_kind || chosen.size() < kCheapest) chosen.push_back(std::move(tactic));
  }
  return chosen;
}

}  // namespace camshaft::core::cuda::wgmma
