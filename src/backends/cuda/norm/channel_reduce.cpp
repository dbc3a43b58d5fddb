// Global pooling, and group and instance norms, of channels-last tensors
// (norm/channel_reduce.cuh and norm/group_norm.cuh).
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/family.h"
#include "backends/cuda/norm/regrouped_reduction.h"
#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

using Kind = ops::Reduce::Kind;

constexpr int kThreads = 256;
/// Loads that a thread has in flight.
constexpr int kBatch = 8;
constexpr int kMostParts = 512;

struct Knobs {
  int lanes;
  /// Zero where the number of pixels is dynamic, and then each launch aims for `wanted_blocks`.
  int parts, wanted_blocks;
  /// Not zero for a group norm in one launch, whose parts are a cluster.
  int cluster_threads;
  /// For that, the most pixels that a thread has, if they fit in its registers.
  int held;
};

struct Channels {
  Reduction reduction;
  Dim group;  ///< Neighbouring channels that share a norm's statistics.

  const Dim& images() const { return reduction.shape[0]; }
  Dim pixels() const { return reduction.shape[1] * reduction.shape[2]; }
  const Dim& count() const { return reduction.shape[3]; }
  Dim tiles(const Knobs& knobs) const { return images() * ceil_div(count(), knobs.lanes * reduction.width()); }
  /// How many blocks share one tile's pixels.
  Dim parts(const Knobs& knobs) const {
    if (knobs.parts > 0) return knobs.parts;
    // Merging a wide group's parts is slow, so each part must have more pixels to pay for it.
    const Dim worthwhile = floor_div(pixels(), ceil_div(group, 16) * (kThreads / knobs.lanes * kBatch));
    return max(min(min(ceil_div(Dim(knobs.wanted_blocks), tiles(knobs)), worthwhile), kMostParts), 1);
  }
  Dim blocks(const Knobs& knobs) const { return tiles(knobs) * parts(knobs); }
  /// How many lanes merge one group's parts.
  int merge_lanes(const Knobs& knobs) const {
    const int64_t summaries = std::min<int64_t>(group.upper(), 256) * (knobs.parts > 0 ? knobs.parts : kMostParts);
    return static_cast<int>(std::bit_floor(std::clamp<uint64_t>(summaries / 4, 1, 32)));
  }
};

/// Matches axes that are, in order: kept, reduced, kept, and for a norm reduced again.
std::optional<Channels> as_channels(const Problem& problem) {
  const auto* reduce = problem.op.as<ops::Reduce>();
  const auto* norm = problem.op.as<ops::Norm>();
  if (reduce != nullptr ? reduce->kind == Kind::product : norm == nullptr) return std::nullopt;
  const Ints& axes = reduce != nullptr ? reduce->axes : norm->axes;
  const Shape& shape = problem.inputs[0].shape;
  AxisGroup groups[] = {{{}, 1}, {{}, 2}, {{}, 1}};
  Dim group = 1;
  int run = 0;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (std::count(axes.begin(), axes.end(), axis) != run % 2) ++run;
    if (run > (norm != nullptr ? 3 : 2)) return std::nullopt;
    groups[std::min(run, 2)].axes.push_back(axis);
    if (run == 3) group = group * shape[axis];
  }
  if (run < 2) return std::nullopt;
  std::optional<Reduction> reduction = Reduction::over(problem, groups);
  if (!reduction || reduction->operands[0].strides.back() != 1) return std::nullopt;
  return Channels{std::move(*reduction), group};
}

double cost_of(const Problem& problem, const Channels& channels, const Knobs& knobs, Symbols symbols,
               const Target& target) {
  const bool is_norm = problem.op.is<ops::Norm>();
  const int slices = kThreads / knobs.lanes;
  const int64_t parts = channels.parts(knobs).eval(symbols);
  const int64_t blocks = channels.blocks(knobs).eval(symbols);
  const int64_t waves = ceil_div(blocks, 4 * target.multiprocessors);
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond * (is_norm ? 1.5 : 1);
  const int64_t trips = ceil_div(channels.pixels().eval(symbols), parts * slices * kBatch) * (is_norm ? 2 : 1);
  const double latency = waves * (0.7 * trips + slices * (is_norm ? 0.02 : 0.004));
  const double idle = std::max(1., 0.5 * target.multiprocessors / std::max<int64_t>(blocks, 1));
  const double merged = static_cast<double>(channels.group.eval(symbols) * parts);
  const double summaries = 32. * parts * (channels.images() * channels.count()).eval(symbols);
  const double merging = kLaunchCost + 0.6 * std::ceil(merged / 256) + 2 * summaries / target.bytes_per_microsecond;
  const double launches = (is_norm ? 2 : 1) * kLaunchCost + (is_norm || parts > 1 ? merging : 0);
  return launches + std::max(latency, memory * idle) + latency / 4 + memory / knobs.lanes / 2;
}

/// A small group norm is bound by its three launches, so these take one.
std::vector<Tactic> one_launch_tactics(const Problem& problem, const Channels& channels, Symbols symbols,
                                       const Target& target) {
  constexpr int64_t kFewestChannels = 16, kMostLanes = 64;
  constexpr double kBlockBytesPerMicrosecond = 60'000;
  if (!channels.group.is_static() || channels.group.value() < 2) return {};
  const int width = channels.reduction.width();
  const int64_t tile = round_up(kFewestChannels, std::lcm(channels.group.value(), width));
  if (tile / width > kMostLanes) return {};
  const auto lanes = static_cast<int>(tile / width);
  const int64_t most_held = 16 / std::max<int64_t>(std::ssize(loaded_operands(channels.reduction.prologue)), 1);
  std::vector<Tactic> tactics;
  for (int parts = 1; parts <= (target.chip.has(Chip::kClusters) ? 8 : 1); parts *= 2) {
    const int64_t each = ceil_div(channels.pixels().eval(symbols), parts * (kThreads / lanes));
    const bool holds = channels.pixels().is_static() && each > 0 && each <= most_held;
    const Knobs knobs{lanes, parts, 0, holds || each <= 2 ? kThreads : 2 * kThreads,
                      holds ? static_cast<int>(each) : 0};
    const int64_t blocks = std::max<int64_t>(channels.blocks(knobs).eval(symbols), 1);
    const double share = static_cast<double>(ceil_div(blocks, target.multiprocessors)) / static_cast<double>(blocks);
    const double bytes = problem.bytes(symbols) * (holds ? 1 : 1.5);
    const double moving = std::max(bytes * share / kBlockBytesPerMicrosecond, bytes / target.bytes_per_microsecond);
    const double cost = kLaunchCost + (holds ? 0.3 : 2) + (parts > 1 ? 0.5 : 0) + 1.2 * moving;
    const std::string kind = holds ? "held" : fmt::format("threads{}", knobs.cluster_threads);
    tactics.push_back(tactic_with(knobs, fmt::format("one_launch_parts{}_{}", parts, kind), cost));
  }
  return cheapest(std::move(tactics), 3);
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Channels> channels = as_channels(problem);
  if (!channels) return {};
  const int64_t pieces = ceil_div(channels->count().eval(symbols), channels->reduction.width());
  std::vector<Tactic> tactics;
  const auto add = [&](const Knobs& knobs, std::string variant) {
    tactics.push_back(tactic_with(knobs, std::move(variant), cost_of(problem, *channels, knobs, symbols, target)));
  };
  for (const int lanes : {2, 4, 8, 16, 32}) {
    if (lanes > 2 && lanes >= 2 * pieces) break;
    if (!channels->pixels().is_static()) {
      add({lanes, 0, 4 * target.multiprocessors}, fmt::format("lanes{}_adaptive", lanes));
      continue;
    }
    const int64_t most_parts = std::clamp<int64_t>(channels->pixels().value() / (kThreads / lanes * 2), 1, kMostParts);
    for (int parts = 1; parts <= most_parts; parts *= 2)
      add({lanes, parts}, fmt::format("lanes{}_parts{}", lanes, parts));
  }
  tactics = cheapest(std::move(tactics), 4);
  std::ranges::move(one_launch_tactics(problem, *channels, symbols, target), std::back_inserter(tactics));
  return tactics;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const auto knobs = knobs_of<Knobs>(tactic);
  const Channels channels = as_channels(problem).value();
  const auto* norm = problem.op.as<ops::Norm>();
  const Kind kind = norm != nullptr ? Kind::sum : problem.op.as<ops::Reduce>()->kind;
  const Dim parts = channels.parts(knobs);
  const Dim merges = norm != nullptr ? Dim(1) : is_at_most(2, parts);
  const bool is_one_launch = knobs.cluster_threads > 0;
  KernelSpec spec = four_axes_spec(is_one_launch ? "norm/group_norm.cuh" : "norm/channel_reduce.cuh");
  spec.define("kThreads", is_one_launch ? knobs.cluster_threads : kThreads);
  spec.define("kClusterParts", is_one_launch ? knobs.parts : 0);
  spec.define("kBatch", norm != nullptr || problem.inputs.size() > 2 ? kBatch / 2 : kBatch);
  spec.define("kLanes", knobs.lanes);
  spec.define("kWidth", channels.reduction.width());
  spec.define("kMean", kind == Kind::mean);
  spec.define("kLargest", kind == Kind::max);
  spec.define("kSmallest", kind == Kind::min);
  spec.define("kNorm", norm != nullptr);
  spec.define("kCenter", norm != nullptr && norm->center);
  spec.define_real("kEpsilon", norm != nullptr ? norm->epsilon : 0);
  channels.reduction.describe(spec);
  spec.add("out", tensor(channels.reduction.operands.back()));
  spec.size("images", channels.images());
  spec.size("pixels", channels.pixels());
  spec.size("columns", channels.reduction.shape[2]);
  spec.size("channels", channels.count());
  spec.size("parts", parts);
  if (is_one_launch) {
    spec.define("kHeld", knobs.held);
    spec.define("kGroup", channels.group.value());
    spec.declare_global(cluster_macro(knobs.parts));
    spec.add_stage({"group_norm", channels.blocks(knobs), knobs.cluster_threads});
    return {spec};
  }
  spec.define("kMergeLanes", channels.merge_lanes(knobs));
  spec.size("group", channels.group);
  const Dim columns = channels.images() * channels.count();
  spec.pointer("scratch", "char", BufferRef::workspace());
  spec.use_workspace(merges * columns * (parts * 16 + 8));
  spec.add_stage({"summarise", channels.blocks(knobs), kThreads});
  const Dim merging_blocks = ceil_div(floor_div(columns, channels.group), kThreads / channels.merge_lanes(knobs));
  if (merges != 0) spec.add_stage({"merge_parts", merges * merging_blocks, kThreads});
  if (norm != nullptr) spec.add_stage({"normalise", channels.blocks(knobs), kThreads});
  return {spec};
}

}  // namespace

extern const Family channel_reduce_family = {"channel_reduce", tactics, specs};

}  // namespace camshaft::core::cuda
