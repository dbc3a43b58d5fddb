// The family of first layers: convolutions of a few channels in any layout, with the max pool that may follow.
#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/codegen/expr_edits.h"
#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/pack.h"
#include "backends/cuda/gemm/sm90/source.h"
#include "base/error.h"
#include "ops/conv.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

/// The weights stay in registers, four for each step.
constexpr int64_t kMostSteps = 16;

struct Stem {
  Product product;
  std::vector<Bound> per_column;
  /// The convolution's, or the pool's.
  Bound output;
  /// The pool's padding, {across, down}.
  std::optional<std::array<int64_t, 2>> pool;

  const Source& source() const { return product.sources[0]; }
  const Slide& across() const { return (*source().window)[0]; }
  const Slide& down() const { return (*source().window)[1]; }
  /// The channels of a pixel in shared memory.
  int64_t padded_channels() const { return 8 / across().stride; }
  /// The channels' stride, 1 or -1, if each run of four pixels is aligned and holds nothing else. Otherwise 0.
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
      link.problem.epilogue.code().size() != 1 || stem.product.epilogue.is_stored || link.output < 0 ||
      !link.reads(0, chain.links.size() - 2) || !(static_cast<const View&>(link.problem.inputs[0]) == stem.output)) {
    return false;
  }
  stem.pool = {window.before[1].value(), window.before[0].value()};
  stem.output = {link.problem.outputs[0], static_cast<size_t>(link.output)};
  return true;
}

std::optional<Stem> describe_stem(const Problem& problem) {
  const bool pools = !problem.links.empty() && problem.links.back().problem.op.is<ops::Pool>();
  const std::optional<Product> product = describe(problem, problem.links.size() - (pools ? 1 : 0), true);
  if (!product || product->sources.size() > 1 || product->second_gemm || size_of(product->element) != 2)
    return std::nullopt;
  Stem stem{*product, {}, product->epilogue.output, std::nullopt};
  const Source& source = stem.source();
  if (!source.window || source.groups > 1 || !has_known_weights(source) || stem.across().stride > 2 ||
      stem.across().dilation > 1 || stem.down().dilation > 1 || source.channels().value() > stem.padded_channels() ||
      stem.steps() > kMostSteps || (pools && !absorb_pool(stem, problem))) {
    return std::nullopt;
  }
  for (const int64_t number : loaded_operands(product->epilogue.expr)) {
    stem.per_column.push_back(product->epilogue.operands[static_cast<size_t>(number)]);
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
  const auto* from = static_cast<const uint16_t*>(address(constants[weights.index]->data(), weights, {}));
  const Ints sizes = eval(weights.shape), strides = eval(weights.strides);
  std::vector<uint16_t> fragments(static_cast<size_t>(round_up(sizes[0], kStemChannels) * stem.steps() * 16));
  Ints at(4);
  do {
    const int64_t column = at[0], depth = at[2] * stem.padded_channels() + at[3];
    const int64_t step = column / kStemChannels * stem.steps() + at[1] * stem.steps_across() + depth / 16;
    const int64_t thread = column % kStemChannels / 2 * 4 + depth % 8 / 2;
    const int64_t half = depth % 16 / 8 * 4 + column % 2 * 2 + depth % 2;
    fragments[static_cast<size_t>((step * kStemThreads + thread) * 8 + half)] =
        from[at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3]];
  } while (core::advance(at, sizes));
  const auto bytes = std::as_bytes(std::span(fragments));
  packed.insert(packed.end(), bytes.begin(), bytes.end());
}

class StemKernel final : public WeightedKernel {
 public:
  StemKernel(Stem stem, const KernelRequest& request, const Device& device)
      : stem_(std::move(stem)),
        tile_(StemTile::of(request.tactic)),
        function_(device.function(request.code[0], "wgmma_stem")) {
    Bytes packed;
    pack_fragments(stem_, request.constants, packed);
    values_at_ = packed.size();
    pack_column_values(stem_.per_column, stem_.product.columns().value(), request.constants, packed);
    channel_values_at_ = packed.size();
    if (const auto& prologue = stem_.product.prologue)
      pack_column_values(prologue->per_channel, stem_.source().channels().value(), request.constants, packed);
    constant_bytes_ = packed.size();
    constants_ = device.upload(packed.data(), packed.size());
  }

  bool packs(size_t input) const override { return input != stem_.source().input.index; }
  ByteRange weights(const Launch& /*launch*/) const override { return {constants_.get(), constant_bytes_}; }

  void launch(const Launch& launch) const override {
    const auto large = [&](const Dim& dim) { return dim.eval(launch.symbols); };
    const auto small = [&](const Dim& dim) { return static_cast<int>(large(dim)); };
    const Bound &input = stem_.source().input, &output = stem_.output;
    StemArgs args{};
    args.input = address(launch.inputs[input.index], input, launch.symbols);
    args.image_stride = large(input.strides[0]), args.row_stride = large(input.strides[1]);
    args.pixel_stride = large(input.strides[2]), args.channel_stride = large(input.strides[3]);
    args.output = address(launch.outputs[output.index], output, launch.symbols);
    args.output_image_stride = large(output.strides[0]), args.output_row_stride = large(output.strides[1]);
    args.output_pixel_stride = large(output.strides[2]), args.columns = small(output.shape[3]);
    for (size_t i = 0; i < 2; ++i) {
      const Slide& slide = (*stem_.source().window)[i];
      args.size[i] = small(input.shape[2 - i]), args.before[i] = small(slide.before);
      args.convolved[i] = small(slide.outputs), args.stored[i] = small(output.shape[2 - i]);
      args.pool_before[i] = stem_.pool ? small((*stem_.pool)[i]) : 0;
    }
    args.stride_down = small(stem_.down().stride);
    args.weights = constants_.get();
    const auto floats_at = [&](size_t offset) {
      return reinterpret_cast<const float*>(static_cast<const char*>(constants_.get()) + offset);
    };
    args.column_values = floats_at(values_at_), args.channel_values = floats_at(channel_values_at_);
    args.column_tiles = Divisor(ceil_div(args.columns, kStemChannels));
    args.tiles_across = Divisor(ceil_div(args.stored[0], tile_.stored_width(stem_)));
    args.tiles_down = Divisor(ceil_div(args.stored[1], tile_.rows));
    args.tile_rows = small(tile_.rows), args.input_rows = small(tile_.input_rows(stem_));
    args.next_weights = next_weights(launch);
    const int64_t blocks =
        large(output.shape[0]) * args.column_tiles.value * args.tiles_across.value * args.tiles_down.value;
    enqueue(launch, function_, {{blocks, 1, 1}, kStemThreads, small(tile_.patch_bytes(stem_))}, args);
  }

 private:
  Stem stem_;
  StemTile tile_;
  Function function_;
  std::shared_ptr<void> constants_;
  size_t constant_bytes_ = 0, values_at_ = 0, channel_values_at_ = 0;
};

double estimate(const Stem& stem, const StemTile& tile, Symbols symbols, const Target& target) {
  const Ints shape = eval(stem.output.shape, symbols);
  const int64_t blocks = shape[0] * ceil_div(shape[1], tile.rows) * ceil_div(shape[2], tile.stored_width(stem)) *
                         ceil_div(shape[3], kStemChannels);
  const int64_t blocks_each = ceil_div(blocks, target.multiprocessors), at_once = tile.blocks_at_once(stem);
  // Fitted clocks. A block alone on a multiprocessor has nothing to hide its waits under.
  const int64_t work = tile.convolved_rows(stem) * tile.width * (stem.steps() / 2 + 2 + 16 / at_once);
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
  std::stable_sort(all.begin(), all.end(), [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; });
  all.resize(std::min<size_t>(all.size(), 5));
  return all;
}

Stem stem_of(const Problem& problem) {
  std::optional<Stem> stem = describe_stem(problem);
  if (!stem) fail("this layer is not a convolution of a few channels");
  return std::move(*stem);
}

std::vector<std::string> sources(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const Stem stem = stem_of(problem);
  const StemTile tile = StemTile::of(tactic);
  const Prologue prologue = stem.product.prologue.value_or(Prologue{plain_acc(stem.source().input.dtype), {}});
  return {fmt::format(
      "#include \"primitives/common.cuh\"\nusing From = {};\nusing Element = {};\nusing Result = {};\n"
      "constexpr int kWidth = {}, kStride = {}, kChannels = {}, kTapsDown = {}, kTapsAcross = {}, kStepsAcross = {};\n"
      "constexpr int kColumnOperands = {}, kBlocks = {}, kRun = {};\nconstexpr bool kPools = {};\n"
      "constexpr int kInterleaving = {}, kChannelOperands = {};\nconstexpr bool kHasPrologue = {};\n"
      "{}{}{}#include \"gemm/sm90/stem/stem.cuh\"\n",
      type_name(stem.source().input.dtype), type_name(stem.product.element), type_name(stem.output.dtype), tile.width,
      stem.across().stride, stem.source().channels().value(), stem.down().taps, stem.across().taps, stem.steps_across(),
      stem.per_column.size(), tile.blocks_at_once(stem), stem.run(), stem.pool.has_value(), stem.interleaving(),
      prologue.per_channel.size(), stem.product.prologue.has_value(),
      print_expr("Prologue", prologue.expr, maths_for(stem.product.element)),
      print_wgmma(stem.product.element, stem.product.element, static_cast<int>(tile.width), true),
      print_maths("Maths", stem.product.epilogue.expr))};
}

std::unique_ptr<Kernel> kernel(const KernelRequest& request, const Device& device) {
  return std::make_unique<StemKernel>(stem_of(request.problem), request, device);
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_stems = {"wgmma_stem", wgmma::tactics, wgmma::sources, wgmma::kernel, nullptr, 3};

}  // namespace camshaft::core::cuda
