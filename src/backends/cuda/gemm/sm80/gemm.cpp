// Matrix products and convolutions for capability 8.0 and later (gemm/sm80/gemm.cuh).
#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cuda/codegen/expr_edits.h"
#include "backends/cuda/codegen/planar.h"
#include "base/error.h"
#include "ops/matmul.h"
#include "runtime/preprocessing.h"

namespace camshaft::core::cuda {
namespace {

/// A matrix product is seen as a 1x1 convolution, whose weights may differ from batch to batch.
struct Product {
  Planar layer;
  bool packed = false;       ///< The right operand is one constant matrix for each group.
  bool batched = false;      ///< Only the output's third axis counts rows.
  bool depth_major = false;  ///< The right operand is [.., depth, column] rather than [.., column, depth].
  /// Neighbouring small groups that are computed as one, with zeros between them.
  int64_t merged = 1;
  /// For a chain, the pointwise layer before the product, with `acc` for the tensor that has become the left operand.
  Expr prologue = {};
  std::vector<Bound> prologue_operands = {};
  /// What is gathered and passed through the prologue in the left operand's place, if that is an image's preprocessing.
  std::optional<Bound> image = {};

  const Bound& left() const { return image ? *image : layer.x(); }
  int64_t element_bytes() const { return static_cast<int64_t>(size_of(layer.x().dtype)); }
  int64_t groups() const { return layer.groups / merged; }
  Dim channels() const { return floor_div(layer.x().shape[3], groups()); }
  Dim depth() const { return channels() * layer.taps(); }
  Dim columns() const { return floor_div(layer.out().shape[3], groups()); }
  Dim batches() const { return batched ? layer.out().shape[0] * layer.out().shape[1] : 1; }
  Dim rows() const { return layer.out().shape[2] * (batched ? 1 : layer.out().shape[0] * layer.out().shape[1]); }
  /// How much of the left operand one instruction can copy.
  int left_bytes() const {
    if (image) return 1;
    return dividing_power(channels(), vector_width(layer.x())) * static_cast<int>(element_bytes());
  }
  bool is_gathered() const { return left_bytes() < 4; }
};

bool takes_types(const Problem& problem) {
  const DType a = problem.inputs[0].dtype, b = problem.inputs[1].dtype;
  const auto is_byte = [](DType type) { return type == DType::i8 || type == DType::u8; };
  return (is_byte(a) && is_byte(b)) || (a == b && (is_16_bit_float(a) || (a == DType::f32 && problem.allow_tf32)));
}

std::optional<Product> from_matmul(const Problem& problem) {
  Product product{{bound_operands(problem), {}, {}, 1}};
  std::vector<Bound>& operands = product.layer.operands;
  const Shape shape = operands.back().shape;
  const auto last = std::ssize(shape) - 1;
  const Dim depth = operands[0].shape[last];
  if (problem.epilogue.loads(0) || problem.epilogue.loads(1)) return std::nullopt;
  Bound& b = operands[1];
  product.batched = std::any_of(b.strides.begin(), b.strides.end() - 2, [](const Dim& stride) { return stride != 0; });
  const Dim b_depth = b.strides[last - 1], b_column = b.strides[last];
  b.strides[last - 1] = 0;

  AxisGroup groups[] = {{{}, product.batched ? 2U : 3U}, {{}, product.batched ? 1U : 0U}, {{last}, 1}};
  for (int64_t axis = 0; axis < last; ++axis) groups[product.batched && axis == last - 1].axes.push_back(axis);
  std::vector<AxisGroup> used(std::begin(groups), std::end(groups));
  std::erase_if(used, [](const AxisGroup& group) { return group.rank == 0; });
  Ints all(operands.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<int64_t>(i);
  const Dim a_depth = operands[0].strides[last];
  if (!regroup(operands, all, shape, used)) return std::nullopt;
  operands[0].shape[3] = depth, operands[0].strides[3] = a_depth;

  if (!product.batched) b.shape[0] = b.shape[1] = 1;
  b.shape[2] = depth, b.strides[2] = b_depth, b.strides[3] = b_column;
  product.packed = !product.batched && is_packable(b);
  product.depth_major = !product.packed && is_16_bit_float(b.dtype) && vector_width(b) == 8;
  if (!product.depth_major) static_cast<View&>(b) = b.transposed(product.packed ? Ints{3, 0, 1, 2} : Ints{0, 1, 3, 2});
  return product;
}

std::optional<Product> from_conv(const Problem& problem) {
  std::optional<Planar> layer = Planar::of(problem);
  if (!layer || layer->groups == 0 || (layer->groups > 1 && layer->is_depthwise())) return std::nullopt;
  Product product{std::move(*layer), true};
  product.layer.operands[0].shape[3] = product.layer.weights().shape[3] * product.layer.groups;
  const int64_t columns = product.layer.weights().shape[0].value() / product.layer.groups;
  for (int64_t merged = 2; merged * columns <= 32; ++merged) {
    if (product.layer.groups % merged == 0) product.merged = merged;
  }
  return product;
}

/// An image's preprocessing and then any convolution, or any elementwise maths and then a 1x1 convolution, as in
/// squeeze-excite and pre-activation blocks.
std::optional<Product> from_chain(const Problem& chain) {
  const Problem& before = chain.links[0].problem;
  const Problem& conv = chain.links[1].problem;
  if (chain.links.size() != 2 || !before.is_pointwise() || before.outputs[0].rank() != 4 || conv.anchor_inputs != 2 ||
      !takes_types(conv)) {
    return std::nullopt;
  }
  std::optional<Product> product = from_conv(conv);
  if (!product || product->layer.groups != 1) return std::nullopt;
  product->prologue_operands = bound_operands(before);
  if (!bind_to_chain(product->prologue_operands, chain, 0) || !bind_to_chain(product->layer.operands, chain, 1))
    return std::nullopt;
  if (const std::optional<Preprocessing> found = find_preprocessing(chain)) {
    product->image = product->prologue_operands[found->image];
    product->prologue = with_acc_at(before.epilogue, found->load);
    return product;
  }
  if (product->layer.taps() != 1 || product->layer.is_padded()) return std::nullopt;
  for (Reg reg = 0; reg <= before.epilogue.result(); ++reg) {
    if (before.epilogue[reg].opcode != Opcode::load) continue;
    const Bound& x = product->prologue_operands[before.epilogue[reg].integer];
    const bool is_whole =
        std::count(x.strides.begin(), x.strides.end(), 0) == std::count(x.shape.begin(), x.shape.end(), 1);
    if (!is_whole || x.dtype != conv.inputs[0].dtype || vector_width(x) * size_of(x.dtype) != 16) continue;
    product->layer.operands[0] = x;
    product->prologue = with_acc_at(before.epilogue, reg);
    return product;
  }
  return std::nullopt;
}

std::optional<Product> as_product(const Problem& problem) {
  if (!problem.links.empty()) return from_chain(problem);
  if (problem.anchor_inputs != 2 || !takes_types(problem)) return std::nullopt;
  return problem.op.is<ops::MatMul>() ? from_matmul(problem) : from_conv(problem);
}

/// The constants of the kernel.
struct Tiling {
  int rows, columns, row_warps, column_warps, depth_warps, step_bytes, stages;

  int threads() const { return 32 * row_warps * column_warps * depth_warps; }
  int stage_bytes(const Product& product) const {
    return rows * step_bytes + (product.depth_major ? step_bytes / 2 * (columns * 2 + 16) : columns * step_bytes);
  }
  int shared_bytes(const Product& product) const {
    return std::max(stages * stage_bytes(product), depth_warps * rows * (columns + 8) * 4);
  }
  int resident(const Product& product, const Target& target) const {
    const int warp_rows = rows / row_warps, warp_columns = columns / column_warps;
    const int registers = std::max(warp_rows * warp_columns / 32 + (warp_rows + warp_columns) / 2 + 16, 64) +
                          (product.is_gathered() ? 48 : 16) +
                          (product.prologue.empty() ? 0 : 16 + rows * step_bytes / threads() / 2);
    return resident_blocks(target, threads(), std::min(registers, 255), shared_bytes(product));
  }
  Dim blocks(const Product& product) const {
    return product.batches() * product.groups() * ceil_div(product.rows(), rows) * ceil_div(product.columns(), columns);
  }
};

/// A multiprocessor's cycles for one product instruction. GPUs for data centres have by far the most tensor cores.
double product_cycles(const Target& target) {
  if (target.capability == 80) return 2.2;
  return target.capability >= 90 && target.capability < 110 ? 1.7 : 6;
}

/// The extra cycles for each byte of a left operand that is not simply copied in whole pieces.
double handling_cycles(const Product& product) {
  if (product.is_gathered()) return 1. / 6 / static_cast<double>(product.element_bytes());
  return product.left_bytes() < 16 || !product.prologue.empty() ? 1. / 64 : 0;
}

double cost_of(const Problem& problem, const Product& product, const Tiling& tiling, Symbols symbols,
               const Target& target) {
  const double steps = ceil_div(product.depth().eval(symbols) * product.element_bytes(), tiling.step_bytes);
  const double turns = tiling.step_bytes / 32., area = tiling.rows * tiling.columns;
  // Cycles of a multiprocessor for one step.
  const double tensor = turns * area / 128 * product_cycles(target);
  const double shared = turns * (tiling.rows * tiling.column_warps + tiling.columns * tiling.row_warps) / 4;
  const double copies = tiling.stage_bytes(product) / 40. + tiling.rows * tiling.step_bytes * handling_cycles(product);
  const double step = std::max({tensor, shared, copies}) + 0.15 * (tensor + shared + copies);

  const int64_t rounds = ceil_div(tiling.blocks(product).eval(symbols), target.multiprocessors);
  const double waves = ceil_div(rounds, tiling.resident(product, target));
  // A block's warps move in step, so only other blocks fill its gaps.
  const double gaps = 0.6 / std::clamp<double>(rounds, 1, tiling.resident(product, target));
  const double busy = rounds * (steps * step + area * tiling.depth_warps / 8) * (0.5 + gaps);
  const double path = waves * (1000 + steps * (100 + (product.is_gathered() ? 600 : 400. / tiling.stages)));
  const double compute = (std::max(busy, path) + 0.5 * std::min(busy, path)) / 1700;
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond;
  return kLaunchCost + std::max(compute, memory) + std::min(compute, memory) / 5;
}

/// Whether it has a chance against wgmma, whose tiles are large and whose operands must suit TMA.
bool can_beat_wgmma(const Product& product, Symbols symbols) {
  return product.layer.groups > 1 || !product.packed || product.left_bytes() < 16 || !product.prologue.empty() ||
         !is_16_bit_float(product.layer.x().dtype) || product.rows().eval(symbols) <= 32;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (target.capability < 80) return {};
  const std::optional<Product> product = as_product(problem);
  if (!product || (target.has_wgmma() && !can_beat_wgmma(*product, symbols))) return {};
  constexpr Tiling kTilings[] = {
      {128, 128, 2, 2, 1, 128, 3}, {64, 128, 2, 2, 1, 64, 4}, {128, 128, 2, 2, 1, 64, 4}, {128, 128, 2, 4, 1, 128, 3},
      {128, 64, 2, 2, 1, 128, 3},  {128, 64, 2, 2, 1, 64, 4}, {64, 128, 2, 2, 1, 128, 3}, {64, 64, 2, 2, 1, 128, 4},
      {64, 64, 2, 2, 1, 64, 3},    {128, 32, 4, 1, 1, 64, 3}, {128, 16, 4, 1, 1, 64, 3},  {64, 32, 4, 1, 1, 64, 4},
      {64, 32, 2, 1, 4, 256, 4},   {32, 64, 1, 2, 4, 256, 4}, {32, 32, 2, 1, 2, 128, 4},  {32, 32, 1, 1, 8, 256, 5},
      {16, 32, 1, 1, 8, 512, 4},   {16, 16, 1, 1, 8, 512, 6}, {32, 16, 1, 1, 8, 512, 4}};
  const int64_t most_bytes = std::min(product->depth().upper(), kUnbounded) * product->element_bytes();
  std::vector<Tactic> tactics;
  for (Tiling tiling : kTilings) {
    tiling.stages =
        static_cast<int>(std::clamp<int64_t>(ceil_div(most_bytes, tiling.step_bytes) + 1, 2, tiling.stages));
    if (tiling.resident(*product, target) == 0) continue;
    const std::string variant = fmt::format("{}x{}x{}_w{}x{}x{}_s{}", tiling.rows, tiling.columns, tiling.step_bytes,
                                            tiling.row_warps, tiling.column_warps, tiling.depth_warps, tiling.stages);
    tactics.push_back(tactic_with(tiling, variant, cost_of(problem, *product, tiling, symbols, target)));
  }
  return cheapest(std::move(tactics), target.has_wgmma() ? 3 : 5);
}

/// Lays weights [K, taps.., C] out as `fetch_right` in the kernel reads them.
Tensor pack(const Product& product, const Tiling& tiling, std::span<const Tensor* const> constants) {
  const Tensor dense = gather_constant(product.layer.weights(), constants, {0, 1, 2, 3});
  const int64_t taps = product.layer.taps(), tap_bytes = dense.shape()[3] * product.element_bytes();
  const int64_t columns = product.columns().value(), padded_columns = round_up(columns, tiling.columns);
  const int64_t steps = ceil_div(taps * tap_bytes * product.merged, tiling.step_bytes);
  Tensor packed(DType::u8, {product.groups(), steps, padded_columns, tiling.step_bytes});
  std::vector<char> row(steps * tiling.step_bytes);
  for (int64_t k = 0; k < dense.shape()[0]; ++k) {
    const int64_t group = k / columns, column = k % columns, member = column / (columns / product.merged);
    std::fill(row.begin(), row.end(), 0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::memcpy(&row[(tap * product.merged + member) * tap_bytes],
                  static_cast<const char*>(dense.data()) + (k * taps + tap) * tap_bytes, tap_bytes);
    }
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t at = ((group * steps + step) * padded_columns + column) * tiling.step_bytes;
      std::memcpy(static_cast<char*>(packed.data()) + at, &row[step * tiling.step_bytes], tiling.step_bytes);
    }
  }
  return packed;
}

KernelSpec spec(const Problem& problem, const Tactic& tactic, const Target& target) {
  const auto tiling = knobs_of<Tiling>(tactic);
  const Product product = as_product(problem).value();
  const Planar& layer = product.layer;
  const Problem& last = problem.links.empty() ? problem : problem.links.back().problem;
  const std::pair<const char*, int> constants[] = {
      {"kRows", tiling.rows},
      {"kColumns", tiling.columns},
      {"kRowWarps", tiling.row_warps},
      {"kColumnWarps", tiling.column_warps},
      {"kDepthWarps", tiling.depth_warps},
      {"kStepBytes", tiling.step_bytes},
      {"kStages", tiling.stages},
      {"kResidentBlocks", tiling.resident(product, target)},
      {"kMergedGroups", product.merged},
      {"kLongSums", is_float(layer.x().dtype) && product.depth().upper() > kLongestTensorCoreSum},
      {"kPacked", product.packed},
      {"kBatched", product.batched},
      {"kRowsNest", layer.out().shape[0] != 1 || layer.out().shape[1] != 1},
      {"kDepthMajor", product.depth_major},
      {"kPadded", layer.is_padded()},
      {"kLeftBytes", product.left_bytes()},
      {"kHasPrologue", !product.prologue.empty() && !product.image},
      {"kPreprocesses", product.image.has_value()},
      {"kOutputWidth",
       dividing_power(product.columns(), std::clamp(tiling.rows * tiling.columns / tiling.threads(), 2, 8))}};
  KernelSpec spec("gemm/sm80/gemm.cuh");
  for (const auto& [name, value] : constants) spec.define(name, value);
  spec.define_type("A", layer.x().dtype);
  spec.define_type("B", layer.weights().dtype);
  layer.describe(spec);
  spec.size("batch_rows", product.rows());
  spec.size("groups", product.groups());
  spec.size("group_columns", product.columns());
  spec.size("channels", product.channels());
  spec.size("depth", product.depth());
  spec.input("a", product.left());
  spec.input("b", product.packed ? product.left() : layer.weights());
  spec.output("out", layer.out());
  spec.stored_expression("prologue", product.prologue.empty() ? plain_acc(layer.x().dtype) : product.prologue,
                         product.prologue_operands);
  spec.stored_expression("epilogue", last.epilogue, layer.operands);
  KernelSpec::Packer packer;
  if (product.packed) packer = [product, tiling](auto host) { return pack(product, tiling, host); };
  spec.packed("weights", std::move(packer), {layer.weights().buffer});
  spec.add_stage({"mma_product", tiling.blocks(product), tiling.threads(), tiling.shared_bytes(product)});
  return spec;
}

}  // namespace

extern constinit const Family mma_product = spec_family<spec>("mma_product", tactics, nullptr, 2);

}  // namespace camshaft::core::cuda
