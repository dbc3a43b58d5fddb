// GEMMs and convolutions with `mma.sync`, for capability 7.5 and later (gemm/sm80/gemm.cuh).
#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cuda/family.h"
#include "backends/cuda/gemm/gemm_desc.h"
#include "backends/cuda/gemm/streamed_weights.h"
#include "backends/cuda/operands/padding.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace {

/// A GEMM with four axes to each operand. A matrix product is seen as a 1x1 convolution, whose weights may differ from
/// batch to batch.
struct MmaGemm : GemmDesc {
  bool packed = true;         ///< The right operand is one constant matrix for each group.
  bool n_major = false;       ///< The right operand is [.., K, column] rather than [.., column, K].
  bool preprocesses = false;  ///< The prologue reads an image of another type.
  /// Neighbouring small groups that are computed as one, with zeros between them.
  int64_t merged = 1;
  /// Weights that are read in the layout that other kernels share.
  std::optional<Bound> streamed = {};

  const Source& source() const { return sources[0]; }
  const Bound& out() const { return epilogue.output; }
  /// Only the output's third axis counts rows.
  bool is_batched() const { return batch_axes > 0; }
  int64_t element_bytes() const { return static_cast<int64_t>(size_of(element)); }
  int64_t groups() const { return source().groups / merged; }
  Dim channels() const { return floor_div(source().input.shape[3], groups()); }
  Dim k_size() const { return channels() * source().taps(); }
  Dim group_columns() const { return floor_div(columns(), groups()); }
  /// How much of the left operand one instruction can copy.
  int left_bytes() const {
    if (preprocesses) return 1;
    return dividing_power(channels(), vector_width(source().input)) * static_cast<int>(element_bytes());
  }
  bool is_gathered() const { return left_bytes() < 4; }
};

bool arrange_matmul(MmaGemm& gemm) {
  Source& source = gemm.sources[0];
  const Shape shape = gemm.out().shape;
  const size_t last = shape.size() - 1;
  const Source original = source;
  // The weights are regrouped by their batch axes alone.
  Bound batches = source.weights;
  batches.strides.resize(gemm.batch_axes);
  batches.strides.resize(shape.size(), 0);
  std::vector<Bound*> operands = {&source.input, &batches};
  gemm.epilogue.change_views([&](Bound& operand) { operands.push_back(&operand); });
  std::vector<AxisGroup> groups = {{axis_range(0, last), 3}};
  if (gemm.is_batched()) groups = {{axis_range(0, last - 1), 2}, {axis_range(last - 1, last), 1}};
  groups.push_back({axis_range(last, last + 1), 1});
  if (!regroup(operands, shape, groups)) return false;
  source.input.shape[3] = original.channels();
  source.input.strides[3] = original.input.strides.back();
  source.window.resize(2);
  gemm.packed = !gemm.is_batched() && source.has_known_weights();
  if (gemm.packed) return true;
  if (original.weights.shared) gemm.streamed = unpacked_matrix(original);
  if (gemm.streamed) return true;

  const View& weights = original.weights;
  batches.shape = {gemm.is_batched() ? batches.shape[0] : 1, gemm.is_batched() ? batches.shape[1] : 1,
                   weights.shape.back(), shape.back()};
  batches.strides[2] = weights.strides.back();
  batches.strides[3] = weights.strides[gemm.batch_axes];
  gemm.n_major = is_16_bit_float(batches.dtype) && vector_width(batches) == 8;
  if (!gemm.n_major) batches.set_view(batches.transposed(Ints{0, 1, 3, 2}));
  source.weights = batches;
  gemm.batch_axes = gemm.is_batched() ? 2 : 0;
  return true;
}

bool arrange_conv(MmaGemm& gemm) {
  Source& source = gemm.sources[0];
  if (!gemm.make_planar() || !source.has_known_weights()) return false;
  const int64_t columns = source.weights.shape[0].value() / source.groups;
  if (source.groups > 1 && columns == 1 && source.channels() == 1) return false;
  source.input.shape[3] = source.channels() * source.groups;
  for (int64_t merged = 2; merged * columns <= 32; ++merged) {
    if (source.groups % merged == 0) gemm.merged = merged;
  }
  return true;
}

/// Any elementwise maths and then a 1x1 convolution, as in squeeze-excite and pre-activation blocks.
std::optional<GemmDesc> with_maths_before(const Problem& chain) {
  const Problem& maths = chain.links[0].problem;
  std::optional<GemmDesc> gemm = GemmDesc::of(chain, 1);
  if (!gemm || !maths.is_pointwise() || maths.outputs[0].rank() != 4) return std::nullopt;
  Source& source = gemm->sources[0];
  if (source.window.empty() || source.groups != 1 || source.taps() != 1 || is_padded(source.window))
    return std::nullopt;
  const std::vector<Bound> operands = bound_operands(chain, 0);
  for (Reg reg = 0; reg <= maths.epilogue.result(); ++reg) {
    if (maths.epilogue[reg].opcode != Opcode::load) continue;
    const Bound& x = operands[maths.epilogue[reg].integer];
    const bool is_whole = std::ranges::count(x.strides, 0) == std::ranges::count(x.shape, 1);
    if (!is_whole || x.dtype != gemm->element || vector_width(x) * size_of(x.dtype) != 16) continue;
    source.input = x;
    gemm->prologue = {with_acc_at(maths.epilogue, reg), operands};
    return gemm;
  }
  return std::nullopt;
}

std::optional<MmaGemm> mma_gemm_of(const Problem& problem) {
  const bool is_pair = problem.links.size() == 2 && is_pipeline(problem);
  std::optional<GemmDesc> described = is_pair ? GemmDesc::of_preprocessed(problem) : GemmDesc::of(problem);
  const bool preprocesses = is_pair && described;
  if (is_pair && !preprocesses) described = with_maths_before(problem);
  if (!described || !described->suits_tensor_cores()) return std::nullopt;
  MmaGemm gemm{std::move(*described)};
  gemm.preprocesses = preprocesses;
  const bool fits = gemm.source().window.empty() ? arrange_matmul(gemm) : arrange_conv(gemm);
  return fits ? std::optional(gemm) : std::nullopt;
}

/// The constants of the kernel.
struct Tiling {
  int rows, columns, row_warps, column_warps, split_k_warps, step_bytes, stages;

  int threads() const { return 32 * row_warps * column_warps * split_k_warps; }
  int stage_bytes(const MmaGemm& gemm) const {
    return rows * step_bytes + (gemm.n_major ? step_bytes / 2 * (columns * 2 + 16) : columns * step_bytes);
  }
  /// The ring of stages is reused for the sums, which pass through it in `rounds` parts.
  int shared_bytes(const MmaGemm& gemm, int rounds) const {
    return std::max(stages * stage_bytes(gemm), split_k_warps * rows / rounds * (columns + 8) * 4);
  }
  int resident(const MmaGemm& gemm, const Target& target, int rounds) const {
    const int warp_rows = rows / row_warps, warp_columns = columns / column_warps;
    int registers = std::max(warp_rows * warp_columns / 32 + (warp_rows + warp_columns) / 2 + 16, 64);
    registers += gemm.is_gathered() ? 48 : 16;
    if (gemm.splits_operands()) registers += warp_rows / 4 + 16;
    if (gemm.prologue) registers += 16 + rows * step_bytes / threads() / 2;
    if (!target.has_async_copies()) registers += stage_bytes(gemm) / threads() / 4;
    return target.resident_blocks(threads(), std::min(registers, 255), shared_bytes(gemm, rounds));
  }
  int resident(const MmaGemm& gemm, const Target& target) const { return resident(gemm, target, row_warps); }
  /// The fewest rounds that leave room for as many blocks as any number would.
  int epilogue_rounds(const MmaGemm& gemm, const Target& target) const {
    int rounds = 1;
    while (resident(gemm, target, rounds) < resident(gemm, target)) rounds *= 2;
    return rounds;
  }
  Dim blocks(const MmaGemm& gemm) const {
    return gemm.batches() * gemm.groups() * ceil_div(gemm.rows(), rows) * ceil_div(gemm.group_columns(), columns);
  }
};

/// The extra cycles for each byte of a left operand that is not simply copied in whole pieces.
double handling_cycles(const MmaGemm& gemm) {
  if (gemm.is_gathered()) return 1. / 6 / static_cast<double>(gemm.element_bytes());
  return gemm.left_bytes() < 16 || gemm.prologue ? 1. / 64 : 0;
}

double cost_of(const Problem& problem, const MmaGemm& gemm, const Tiling& tiling, Symbols symbols,
               const Target& target) {
  const double steps = ceil_div(gemm.k_size().eval(symbols) * gemm.element_bytes(), tiling.step_bytes);
  const double turns = tiling.step_bytes / 32., area = tiling.rows * tiling.columns;
  // Cycles of a multiprocessor for one step.
  const double tensor = turns * area / 128 * target.chip.mma_cycles * (gemm.splits_operands() ? 3 : 1);
  const double shared = turns * (tiling.rows * tiling.column_warps + tiling.columns * tiling.row_warps) / 4;
  const double copies = tiling.stage_bytes(gemm) / 40. + tiling.rows * tiling.step_bytes * handling_cycles(gemm);
  const double step = std::max({tensor, shared, copies}) + 0.15 * (tensor + shared + copies);

  const int64_t rounds = ceil_div(tiling.blocks(gemm).eval(symbols), target.multiprocessors);
  const double waves = ceil_div(rounds, tiling.resident(gemm, target));
  // A block's warps move in step, so only other blocks fill its gaps. Those matter less beside slow tensor cores.
  const double gaps = 1 / target.chip.mma_cycles / std::clamp<double>(rounds, 1, tiling.resident(gemm, target));
  const double busy = rounds * (steps * step + area * tiling.split_k_warps / 8) * (0.5 + gaps);
  const double path = waves * (1000 + steps * (100 + (gemm.is_gathered() ? 600 : 400. / tiling.stages)));
  const double compute = (std::max(busy, path) + 0.5 * std::min(busy, path)) / 1700;
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond;
  return kLaunchCost + std::max(compute, memory) + std::min(compute, memory) / 5;
}

/// Whether it has a chance against wgmma, whose tiles are large and whose operands must suit TMA.
bool can_beat_wgmma(const MmaGemm& gemm, Symbols symbols) {
  return gemm.source().groups > 1 || !gemm.packed || gemm.left_bytes() < 16 || gemm.prologue ||
         !is_16_bit_float(gemm.element) || gemm.rows().eval(symbols) <= 32;
}

/// Many GPUs' tensor cores are no faster in TF32 than their other cores in FP32, and splitting triples the work.
bool gains_from_splitting(const MmaGemm& gemm, Symbols symbols, const Target& target) {
  constexpr double kMostCycles = 3;
  const bool suits_wgmma = target.has_wgmma() && gemm.source().groups == 1 && gemm.packed && gemm.left_bytes() == 16;
  return target.chip.mma_cycles <= kMostCycles && !suits_wgmma && !gemm.is_too_small_to_split(symbols);
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<MmaGemm> gemm = mma_gemm_of(problem);
  if (!gemm || !target.has_mma(gemm->element) || (target.has_wgmma() && !can_beat_wgmma(*gemm, symbols))) return {};
  if (gemm->splits_operands() && !gains_from_splitting(*gemm, symbols, target)) return {};
  std::vector<Tiling> tilings = {
      {128, 128, 2, 2, 1, 128, 3}, {64, 128, 2, 2, 1, 64, 4}, {128, 128, 2, 2, 1, 64, 4}, {128, 128, 2, 4, 1, 128, 3},
      {128, 64, 2, 2, 1, 128, 3},  {128, 64, 2, 2, 1, 64, 4}, {64, 128, 2, 2, 1, 128, 3}, {64, 64, 2, 2, 1, 128, 4},
      {64, 64, 2, 2, 1, 64, 3},    {128, 32, 4, 1, 1, 64, 3}, {128, 16, 4, 1, 1, 64, 3},  {64, 32, 4, 1, 1, 64, 4},
      {64, 32, 2, 1, 4, 256, 4},   {32, 64, 1, 2, 4, 256, 4}, {32, 32, 2, 1, 2, 128, 4},  {32, 32, 1, 1, 8, 256, 5},
      {16, 32, 1, 1, 8, 512, 4},   {16, 16, 1, 1, 8, 512, 6}, {32, 16, 1, 1, 8, 512, 4}};
  // For GPUs whose large GEMMs run here, most of which have little shared memory.
  if (!target.has_wgmma())
    tilings.insert(tilings.end(),
                   {{128, 128, 2, 2, 1, 64, 3}, {256, 128, 4, 2, 1, 64, 4}, {128, 256, 2, 4, 1, 128, 2}});
  const int64_t most_bytes = std::min(gemm->k_size().upper(), kUnbounded) * gemm->element_bytes();
  std::vector<Tactic> tactics;
  for (Tiling tiling : tilings) {
    // Copies that pass through registers are only ever one step ahead.
    const int most_stages = target.has_async_copies() ? tiling.stages : 2;
    tiling.stages = static_cast<int>(std::clamp<int64_t>(ceil_div(most_bytes, tiling.step_bytes) + 1, 2, most_stages));
    if (tiling.resident(*gemm, target) == 0) continue;
    const std::string variant = fmt::format("{}x{}x{}_w{}x{}x{}_s{}", tiling.rows, tiling.columns, tiling.step_bytes,
                                            tiling.row_warps, tiling.column_warps, tiling.split_k_warps, tiling.stages);
    tactics.push_back(tactic_with(tiling, variant, cost_of(problem, *gemm, tiling, symbols, target)));
  }
  if (target.has_wgmma()) return cheapest(std::move(tactics), 3);
  // Cards of one chip differ too much for the cost model to say whether large tiles pay, so all that fill it are timed.
  std::vector<Tactic> kept = cheapest(tactics, 4);
  for (Tactic& tactic : tactics) {
    const auto tiling = knobs_of<Tiling>(tactic);
    const bool is_large = tiling.rows / tiling.row_warps == 64 && tiling.columns / tiling.column_warps == 64;
    tactic.must_be_timed = is_large && tiling.blocks(*gemm).eval(symbols) >= target.multiprocessors;
    if (tactic.must_be_timed && std::ranges::count(kept, tactic.variant, &Tactic::variant) == 0) kept.push_back(tactic);
  }
  return kept;
}

/// Lays weights [K, taps.., C] out as `fetch_right` in the kernel reads them.
Tensor pack(const MmaGemm& gemm, const Tiling& tiling, Constants constants) {
  const Tensor dense = gather_constant(gemm.source().weights, constants, {0, 1, 2, 3});
  const int64_t taps = gemm.source().taps(), tap_bytes = dense.shape()[3] * gemm.element_bytes();
  const int64_t columns = gemm.group_columns().value(), padded_columns = round_up(columns, tiling.columns);
  const int64_t steps = ceil_div(taps * tap_bytes * gemm.merged, tiling.step_bytes);
  Tensor packed(DType::u8, {gemm.groups(), steps, padded_columns, tiling.step_bytes});
  std::vector<char> row(steps * tiling.step_bytes);
  for (int64_t k = 0; k < dense.shape()[0]; ++k) {
    const int64_t group = k / columns, column = k % columns, member = column / (columns / gemm.merged);
    std::fill(row.begin(), row.end(), 0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::memcpy(&row[(tap * gemm.merged + member) * tap_bytes],
                  static_cast<const char*>(dense.data()) + (k * taps + tap) * tap_bytes, tap_bytes);
    }
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t at = ((group * steps + step) * padded_columns + column) * tiling.step_bytes;
      std::memcpy(static_cast<char*>(packed.data()) + at, &row[step * tiling.step_bytes], tiling.step_bytes);
    }
  }
  return packed;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const auto tiling = knobs_of<Tiling>(tactic);
  const MmaGemm gemm = mma_gemm_of(problem).value();
  const Source& source = gemm.source();
  KernelSpec spec = four_axes_spec("gemm/sm80/gemm.cuh");
  spec.define("kRows", tiling.rows);
  spec.define("kColumns", tiling.columns);
  spec.define("kRowWarps", tiling.row_warps);
  spec.define("kColumnWarps", tiling.column_warps);
  spec.define("kSplitKWarps", tiling.split_k_warps);
  spec.define("kStepBytes", tiling.step_bytes);
  spec.define("kStages", tiling.stages);
  spec.define("kResidentBlocks", tiling.resident(gemm, target));
  const int rounds = tiling.epilogue_rounds(gemm, target);
  spec.define("kEpilogueRounds", rounds);
  spec.define("kMergedGroups", gemm.merged);
  spec.define("kLongSums", is_float(gemm.element) && gemm.k_size().upper() > kLongestTensorCoreSum);
  spec.define("kSplitsOperands", gemm.splits_operands());
  spec.define("kPacked", gemm.packed);
  spec.define("kBatched", gemm.is_batched());
  spec.define("kRowsNest", gemm.out().shape[0] != 1 || gemm.out().shape[1] != 1);
  spec.define("kNMajor", gemm.n_major);
  spec.define("kPadded", is_padded(source.window));
  spec.define("kLeftBytes", gemm.left_bytes());
  spec.define("kHasPrologue", gemm.prologue && !gemm.preprocesses);
  spec.define("kPreprocesses", gemm.preprocesses);
  const int results_each = tiling.rows * tiling.columns / tiling.threads();
  spec.define("kOutputWidth", dividing_power(gemm.group_columns(), std::clamp(results_each, 2, 8)));
  spec.define_type("A", gemm.element);
  spec.define_type("B", source.weights.dtype);
  add_window(spec, source.window, source.input, gemm.out());
  spec.size("batch_rows", gemm.rows());
  spec.size("groups", gemm.groups());
  spec.size("group_columns", gemm.group_columns());
  spec.size("channels", gemm.channels());
  spec.size("k_size", gemm.k_size());
  spec.add("a", tensor(source.input));
  spec.add("b", tensor(gemm.streamed ? streamable(spec, *gemm.streamed) : gemm.packed ? source.input : source.weights));
  spec.add("out", tensor(gemm.out()));
  spec.add("padding", padding_record(gemm.padding, 1, 1));
  const Prologue prologue = gemm.prologue.value_or(Prologue{bare_acc(gemm.element), {}});
  spec.add("prologue", stored_expression(prologue.expr, prologue.operands));
  spec.add("epilogue", stored_expression(gemm.epilogue.expr, gemm.epilogue.operands));
  const BufferRef weights = spec.pack([gemm, tiling](Constants constants, Symbols, Bytes& packed) {
    if (gemm.packed) append(packed, pack(gemm, tiling, constants));
  });
  spec.pointer("weights", "const char", weights);
  spec.add_stage({"mma_gemm", tiling.blocks(gemm), tiling.threads(), tiling.shared_bytes(gemm, rounds)});
  return {spec};
}

}  // namespace

extern const Family mma_gemm_family = {"mma_product", tactics, specs, 2};

}  // namespace camshaft::core::cuda
