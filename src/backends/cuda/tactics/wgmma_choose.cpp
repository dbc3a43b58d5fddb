#include "backends/cuda/tactics/wgmma_choose.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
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

/// For layers with too few tiles to fill the GPU. They store directly, and may split the depth.
constexpr TileShape kSmallTiles[] = {
    {Form::single, 1, 16, 2},      {Form::single, 1, 32, 2},      {Form::single, 1, 48, 2},
    {Form::single, 1, 64, 2},      {Form::single, 1, 96, 2},      {Form::single, 1, 128, 2},
    {Form::cooperative, 1, 32, 2}, {Form::cooperative, 1, 64, 2}, {Form::cooperative, 1, 128, 1}};

std::vector<Tiling> all_tilings(bool can_stage) {
  std::vector<Tiling> all;
  for (const int has_halo : {0, 1}) {
    for (const TileShape& tile : kLargeTiles) {
      const int is_staged = can_stage && has_halo == 0 && tile.columns >= 64;
      for (int multicast = 1; multicast <= (tile.blocks == 1 && tile.columns >= 128 ? 2 : 1); ++multicast) {
        if (tile.form == Form::single && is_staged == 0) continue;  // The small tiles have these.
        if (tile.form == Form::cooperative && is_staged == 0 && tile.row_tiles == 1 &&
            tile.columns * tile.blocks == 128 && multicast == 1)
          continue;
        all.push_back({tile.form, tile.row_tiles, tile.columns, tile.blocks, is_staged, 1, multicast, has_halo});
      }
    }
    for (const TileShape& tile : kSmallTiles) {
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        if (tile.columns / 8 % split == 0)
          all.push_back({tile.form, 1, tile.columns, tile.blocks, 0, split, 1, has_halo});
      }
    }
  }
  return all;
}

/// A smooth maximum: work on different units overlaps, but never perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// The clocks that a warpgroup takes to finish 64 rows.
double finishing_clocks(const Finish& finish, const OutputAccess& access, double columns, bool is_staged) {
  double instructions = (is_staged ? 1.5 : 4) + 3.0 * static_cast<double>(access.strided.size());
  for (const Instruction& instruction : finish.expr.code()) {
    instructions += instruction.opcode >= Opcode::sqrt && instruction.opcode <= Opcode::silu ? 8 : 0.7;
  }
  return columns / 2 * instructions * 1.5;
}

double estimate(const Plan& plan, Symbols symbols, const Target& target) {
  constexpr double kClocksPerMicrosecond = 1650, kBlockBytesPerClock = 55, kL2BytesPerClock = 3200;
  const Tiling& tiling = plan.tiling;
  const Product& product = plan.product;
  const Extent extent = plan.extent(symbols);
  const auto real = [](auto value) { return static_cast<double>(value); };
  if (extent.items == 0) return kLaunchCost;
  const int64_t blocks = extent.clusters * tiling.cluster(), rounds = ceil_div(extent.items, extent.clusters);
  const double tiles = real(extent.items * tiling.cluster() * extent.parts);
  const double tiles_each = real(extent.parts * (tiling.split > 1 || tiling.blocks > 1
                                                     ? ceil_div(extent.items * tiling.cluster(), target.multiprocessors)
                                                     : rounds));
  const double loads = real(ceil_div(extent.loads, tiling.split)), steps = loads * real(plan.taps_per_load());
  const double rows = tiling.rows(), columns = tiling.columns, follower = plan.follower_columns;

  // An instruction reads both operands from shared memory, which bounds narrow tiles.
  const double step_clocks = rows / 64 * plan.row_bytes / 32 * std::max(columns / 2, 16 + columns / 4);
  const double multiply = steps * std::max(step_clocks + 15, 100.0) + rows * columns * follower / 2048;

  const double input_bytes = loads * plan.pieces * plan.piece_rows * std::max(plan.row_bytes, 96);
  const double weight_bytes = (steps * plan.row_bytes + follower * 2) * columns;
  const double weight_share = plan.holds_weights && extent.clusters % extent.column_tiles == 0 ? 1 / real(rounds) : 1;
  const double early_bytes =
      tiling.blocks > 1 ? std::min(weight_bytes, real(plan.weight_stages) * columns * plan.row_bytes) : 0;
  const double output_bytes =
      rows * columns / tiling.split * 2 *
      ((tiling.is_staged != 0 ? 1 : 1.5) + real(plan.output.residual.has_value()) + real(plan.output.strided.size()));
  const double block_traffic =
      (tiles_each * (input_bytes + weight_bytes * weight_share + output_bytes) - early_bytes) / kBlockBytesPerClock;
  const double l2_traffic = (tiles * (input_bytes + weight_bytes * weight_share / tiling.multicast + output_bytes) -
                             early_bytes * real(blocks) / 2) /
                            kL2BytesPerClock;

  double finish =
      tiling.row_tiles * finishing_clocks(product.finish, plan.output, columns / tiling.split, tiling.is_staged != 0);
  if (plan.follower)
    finish += finishing_clocks(product.follower->finish, *plan.follower, follower, true) / real(extent.parts);
  finish = 200 + finish * (tiling.form == Form::cooperative ? 1.4 : 1);
  const bool hides_finish = tiling.form == Form::ping_pong || tiling.blocks > 1;
  const double compute = tiles_each * (hides_finish ? std::max(multiply, (multiply + finish) / 2) : multiply + finish) -
                         (hides_finish ? 0 : finish);

  double bytes =
      real(extent.batches * extent.rows) *
      (real(extent.columns) * (real(product.finish.is_stored) + real(plan.output.residual.has_value())) + follower) * 2;
  double copies = 0;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const double input = real(element_count(plan.inputs[i].loaded.shape).eval(symbols)) * plan.element_bytes();
    bytes += input;
    if (plan.inputs[i].copy != InputAccess::Copy::none)
      copies += kLaunchCost + 4 * input / target.bytes_per_microsecond;
  }
  if (!has_known_weights(product.sources[0]))
    copies += kLaunchCost +
              4 * real(extent.batches * extent.steps * extent.columns * plan.row_bytes) / target.bytes_per_microsecond;
  const double memory =
      std::max(0.0, bytes - real(target.l2_bytes) / 4) / target.bytes_per_microsecond * kClocksPerMicrosecond;

  double latency = 900 + finish + (tiling.blocks == 1 ? 900 : 0) + (tiling.is_staged != 0 ? 300 : 0) +
                   (tiling.multicast > 1 ? 300 : 0);
  if (tiling.split > 1) latency += (250 + rows * columns * 4 / 32) * real(ceil_div(blocks, target.multiprocessors));
  if (blocks > target.multiprocessors) latency += 400;
  return kLaunchCost + copies +
         (latency + overlapped({compute, block_traffic, l2_traffic, memory})) / kClocksPerMicrosecond;
}

/// Tilings with equal features share their strengths and weaknesses.
int features(const Tiling& tiling) {
  return (((static_cast<int>(tiling.form) * 2 + tiling.is_staged) * 2 + tiling.has_halo) * 2 + tiling.multicast - 1) *
             2 +
         (tiling.split > 1);
}

}  // namespace

std::vector<Tactic> choose_tactics(const Product& product, Symbols symbols, const Target& target) {
  const bool can_stage = output_access(product.finish, product.batch_axes, true, false).has_value();
  const std::optional<InputAccess> access = input_access(product, product.sources[0]);
  if (!access) return {};
  const bool can_halo = halo_grid(*access).has_value();
  std::vector<Tactic> all;
  for (const Tiling& tiling : all_tilings(can_stage)) {
    if (tiling.has_halo != 0 && !can_halo) continue;
    const std::optional<Plan> plan = make_plan(product, tiling, target);
    if (!plan) continue;
    Tactic& tactic = all.emplace_back();
    tiling.store(tactic);
    tactic.cost = estimate(*plan, symbols, target);
  }
  std::stable_sort(all.begin(), all.end(), [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; });
  if (std::getenv("WGMMA_ALL") != nullptr) return all;

  constexpr size_t kCheapest = 5;
  std::vector<Tactic> chosen;
  std::set<int> seen;
  for (Tactic& tactic : all) {
    if (seen.insert(features(Tiling::of(tactic))).second || chosen.size() < kCheapest)
      chosen.push_back(std::move(tactic));
  }
  return chosen;
}

}  // namespace camshaft::core::cuda::wgmma
