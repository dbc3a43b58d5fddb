// MatMul, Conv and ConvTranspose on ordinary ALUs, for every type and stride.
#include <algorithm>
#include <cmath>

#include "backends/cuda/gemm/gemm_desc.h"
#include "backends/cuda/generic/gemm/patches.h"
#include "base/error.h"
#include "ir/expr_edit.h"
#include "ops/matmul.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kTileK = 16, kQuad = 4;
constexpr int64_t kLongestPlainSum = 4608;

void split_axis(View& view, size_t axis, const Dim& outer, const Dim& inner) {
  const Dim stride = view.strides[axis];
  insert_axis(view, axis, outer);
  view.strides[axis] = outer == 1 ? Dim(0) : stride * inner;
  view.shape[axis + 1] = inner;
  view.strides[axis + 1] = inner == 1 ? Dim(0) : stride;
}

/// How an operand is read: in vectors of `width` along K, or else along its rows.
struct Reading {
  bool is_k_major = true;
  int width = 1;
};

Reading best_reading(const Operand& factor, const std::vector<Ints>& groups) {
  const bool is_k_major = !has_fastest_axis(factor, groups[1]);
  return {is_k_major, widest_vector(factor, {groups, is_k_major ? 2U : 1U}, kQuad)};
}

/// A GEMM with its axes in the groups that the kernels count by. A convolution's groups are its batches.
struct GroupedGemm {
  explicit GroupedGemm(GemmDesc desc) : gemm(std::move(desc)) {
    Source& source = gemm.sources[0];
    const size_t last = gemm.epilogue.output.rank() - 1;
    if (source.window.empty()) {
      out = {axis_range(0, gemm.batch_axes), axis_range(gemm.batch_axes, last), axis_range(last, last + 1)};
      right = {out[0], axis_range(gemm.batch_axes, gemm.batch_axes + 1),
               axis_range(gemm.batch_axes + 1, source.weights.rank())};
      return;
    }
    const Shape taps(source.weights.shape.begin() + 1, source.weights.shape.end() - 1);
    patches = Patches{source.input, source.window, taps, source.channels(), source.is_transposed};
    const Dim columns = floor_div(source.weights.shape[0], source.groups);
    split_axis(source.weights, 0, source.groups, columns);
    gemm.epilogue.change_views([&](Bound& operand) { split_axis(operand, last, source.groups, columns); });
    out = {axis_range(last, last + 1), axis_range(0, last), axis_range(last + 1, last + 2)};
    right = {{0}, {1}, axis_range(2, last + 2)};
  }

  const Bound& input() const { return gemm.sources[0].input; }
  const Bound& weights() const { return gemm.sources[0].weights; }
  Dim batches() const { return positions(gemm.epilogue.output, out[0]); }
  Dim rows() const { return positions(gemm.epilogue.output, out[1]); }
  Dim columns() const { return positions(gemm.epilogue.output, out[2]); }
  Dim k_size() const { return positions(weights(), right[2]); }
  Dim results() const { return element_count(gemm.epilogue.output.shape); }
  DType result() const { return ops::product_type(gemm.element, weights().dtype); }
  Layout out_layout() const { return {out, 2, columns().divisible_by(kQuad) ? kQuad : 1}; }

  Reading left_reading() const {
    if (!patches) return best_reading(input(), out);
    return {true, dividing_power(patches->channels, patches->widest_vector(gemm.prologue ? 1 : kQuad))};
  }

  /// Adds the A and B operands, and the constants for summing over one of `parts` slices of K.
  void add_factors(KernelSpec& spec, Reading left_way, Reading right_way, int parts) const {
    spec.include("generic/gemm/factors.cuh");
    spec.declare_global(fmt::format("template <class T> using LeftFactor = {}<T>;\n", patches ? "Patches" : "Matrix"));
    spec.define_type("Result", result());
    spec.define("kLong", is_float(result()) && k_size().upper() / parts > kLongestPlainSum);
    Record left = patches ? patches->record(left_way.width, gemm.prologue.has_value())
                          : tensor(input(), {out, left_way.is_k_major ? 2U : 1U, left_way.width});
    if (gemm.prologue)
      left.add("prologue", expression(gemm.prologue->expr, Maths::exact, gemm.prologue->operands, {{Ints{3}}}));
    spec.add("left", left);
    spec.add("right", tensor(weights(), {right, right_way.is_k_major ? 2U : 1U, right_way.width}));
    spec.integer("k_size", k_size());
  }

  GemmDesc gemm;
  /// The output's (batch, row, column), which are also a plain input's (batch, row, K).
  std::vector<Ints> out;
  /// The weights' (batch, column, K).
  std::vector<Ints> right;
  std::optional<Patches> patches;
};

std::optional<GroupedGemm> grouped_gemm_of(const Problem& problem) {
  std::optional<GemmDesc> gemm;
  if (problem.links.empty()) gemm = GemmDesc::of(problem);
  if (problem.links.size() == 2) gemm = GemmDesc::of_preprocessed(problem);
  // Tensor cores take the other types of preprocessed image.
  if (!gemm || (gemm->prologue && gemm->element != DType::f32)) return std::nullopt;
  return GroupedGemm(std::move(*gemm));
}

struct Tile {
  int rows, columns, row_quads, column_quads;
  /// The share of the GPU's FP32 peak that it reaches on a large GEMM.
  double efficiency;

  int threads() const { return rows * columns / (row_quads * column_quads * kQuad * kQuad); }
};
/// The first serves the trusted tactic, and tensors that need 64-bit offsets.
constexpr Tile kTiles[] = {{64, 64, 1, 1, 0.5},   {128, 128, 2, 2, 0.67}, {128, 64, 2, 2, 0.66},
                           {64, 128, 2, 2, 0.67}, {128, 64, 2, 1, 0.61},  {64, 64, 2, 1, 0.61},
                           {128, 32, 1, 1, 0.46}, {32, 64, 1, 1, 0.46},   {16, 64, 1, 1, 0.32}};

struct Knobs {
  /// An index into `kTiles`, or `kDirect`.
  int tile, parts;
};
constexpr int kDirect = -1;

KernelSpec sum_of_parts_spec(const GroupedGemm& gemm, int parts, bool is_narrow) {
  const Layout layout = gemm.out_layout();
  const Dim blocks = ceil_div(gemm.results(), Dim(layout.width * kGeneralThreads));
  KernelSpec spec = general_spec("generic/gemm/sum_of_parts.cuh", is_narrow, blocks);
  spec.define_type("Result", gemm.result());
  spec.pointer("partials", "Wide<Result>", BufferRef::workspace());
  add_result(spec, gemm.gemm.epilogue, layout);
  spec.integer("parts", parts);
  spec.integer("count", gemm.results());
  spec.divisor("columns", gemm.columns());
  spec.divisor("rows", gemm.rows());
  spec.use_workspace(gemm.results() * parts * static_cast<int64_t>(size_of(widened(gemm.result()))));
  return spec;
}

KernelSpec tiled_spec(const GroupedGemm& gemm, const Tile& tile, int parts, bool is_narrow) {
  const Reading left = gemm.left_reading();
  const Reading right = best_reading(gemm.weights(), gemm.right);
  const Dim row_tiles = ceil_div(gemm.rows(), Dim(tile.rows));
  const Dim column_tiles = ceil_div(gemm.columns(), Dim(tile.columns));
  const Dim blocks = row_tiles * column_tiles * gemm.batches() * parts;
  KernelSpec spec = general_spec("generic/gemm/tiled_gemm.cuh", is_narrow, blocks, tile.threads());
  spec.define("kTileRows", tile.rows);
  spec.define("kTileColumns", tile.columns);
  spec.define("kRowQuads", tile.row_quads);
  spec.define("kColumnQuads", tile.column_quads);
  spec.define("kLeftIsKMajor", left.is_k_major);
  spec.define("kRightIsKMajor", right.is_k_major);
  // Zero leaves the number of registers to the compiler.
  spec.define("kResidentBlocks", tile.row_quads * tile.column_quads == 1 ? 0 : tile.threads() > 128 ? 2 : 3);
  gemm.add_factors(spec, left, right, parts);
  if (parts == 1) {
    add_result(spec, gemm.gemm.epilogue, gemm.out_layout());
  } else {
    const DType wide = widened(gemm.result());
    const Bound partials{{View::dense({gemm.batches() * parts, gemm.rows(), gemm.columns()}), wide},
                         BufferRef::workspace()};
    add_result(spec, {bare_acc(wide), {}, partials}, {{{0}, {1}, {2}}, 2, gemm.out_layout().width});
  }
  spec.integer("rows", gemm.rows());
  spec.integer("columns", gemm.columns());
  spec.integer("part_k_size", ceil_div(gemm.k_size(), Dim(parts * kTileK)) * kTileK);
  spec.divisor("column_tiles", column_tiles);
  spec.divisor("row_tiles", row_tiles);
  spec.divisor("batches", gemm.batches());
  return spec;
}

KernelSpec direct_spec(const GroupedGemm& gemm, bool is_narrow) {
  const Reading left = gemm.left_reading();
  const Reading reading{true, left.is_k_major ? left.width : 1};
  KernelSpec spec =
      general_spec("generic/gemm/direct_gemm.cuh", is_narrow, ceil_div(gemm.results(), Dim(kGeneralThreads)));
  gemm.add_factors(spec, reading, reading, 1);
  add_result(spec, gemm.gemm.epilogue, {gemm.out});
  spec.integer("count", gemm.results());
  spec.divisor("columns", gemm.columns());
  spec.divisor("batches", gemm.batches());
  return spec;
}

KernelSpecs gemm_specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const GroupedGemm gemm = grouped_gemm_of(problem).value();
  const auto [tile, parts] = knobs_of<Knobs>(tactic);
  KernelSpecs specs = {tile == kDirect ? direct_spec(gemm, true) : tiled_spec(gemm, kTiles[tile], parts, true)};
  if (parts > 1) specs.push_back(sum_of_parts_spec(gemm, parts, true));
  IndexRange range(problem);
  range.include(gemm.results() * parts);
  if (gemm.patches) gemm.patches->include_in(range);
  if (range.is_always_narrow()) return specs;
  // 64-bit positions make the large tiles spill, so only tensors that need them get them, with the plain tile.
  for (KernelSpec& spec : specs) spec.launch_only_if(Number([=](Symbols symbols) { return range.is_narrow(symbols); }));
  specs.push_back(tile == kDirect ? direct_spec(gemm, false) : tiled_spec(gemm, kTiles[0], 1, false));
  specs.back().launch_only_if(Number([=](Symbols symbols) { return !range.is_narrow(symbols); }));
  return specs;
}

struct Sizes {
  int64_t batches, rows, columns, k_size;

  double results() const { return static_cast<double>(batches * rows * columns); }
  int64_t tiles(const Tile& tile) const {
    return batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
  }
};

/// The microseconds of arithmetic on the busiest multiprocessor, which needs about eight warps to hide its waits.
double tiled_cost(const Sizes& sizes, const Tile& tile, int parts, const Target& target) {
  const auto blocks = static_cast<double>(ceil_div(sizes.tiles(tile) * parts, target.multiprocessors));
  const auto k_size = static_cast<double>(round_up(ceil_div(sizes.k_size, parts), kTileK) + 2 * kTileK);
  const double peak = target.fp32_flops_per_microsecond / target.multiprocessors;
  const double busy = blocks * 2 * tile.rows * tile.columns * k_size / (peak * tile.efficiency);
  const double waiting = k_size / kTileK * 0.45;
  const double summing = parts > 1 ? kLaunchCost + sizes.results() * parts * 8 / target.bytes_per_microsecond : 0;
  return std::hypot(busy, waiting) + summing;
}

std::vector<Tactic> gemm_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<GroupedGemm> gemm = grouped_gemm_of(problem);
  if (!gemm) return {};
  const Sizes sizes{gemm->batches().eval(symbols), gemm->rows().eval(symbols), gemm->columns().eval(symbols),
                    gemm->k_size().eval(symbols)};
  const double memory = streaming_cost(problem, symbols, target, 1);
  const auto tiled = [&](int index, int parts) {
    const Tile& tile = kTiles[index];
    const std::string suffix = parts > 1 ? fmt::format("_split{}", parts) : "";
    return tactic_with(Knobs{index, parts},
                       fmt::format("{}x{}_threads{}{}", tile.rows, tile.columns, tile.threads(), suffix),
                       memory + tiled_cost(sizes, tile, parts, target));
  };

  Tactic plain = tiled(0, 1);
  if (sizes.columns <= 8) {
    const double each = sizes.results() * 60 / target.fp32_flops_per_microsecond + 0.05;
    plain = tactic_with(Knobs{kDirect, 1}, "direct", memory + each * static_cast<double>(sizes.k_size));
  }
  plain.trusted = problem.links.empty();

  // Large tiles of 8-byte sums would not fit in registers or shared memory.
  const int tile_count = size_of(gemm->result()) == 8 ? 1 : static_cast<int>(std::size(kTiles));
  std::vector<Tactic> candidates;
  for (int index = 0; index < tile_count; ++index) {
    const auto cost_with = [&](int parts) { return tiled_cost(sizes, kTiles[index], parts, target); };
    constexpr int kParts[] = {1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 512, 1024};
    const Tactic best = tiled(index, *std::ranges::min_element(kParts, {}, cost_with));
    if (best.variant != plain.variant && best.cost < 1.3 * plain.cost) candidates.push_back(best);
  }
  // Tensor cores take most narrow types, so those are not worth much compiling.
  std::vector<Tactic> tactics = cheapest(std::move(candidates), gemm->gemm.element == DType::f32 ? 5 : 1);
  tactics.insert(tactics.begin(), plain);
  return tactics;
}

}  // namespace

extern const Family general_gemm_family = {"product", gemm_tactics, gemm_specs, 2};

}  // namespace camshaft::core::cuda
