#include "backends/cuda/attention/attention_desc.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cuda/attention/bias.h"
#include "backends/cuda/family.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace {

/// The largest head size.
constexpr int64_t kMaxDepth = 512;
/// A wider window hides nothing, since kernels take fewer keys, and positions plus this cannot overflow.
constexpr int64_t kWidestWindow = int64_t{1} << 30;

Types types_of(const Problem& problem) {
  Types types;
  for (const Operand& input : problem.inputs) types.push_back(input.type());
  return types;
}

/// The transposition that turns one view into the other, if any does.
std::optional<Ints> order_between(const View& from, const View& to) {
  Ints order = axis_range(0, from.rank());
  do {
    if (from.transposed(order) == to) return order;
  } while (std::next_permutation(order.begin(), order.end() - 1));
  return std::nullopt;
}

}  // namespace

bool AttentionDesc::is_supported(const Op& op, std::span<const Type> inputs, const Target& target) {
  const ops::Attention* attention = ops::attention_of(op);
  if (attention == nullptr || !std::isfinite(static_cast<float>(attention->scale))) return false;
  if (op.is<ops::Attention>() && attention->has_bias(inputs.size()) && !is_common_float(inputs[3].dtype)) return false;
  const auto fits = [](const Dim& size) { return size.is_static() && size.value() > 0 && size.value() <= kMaxDepth; };
  if (!fits(inputs[0].shape[3]) || !fits(inputs[2].shape[3])) return false;
  // Other GPUs widen 8-bit operands first, which is how the op decomposes.
  return is_common_float(inputs[0].dtype) || (inputs[0].dtype == DType::f8e4m3 && target.has_wgmma());
}

std::optional<AttentionDesc> AttentionDesc::of(const Problem& layer, const Target& target) {
  if (ops::attention_of(layer.links.empty() ? layer.op : layer.links[0].problem.op) == nullptr) return std::nullopt;
  const std::optional<PostOp> with_tail = PostOp::of(layer);
  if (!with_tail) return std::nullopt;
  const Problem& problem = with_tail->head;
  const Types types = types_of(problem);
  if (!is_supported(problem.op, types, target)) return std::nullopt;

  AttentionDesc desc{*with_tail};
  std::vector<size_t> order(types.size());
  std::iota(order.begin(), order.end(), 0);
  const auto* flex = problem.op.as<ops::FlexAttention>();
  desc.op = flex != nullptr ? *flex : ops::FlexAttention::of(*problem.op.as<ops::Attention>(), types, order);
  for (const size_t index : order) desc.inputs.push_back(bound_input(problem, index));
  desc.output = bound_output(problem);
  const Shape scores = desc.op.scores(types[0].shape, types[1].shape);
  desc.batches = scores[0];
  desc.heads = scores[1];
  desc.queries = scores[2];
  desc.keys = scores[3];
  desc.depth = static_cast<int>(types[0].shape[3].value());
  desc.value_depth = static_cast<int>(types[2].shape[3].value());
  return desc;
}

std::optional<AttentionDesc> AttentionDesc::of_rotated(const Problem& chain, const Target& target) {
  if (chain.links.size() != 2 || !chain.links[0].problem.op.is<ops::Rotary>()) return std::nullopt;
  const Link &first = chain.links[0], &second = chain.links[1];
  const auto is_link = [](const Link::Source& source) { return source.is_link; };
  if (first.output >= 0 || !second.reads(0, 0) || std::ranges::count_if(second.sources, is_link) != 1)
    return std::nullopt;
  std::optional<AttentionDesc> desc = of(second.problem, target);
  std::optional<Rotation> rotation = Rotation::of(first.problem, bound_operands(chain, 0));
  if (!desc || !rotation) return std::nullopt;
  const Operand &rotated = first.problem.outputs[0], &queries = second.problem.inputs[0];
  const std::optional<Ints> order = order_between(rotated, queries);
  const Expr maths = without_idle_casts(first.problem.epilogue);
  if (!order || maths[maths.result()].opcode != Opcode::acc || rotation->inputs[0].dtype != queries.dtype)
    return std::nullopt;

  for (Bound& input : desc->inputs) input.buffer = BufferRef::of(second.sources[input.buffer.index]);
  for (Bound& input : rotation->inputs) input.set_view(input.transposed(*order));
  desc->inputs[0] = rotation->inputs[0];
  desc->rotation = std::move(rotation);
  return desc;
}

double AttentionDesc::visited_keys(Symbols symbols, int block_queries) const {
  const auto all = static_cast<double>(keys.eval(symbols)), own = static_cast<double>(queries.eval(symbols));
  // A cache is taken to be half full.
  double visited = op.core.key_lengths ? std::max(all / 2, std::min(own, all)) : all;
  if (op.core.causal) visited = std::max(visited - own / 2, 0.) + block_queries / 2.;
  if (op.core.window > 0)
    visited = std::min(visited, static_cast<double>(op.core.window) * (op.core.causal ? 1 : 2) + block_queries);
  return std::clamp(visited, 1., std::max(all, 1.));
}

int AttentionDesc::score_registers(int tile_keys) const {
  return bias_registers(shown_bias(), bias_operands(), op.key_columns, tile_keys) +
         (op.has_block_mask ? 8 + tile_keys / 16 : 0);
}

KernelSpec AttentionDesc::spec(std::string skeleton, int step_keys) const {
  const ops::Attention& core = op.core;
  const ops::FlexAttention::Inputs at = op.inputs();
  KernelSpec spec = four_axes_spec(std::move(skeleton));
  spec.define_type("T", inputs[0].dtype);
  spec.define_type("Result", output.dtype);
  spec.define("kDepth", depth);
  spec.define("kValueDepth", value_depth);
  spec.define("kCausal", core.causal);
  spec.define("kWindow", std::min(core.window, kWidestWindow));
  spec.define("kHasLengths", core.key_lengths);
  spec.define("kHasBlockMask", op.has_block_mask);
  spec.define("kPacksKeys", !op.packed.empty());
  spec.define("kPacksQueries", op.packs_queries);
  spec.define("kPackedRowTile", ops::Segment::kRowTile);
  spec.define("kKeyAlignment", aligns_tiles() ? std::lcm(step_keys, 32) : ops::Segment::kAlignment);
  spec.define("kZeroMaskedRows", core.zero_masked_rows);
  spec.define("kZeroNanRows", core.zero_nan_rows);
  spec.define("kHasMaskLevel", core.has_mask_level());
  spec.define("kMaskLevelBits", std::bit_cast<int32_t>(static_cast<float>(core.mask_level)));
  spec.define_real("kScale", core.scale);
  spec.define_real("kSoftcap", core.softcap);
  spec.include("attention/bias.cuh");

  spec.add("q", tensor(inputs[0]));
  spec.add("k", tensor(inputs[1]));
  spec.add("v", tensor(inputs[2]));
  // The kernels name these even where they never read them.
  const auto table = [&](size_t position, DType dtype) {
    return position > 0 ? inputs[position] : Bound{{View::dense({1}), dtype}, inputs[0].buffer};
  };
  Record spans = tensor(table(at.spans, DType::i32));
  spans.constant("kByQuery", at.spans > 0 && inputs[at.spans].strides[2] != 0);
  spec.add("spans", spans);
  spec.add("bits", tensor(table(at.bits, DType::u32)));
  spec.add("lengths", tensor(table(at.lengths, DType::i32)));
  spec.add("segments", tensor(table(at.segments, DType::i32)));
  spec.add("shown_bias", bias_expression(shown_bias(), bias_operands(), op.key_columns));
  spec.add("bias", bias_expression(op.has_block_mask ? op.bias : Expr{}, bias_operands(), op.key_columns));
  layer.describe(spec, output, layer.output);
  spec.size("batches", batches);
  spec.size("heads", heads);
  spec.size("heads_per_group", floor_div(heads, inputs[1].shape[1]));
  spec.size("queries", queries);
  spec.size("keys", keys);
  return spec;
}

void AttentionDesc::declare_softmax(KernelSpec& spec, int tile_keys, int value_columns, int key_warps) const {
  spec.define("kKeys", tile_keys);
  spec.define("kValueColumns", value_columns);
  spec.define("kKeyWarps", key_warps);
  spec.define("kFewKeys", keys.upper() <= 32);
  spec.define("kManyKeys", keys.upper() > kLongestTensorCoreSum);
}

}  // namespace camshaft::core::cuda
