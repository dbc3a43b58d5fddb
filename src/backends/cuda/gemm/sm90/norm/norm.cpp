// GEMM, layer or RMS norm, GEMM, as two launches (gemm/sm90/norm/norm.cuh). The first GEMM is called the writer of the
// rows, and the second their reader. A rotary embedding may follow.
#include <algorithm>

#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/gemm/sm90/kernel.h"
#include "backends/cuda/gemm/sm90/norm/norm_weights.h"
#include "backends/cuda/gemm/sm90/rotated.h"
#include "base/error.h"
#include "ir/expr_edit.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

constexpr size_t kWriter = 0, kNorm = 1, kReader = 2;

struct Pair {
  GemmDesc writer, reader;
  std::optional<RotatedHeads> heads = {};
};

bool is_whole_matrix(const Operand& operand, const Operand& like) {
  return operand.dtype == like.dtype && operand.is_dense() && operand.offset == 0 &&
         operand.shape.back() == like.shape.back() && element_count(operand.shape) == element_count(like.shape);
}

bool is_foldable(const Link& link) {
  const Problem& layer = link.problem;
  const auto* norm = layer.op.as<ops::Norm>();
  if (norm == nullptr) return false;
  const Operand& x = layer.inputs[0];
  return is_16_bit_float(x.dtype) && norm->axes == Ints{std::ssize(x.shape) - 1} && x.shape.back().is_static() &&
         x.shape.back().divisible_by(8) && link.reads(0, kWriter) &&
         (layer.prologue.empty() || (layer.prologue.code().size() == 1 && layer.prologue.loads(0))) &&
         is_whole_matrix(x, x) && is_whole_matrix(layer.outputs[0], x) && is_affine(layer);
}

/// Whether the norm's result and the weights are the reader's A and B operands, and are used for nothing else.
bool only_multiplies(const Link& reader) {
  for (size_t input = 1; input < reader.sources.size(); ++input) {
    if (reader.reads(input, kNorm)) return false;
  }
  return reader.reads(0, kNorm) && !reader.problem.epilogue.loads(0) && !reader.problem.epilogue.loads(1);
}

std::optional<Pair> pair_of(const Problem& chain) {
  const std::vector<Link>& links = chain.links;
  if (links.size() < 3 || links.size() > 4 || !is_foldable(links[kNorm])) return std::nullopt;
  const std::optional<GemmDesc> writer = adapted(GemmDesc::of(chain, kWriter));
  const std::optional<GemmDesc> reader = adapted(GemmDesc::of(chain, kReader));
  if (!writer || !reader || writer->batch_axes > 0 || reader->batch_axes > 0) return std::nullopt;
  const Operand& x = links[kNorm].problem.inputs[0];
  const Source& source = reader->sources[0];
  if (writer->sources[0].groups > 1 || !is_whole_matrix(writer->epilogue.output, x) ||
      !is_whole_matrix(source.input, x) || !source.window.empty() || source.groups > 1 || !source.has_known_weights() ||
      !only_multiplies(links[kReader])) {
    return std::nullopt;
  }
  if (links.size() == 3) return Pair{*writer, *reader};
  const std::optional<RotatedHeads> heads = RotatedHeads::of(chain, *reader);
  return heads ? std::optional(Pair{*writer, *reader, heads}) : std::nullopt;
}

/// Makes the reader multiply the writer's unnormalised `rows` by the folded weights, and add their shift. Those two
/// constants are numbered after the chain's inputs.
Pair folded(Pair pair, const Problem& chain, const BufferRef& rows = BufferRef::workspace()) {
  Epilogue& epilogue = pair.reader.epilogue;
  Source& source = pair.reader.sources[0];
  pair.writer.epilogue.output.buffer = rows;
  source.input.buffer = rows;
  for (Bound& operand : epilogue.operands) operand.buffer = operand.buffer.is_link() ? rows : operand.buffer;
  source.weights.set_view({source.weights.shape, {1, 0, 0, source.weights.shape[0]}, 0});
  source.weights.buffer.index = chain.inputs.size();
  if (!may_shift(chain.links[kNorm].problem)) return pair;

  const View by_column{epilogue.output.shape, Shape(epilogue.output.rank(), 0), 0};
  Bound& shift =
      epilogue.operands.emplace_back(Bound{{by_column, DType::f32, true}, {.index = chain.inputs.size() + 1}});
  shift.strides.back() = 1;
  // Loading it in the type of `acc` rounds nothing: both are held in FP32.
  epilogue.expr = transformed(epilogue.expr, [&](Expr& copy, const Instruction& step, Reg) -> std::optional<Reg> {
    if (step.opcode != Opcode::acc) return std::nullopt;
    const Reg acc = copy.add(step);
    return copy.apply(Opcode::add, acc, copy.load(std::ssize(epilogue.operands) - 1, step.type));
  });
  return pair;
}

/// The cheapest tactics of the plain GEMM `alone` that also suit `with_part`, its form in the fused norm.
std::vector<Tactic> candidates(const GemmDesc& alone, const GemmDesc& with_part, Symbols symbols,
                               const Target& target) {
  constexpr size_t kMost = 6;
  std::vector<Tactic> tactics = choose_tactics(alone, symbols, target);
  std::erase_if(tactics, [&](const Tactic& tactic) {
    const Tiling tiling = Tiling::of(tactic);
    return tiling.has_halo != 0 || !make_config(with_part, tiling, target);
  });
  return cheapest(std::move(tactics), kMost);
}

/// The microseconds for which tensor cores wait for statistics. Warpgroups that take turns wait only once,
/// unless they also store the norm.
double waiting(const GemmConfig& reader, bool stores_norm, Symbols symbols) {
  const Extent extent = reader.extent(symbols);
  const bool takes_turns = reader.tiling.form == Tiling::Form::ping_pong;
  const int64_t tiles = extent.items == 0 ? 1 : ceil_div(extent.items, extent.clusters);
  const auto later = static_cast<double>(tiles - 1);
  return reader.tiling.row_tiles * (stores_norm ? 0.6 + 1.2 * later : 0.3 + (takes_turns ? 0 : 0.3 * later));
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Pair> alone = target.has_wgmma() ? pair_of(problem) : std::nullopt;
  if (!alone) return {};
  const Pair pair = folded(*alone, problem);
  const std::vector<Tactic> writers = candidates(pair.writer, pair.writer, symbols, target);
  std::vector<Tactic> all;
  for (const Tactic& reader : candidates(alone->reader, pair.reader, symbols, target)) {
    const GemmConfig config = make_config(pair.reader, Tiling::of(reader), target).value();
    const double rotating = pair.heads ? pair.heads->microseconds(config, symbols, target) : 0;
    const double reading = reader.cost + waiting(config, problem.links[kNorm].output >= 0, symbols) + rotating;
    for (const Tactic& writer : writers) {
      Tactic& both = all.emplace_back();
      both.variant = writer.variant + "_then_" + reader.variant;
      both.cost = writer.cost + reading;
      Tiling::of(writer).store(both, 0);
      Tiling::of(reader).store(both, 1);
      both.parts = {"wgmma/" + writer.variant, "", "wgmma/" + reader.variant};
    }
  }
  std::ranges::stable_sort(all, {}, &Tactic::cost);
  return all;
}

/// How many blocks share each row of a GEMM's result.
int blocks_along_row(const GemmConfig& config) {
  return checked_int(ceil_div(config.gemm.columns().value(), config.tiling.columns) * config.tiling.split);
}

/// Arranges to fold the norm into the reader's weights when its kernel is made, which sets `norm->unscale`. Returns the
/// buffer of the norm's gains and shifts.
BufferRef fold_into(KernelSpec& reader, const Problem& chain, const Bound& weights,
                    const std::shared_ptr<NormArgs>& norm) {
  const auto affine = std::make_shared<Affine>();
  reader.derive_constants([link = chain.links[kNorm], weights, norm, affine](Constants constants) {
    *affine = affine_of(link.problem, link.constants(constants));
    const FoldedWeights folded = fold(*affine, norm->centers != 0, weights, *constants[weights.buffer.index]);
    norm->unscale = folded.unscale;
    return std::vector{folded.weights, folded.shift};
  });
  return reader.pack([affine](Constants, Symbols, Bytes& packed) {
    const Tensor interleaved(DType::f32, {2 * std::ssize(affine->gain)});
    for (size_t i = 0; i < affine->gain.size(); ++i) {
      interleaved.as<float>()[i + i / 8 * 8] = affine->gain[i];
      interleaved.as<float>()[i + i / 8 * 8 + 8] = affine->shift[i];
    }
    append(packed, interleaved);
  });
}

/// The workspace holds the rows themselves unless they are an output, then their sums, and then the writer's own.
KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const auto aligned = [](const Dim& bytes) { return ceil_div(bytes, Dim(1024)) * 1024; };
  const Pair alone = pair_of(problem).value();
  const Bound& written = alone.writer.epilogue.output;
  const BufferRef rows = written.buffer.is_link() ? BufferRef::workspace() : written.buffer;
  const BufferRef sums = BufferRef::workspace(written.buffer.is_link() ? aligned(element_count(written.shape) * 2) : 0);
  const BufferRef result = bound_operands(problem, kNorm).back().buffer;
  const Pair pair = folded(alone, problem, rows);
  GemmConfig writer = make_config(pair.writer, Tiling::of(tactic, 0), target).value();
  GemmConfig reader = make_config(pair.reader, Tiling::of(tactic, 1), target).value();
  writer.norm_part = NormPart::measure;
  reader.norm_part = result.is_link() ? NormPart::apply : NormPart::apply_and_store;

  const auto& op = *problem.links[kNorm].problem.op.as<ops::Norm>();
  const int length = checked_int(written.shape.back().value());
  const auto norm = std::make_shared<NormArgs>(
      NormArgs{.parts = blocks_along_row(writer),
               .length = length,
               .centers = op.center,
               .epsilon = static_cast<float>(op.epsilon),
               .vectors_each = checked_int(round_up(ceil_div(length / 8, blocks_along_row(reader)), 4))});
  const Dim sums_end = sums.byte_offset + aligned(writer.rows * round_up(norm->parts, 2) * 8);
  const auto norm_args = [=](const LaunchContext& at) {
    NormArgs args = *norm;
    args.sums = reinterpret_cast<float*>(at.address(sums));
    args.input = at.address(rows);
    args.output = result.is_link() ? nullptr : at.address(result);
    return args;
  };

  // The two launches go through the rows in opposite directions, so each starts on rows that are still in L2.
  KernelSpecs specs = gemm_specs(std::move(writer), {sums_end, true});
  specs.back().structure<NormArgs>("norm", "NormArgs", norm_args);
  specs.back().use_workspace(sums_end);
  const Placement forwards{sums_end, false};
  KernelSpecs rest =
      pair.heads ? pair.heads->specs(std::move(reader), forwards) : gemm_specs(std::move(reader), forwards);
  KernelSpec& second = rest.front();
  const BufferRef affine = fold_into(second, problem, alone.reader.sources[0].weights, norm);
  second.structure<NormArgs>("norm", "NormArgs", [=](const LaunchContext& at) {
    NormArgs args = norm_args(at);
    args.affine = reinterpret_cast<const float*>(at.address(affine));
    return args;
  });
  std::ranges::move(rest, std::back_inserter(specs));
  return specs;
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_norm_family = {"wgmma_norm", wgmma::tactics, wgmma::specs, 4};

}  // namespace camshaft::core::cuda
