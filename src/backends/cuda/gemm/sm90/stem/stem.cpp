// A network's stem: a convolution of a few channels in any layout, with the max pool that may follow.
#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/gemm/sm90/pack.h"
#include "backends/cuda/gemm/sm90/source.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"
#include "ir/expr_edit.h"
#include "ops/conv.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

/// Steps of 16 along K. The weights stay in registers, and each step takes four.
constexpr int64_t kMostSteps = 16;

struct Stem {
  GemmDesc gemm;
  /// What the epilogue and the prologue load, in order.
  std::vector<Bound> per_column, per_channel;
  /// The pool's result if there is one, and otherwise the convolution's.
  Bound output;
  /// The pool's padding, {across, down}.
  std::optional<std::array<int64_t, 2>> pool;

  const Source& source() const { return gemm.sources[0]; }
  const WindowAxis& across() const { return source().window[0]; }
  const WindowAxis& down() const { return source().window[1]; }
  /// The channels of a pixel in shared memory.
  int64_t padded_channels() const { return 8 / across().stride; }
  /// For interleaved pixels such as RGB or BGR, the channels' stride, 1 or -1. It is 0 unless each run of four pixels
  /// is aligned and holds nothing else.
  int64_t interleaving() const {
    const View& input = source().input;
    const Dim &channels = input.shape[3], &step = input.strides[3];
    if ((step != 1 && step != -1) || input.strides[2] != channels) return 0;
    const View rows{{input.shape[0], input.shape[1], input.shape[2]},
                    {input.strides[0], input.strides[1], 1},
                    step == 1 ? input.offset : input.offset - (channels - 1)};
    return moves_in_vectors(rows, 4) ? step.value() : 0;
  }
  /// The pixels that one load for each channel can bring.
  int64_t run() const {
    const View planes = source().input.transposed(Ints{0, 3, 1, 2});
    return interleaving() != 0 || moves_in_vectors(planes, 4) ? 4 : 1;
  }
  int64_t steps_across() const { return ceil_div(across().taps * padded_channels(), 16); }
  int64_t steps() const { return steps_across() * down().taps; }
};

struct StemTile {
  int64_t width, rows;

  static StemTile of(const Tactic& tactic) { return {tactic.knobs[0], tactic.knobs[1]}; }
  int64_t stored_width(const Stem& stem) const { return stem.pool ? width / 2 - 1 : width; }
  int64_t convolved_rows(const Stem& stem) const { return stem.pool ? 2 * rows + 1 : rows; }
  int64_t input_rows(const Stem& stem) const {
    return (convolved_rows(stem) - 1) * stem.down().stride + stem.down().taps;
  }
  /// compute-sanitizer takes a wgmma operand to be 32 bytes a row even where rows overlap, hence the spare at the end.
  int64_t patch_bytes(const Stem& stem) const {
    return input_rows(stem) * ((width - 1) * 16 + stem.steps_across() * 32) + width * 16;
  }
  int64_t blocks_at_once(const Stem& stem) const { return stem.steps() * 4 + width * 3 / 4 > 104 ? 3 : 4; }
};

/// Takes the chain's last link, if it is a 3 by 3 max pool of stride 2 and the convolution's only reader.
bool absorb_pool(Stem& stem, const Problem& chain) {
  const Link& link = chain.links.back();
  const ops::Pool& pool = *link.problem.op.as<ops::Pool>();
  const ops::Window& window = pool.window;
  const auto is_small = [](const Dim& padding) { return padding == 0 || padding == 1; };
  if (pool.kind != ops::Pool::Kind::max || pool.taps != Ints{3, 3} || window.strides != Ints{2, 2} ||
      window.dilations != Ints{1, 1} || !is_small(window.before[0]) || !is_small(window.before[1]) ||
      link.problem.epilogue.code().size() != 1 || stem.gemm.epilogue.is_stored() || link.output < 0 ||
      !link.reads(0, chain.links.size() - 2) ||
      !(static_cast<const View&>(link.problem.inputs[0]) == stem.output.view())) {
    return false;
  }
  stem.pool = {window.before[1].value(), window.before[0].value()};
  stem.output = bound_operands(chain, chain.links.size() - 1).back();
  return true;
}

std::optional<Stem> describe_stem(const Problem& problem) {
  const bool pools = !problem.links.empty() && problem.links.back().problem.op.is<ops::Pool>();
  const std::optional<GemmDesc> gemm = describe(problem, problem.links.size() - (pools ? 1 : 0), true);
  if (!gemm || gemm->sources.size() > 1 || gemm->second_gemm || size_of(gemm->element) != 2) return std::nullopt;
  Stem stem{*gemm, {}, {}, gemm->epilogue.output, std::nullopt};
  const Source& source = stem.source();
  if (source.window.size() != 2 || source.groups > 1 || !source.has_known_weights() || stem.across().stride > 2 ||
      stem.across().dilation > 1 || stem.down().dilation > 1 || source.channels().value() > stem.padded_channels() ||
      stem.steps() > kMostSteps || (pools && !absorb_pool(stem, problem))) {
    return std::nullopt;
  }
  for (const int64_t number : loaded_operands(gemm->epilogue.expr)) {
    stem.per_column.push_back(gemm->epilogue.operands[static_cast<size_t>(number)]);
  }
  if (gemm->prologue) {
    for (const int64_t number : loaded_operands(gemm->prologue->expr))
      stem.per_channel.push_back(gemm->prologue->operands[number]);
  }
  const DType stored = stem.output.dtype;
  const bool stores_pairs = (is_float(stored) ? size_of(stored) == 2 : stored == DType::i8 || stored == DType::u8) &&
                            moves_in_vectors(stem.output, 2);
  if (!stores_pairs || !std::all_of(stem.per_column.begin(), stem.per_column.end(), is_per_column)) return std::nullopt;
  return stem;
}

/// Each thread's wgmma fragments. A fragment's two rows, 8 apart, are given two neighbouring output channels.
void pack_fragments(const Stem& stem, Constants constants, Bytes& packed) {
  const Bound& weights = stem.source().weights;
  const auto* from = static_cast<const uint16_t*>(address(constants[weights.buffer.index]->data(), weights, {}));
  const Ints sizes = eval(weights.shape), strides = eval(weights.strides);
  std::vector<uint16_t> fragments(static_cast<size_t>(round_up(sizes[0], kStemChannels) * stem.steps() * 16));
  Ints at(4);
  do {
    const int64_t column = at[0], k = at[2] * stem.padded_channels() + at[3];
    const int64_t step = column / kStemChannels * stem.steps() + at[1] * stem.steps_across() + k / 16;
    const int64_t thread = column % kStemChannels / 2 * 4 + k % 8 / 2;
    const int64_t half = k % 16 / 8 * 4 + column % 2 * 2 + k % 2;
    fragments[static_cast<size_t>((step * kStemThreads + thread) * 8 + half)] =
        from[at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3]];
  } while (core::advance(at, sizes));
  const auto bytes = std::as_bytes(std::span(fragments));
  packed.insert(packed.end(), bytes.begin(), bytes.end());
}

double estimate(const Stem& stem, const StemTile& tile, Symbols symbols, const Target& target) {
  const Ints shape = eval(stem.output.shape, symbols);
  const int64_t blocks = shape[0] * ceil_div(shape[1], tile.rows) * ceil_div(shape[2], tile.stored_width(stem)) *
                         ceil_div(shape[3], kStemChannels);
  const int64_t blocks_each = ceil_div(blocks, target.multiprocessors), at_once = tile.blocks_at_once(stem);
  // Fitted clocks. A block alone on a multiprocessor has nothing to hide its waits under.
  const int64_t work = tile.convolved_rows(stem) * (70 + tile.width * (stem.steps() / 2 + 2 + 16 / at_once));
  const int64_t clocks = std::max(blocks_each * work, ceil_div(blocks_each, at_once) * (work * 3 / 2 + 1500));
  return kLaunchCost + std::max(static_cast<double>(clocks) / 1750,
                                2 * static_cast<double>(product(shape)) / target.bytes_per_microsecond);
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Stem> stem = target.has_wgmma() ? describe_stem(problem) : std::nullopt;
  if (!stem) return {};
  std::vector<Tactic> all;
  for (const int32_t width : {32, 64, stem->pool ? 120 : 112}) {
    for (const int32_t rows : {1, 2, 4, 7, 14}) {
      const StemTile tile{width, rows};
      if ((tile.patch_bytes(*stem) + 1024) * tile.blocks_at_once(*stem) > target.shared_per_multiprocessor) continue;
      all.push_back(
          {"", fmt::format("{}x{}", rows, width), estimate(*stem, tile, symbols, target), false, {width, rows}});
    }
  }
  return cheapest(std::move(all), 5);
}

void declare_stem(KernelSpec& spec, const Stem& stem, const StemTile& tile) {
  const GemmDesc& gemm = stem.gemm;
  const Prologue prologue = gemm.prologue.value_or(Prologue{bare_acc(stem.source().input.dtype), {}});
  spec.define_type("From", stem.source().input.dtype);
  spec.define_type("Element", gemm.element);
  spec.define_type("Result", stem.output.dtype);
  spec.define("kWidth", tile.width);
  spec.define("kStride", stem.across().stride);
  spec.define("kChannels", stem.source().channels().value());
  spec.define("kTapsDown", stem.down().taps);
  spec.define("kTapsAcross", stem.across().taps);
  spec.define("kStepsAcross", stem.steps_across());
  spec.define("kColumnOperands", std::ssize(stem.per_column));
  spec.define("kChannelOperands", std::ssize(stem.per_channel));
  spec.define("kBlocks", tile.blocks_at_once(stem));
  spec.define("kRun", stem.run());
  spec.define("kInterleaving", stem.interleaving());
  spec.define("kPools", stem.pool.has_value());
  spec.define("kHasPrologue", gemm.prologue.has_value());
  spec.declare_global(print_expr("Prologue", prologue.expr, maths_for(gemm.element)));
  spec.declare_global(print_wgmma(gemm.element, gemm.element, static_cast<int>(tile.width), true));
  spec.declare_global(print_maths("Maths", gemm.epilogue.expr));
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const Stem stem = describe_stem(problem).value();
  const StemTile tile = StemTile::of(tactic);
  const Bound &input = stem.source().input, &output = stem.output;
  KernelSpec spec("gemm/sm90/stem/stem.cuh", "gemm/sm90/epilogue.cuh");
  declare_stem(spec, stem, tile);
  spec.add("input", tensor(input));
  spec.add("output", tensor(output));
  const auto add_constants = [&](std::string_view name, const std::vector<Bound>& operands, const Dim& count) {
    spec.pointer(name, "const f32", spec.pack([=](Constants constants, Symbols, Bytes& packed) {
      pack_column_values(operands, count.value(), constants, packed);
    }));
  };
  add_constants("column_values", stem.per_column, stem.gemm.columns());
  add_constants("channel_values", stem.per_channel, stem.source().channels());
  spec.pointer("weights", "const uint4", spec.pack([stem](Constants constants, Symbols, Bytes& packed) {
    pack_fragments(stem, constants, packed);
  }));
  for (size_t i = 0; i < 2; ++i) {
    Record axis;
    axis.size("size", input.shape[2 - i]);
    axis.size("before", stem.source().window[i].before);
    axis.size("convolved", stem.source().window[i].outputs);
    axis.size("stored", output.shape[2 - i]);
    axis.size("pool_before", stem.pool ? (*stem.pool)[i] : 0);
    spec.add(i == 0 ? "across" : "down", axis);
  }
  const Dim column_tiles = ceil_div(output.shape[3], Dim(kStemChannels));
  const Dim tiles_across = ceil_div(output.shape[2], Dim(tile.stored_width(stem)));
  const Dim tiles_down = ceil_div(output.shape[1], Dim(tile.rows));
  spec.size("stride_down", stem.down().stride);
  spec.size("columns", output.shape[3]);
  spec.size("tile_rows", tile.rows);
  spec.size("input_rows", tile.input_rows(stem));
  spec.divisor("column_tiles", column_tiles);
  spec.divisor("tiles_across", tiles_across);
  spec.divisor("tiles_down", tiles_down);
  add_prefetching(spec);
  const Dim blocks = output.shape[0] * column_tiles * tiles_across * tiles_down;
  spec.add_stage({"wgmma_stem", blocks, kStemThreads, checked_int(tile.patch_bytes(stem))});
  return {spec};
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_stem_family = {"wgmma_stem", wgmma::tactics, wgmma::specs, 3};

}  // namespace camshaft::core::cuda
