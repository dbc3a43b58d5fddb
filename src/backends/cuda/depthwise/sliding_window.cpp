// Depthwise convolution and pooling (depthwise/sliding_window.cuh).
#include <algorithm>

#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "backends/cuda/operands/window.h"
#include "base/error.h"
#include "ops/conv.h"

namespace camshaft::core::cuda {
namespace {

using Kind = ops::Pool::Kind;

constexpr int kThreads = 128;
constexpr int64_t kMaxTapColumns = 64, kMaxSpan = 160, kMaxUnrolledTaps = 49;
/// A larger window would need a compensated sum to stay accurate.
constexpr int64_t kMaxTaps = 4096;

struct Tile {
  int width, rows, columns;

  Dim count(const Planar& planar) const {
    const Shape& out = planar.out().shape;
    return out[0] * ceil_div(out[1], rows) * ceil_div(out[2], columns) * floor_div(out[3], width);
  }
};

bool takes(const Problem& problem, const Planar& planar) {
  const DType type = planar.x().dtype;
  if (planar.across().taps > kMaxTapColumns || planar.taps() > kMaxTaps) return false;
  if (const auto* pool = problem.op.as<ops::Pool>()) {
    return is_common_float(type) || (pool->kind == Kind::max && (type == DType::i8 || type == DType::u8));
  }
  return planar.is_depthwise() && is_common_float(type);
}

int64_t span(const WindowAxis& axis, int64_t outputs, int64_t taps) {
  return (outputs - 1) * axis.stride + (taps - 1) * axis.dilation + 1;
}

bool is_unrolled(const Planar& planar) {
  return planar.taps() <= kMaxUnrolledTaps && span(planar.down(), 1, planar.down().taps) <= kMaxSpan / 4;
}

/// Nothing if the tile would not fit in registers, or would make too much code.
std::optional<double> cost_of(const Problem& problem, const Planar& planar, const Tile& tile, Symbols symbols,
                              const Target& target) {
  const int64_t tap_rows = is_unrolled(planar) ? planar.down().taps : 1, passes = planar.down().taps / tap_rows;
  const int64_t span_rows = span(planar.down(), tile.rows, tap_rows);
  const int64_t span_columns = span(planar.across(), tile.columns, planar.across().taps);
  const int64_t outputs = tile.rows * tile.columns, taps = tap_rows * planar.across().taps;
  const int64_t loads =
      std::min(span_rows, tile.rows * tap_rows) * std::min(span_columns, tile.columns * planar.across().taps);
  const int64_t weights = planar.groups > 0 ? taps : 0, registers = (outputs + weights) * tile.width;
  if (registers > 160 || outputs * taps * tile.width > 3000 || std::max(span_rows, span_columns) > kMaxSpan)
    return std::nullopt;

  // The instructions of one thread. A narrow load occupies L1 for as long as a wide one.
  const double work = 60 + passes * ((loads + weights) * (tile.width + 4) + outputs * taps * tile.width) +
                      outputs * (3 * tile.width + 4);
  const double threads = static_cast<double>(tile.count(planar).eval(symbols));
  const double compute = 2.2 * threads * work / target.fp32_flops_per_microsecond;
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond * (1 + registers / 1000.);
  // With few channels to a thread, the compiler keeps too few loads in flight.
  const double latency = work / 1500 + 0.2 * passes + (tile.width == 1 ? 0.01 * loads : 0);
  return kLaunchCost + latency + std::max(memory, compute) + std::min(memory, compute) / 3;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Planar> planar = Planar::of(problem, bound_operands(problem));
  if (!planar || !takes(problem, *planar)) return {};
  const int widest = dividing_power(planar->x().shape[3], static_cast<int>(16 / size_of(planar->x().dtype)));
  const Ints out = eval(planar->out().shape, symbols);
  constexpr std::pair<int, int> kShapes[] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4},
                                             {4, 4}, {1, 7}, {2, 7}, {4, 7}, {1, 8}};
  std::vector<Tactic> tactics;
  for (int width = widest; width >= 1; width /= 2) {
    for (const auto& [rows, columns] : kShapes) {
      const Tile tile{width, rows, columns};
      if ((rows > 1 && rows > out[1]) || (columns > 1 && columns > out[2])) continue;
      if (const std::optional<double> cost = cost_of(problem, *planar, tile, symbols, target)) {
        tactics.push_back(tactic_with(tile, fmt::format("{}x{}x{}", rows, columns, width), *cost));
      }
    }
  }
  return cheapest(std::move(tactics), 3);
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const auto tile = knobs_of<Tile>(tactic);
  const Planar planar = Planar::of(problem, bound_operands(problem)).value();
  const auto* pool = problem.op.as<ops::Pool>();
  KernelSpec spec = four_axes_spec("depthwise/sliding_window.cuh");
  spec.define_type("T", planar.x().dtype);
  spec.define("kThreads", kThreads);
  spec.define("kWidth", tile.width);
  spec.define("kTileRows", tile.rows);
  spec.define("kTileColumns", tile.columns);
  spec.define("kUnrolled", is_unrolled(planar));
  spec.define("kConvolves", pool == nullptr);
  spec.define("kMax", pool != nullptr && pool->kind == Kind::max);
  spec.define("kCountsPadding", pool != nullptr && pool->kind == Kind::mean_with_padding);
  add_window(spec, planar.window, planar.x(), planar.out());
  spec.size("bottom", planar.down().after);
  spec.size("right", planar.across().after);
  spec.size("channels", planar.x().shape[3]);
  spec.size("tiles", tile.count(planar));
  spec.add("x", tensor(planar.x()));
  spec.add("out", tensor(planar.out()));
  spec.add("epilogue", stored_expression(problem.epilogue, planar.operands));
  const BufferRef weights = spec.pack([planar](Constants constants, Symbols, Bytes& packed) {
    if (planar.groups > 0) append(packed, gather_constant(planar.weights(), constants, {1, 2, 3, 0}));
  });
  spec.pointer("weights", "const T", weights);
  spec.add_stage({"sliding_window", ceil_div(tile.count(planar), kThreads), kThreads});
  return {spec};
}

}  // namespace

extern const Family sliding_window_family = {"sliding_window", tactics, specs};

}  // namespace camshaft::core::cuda
