#include "backends/cpu/parts/attention.h"

#include <algorithm>
#include <cmath>

namespace camshaft::core::cpu {
namespace {

/// A scale that shrinks is applied to the queries, so that a score that fits never overflows on the way.
bool scales_queries(const ops::Attention& op) { return std::abs(op.scale) <= 1; }

std::optional<Mapper> adjuster_of(const Simd& simd, const Problem& problem) {
  const ops::Attention& op = *problem.op.as<ops::Attention>();
  const bool has_bias = op.has_bias(problem.anchor_inputs);
  if (!has_bias && op.softcap == 0 && scales_queries(op)) return std::nullopt;
  Expr expr;
  const auto with = [&](Opcode opcode, Reg x, double y) { return expr.apply(opcode, x, expr.constant(DType::f32, y)); };
  Reg score = expr.acc(DType::f32);
  if (!scales_queries(op)) score = with(Opcode::mul, score, op.scale);
  if (op.softcap > 0)
    score = with(Opcode::mul, expr.apply(Opcode::tanh, with(Opcode::div, score, op.softcap)), op.softcap);
  if (has_bias) {
    const Reg bias = expr.cast(expr.load(3, problem.inputs[3].dtype), DType::f32);
    score = expr.apply(Opcode::add, score, bias);
    if (op.has_mask_level())
      score = expr.apply(Opcode::select, with(Opcode::less_equal, bias, op.mask_level), bias, score);
  }
  expr.finish(score);
  Shape shape = problem.inputs[0].shape;
  shape[3] = problem.inputs[1].shape[2];
  return Mapper::reader(simd, expr, problem.inputs, shape, Axes::last_of(4));
}

}  // namespace

AttentionSetup::AttentionSetup(const Machine& on, const Problem& problem)
    : machine(on),
      op(*problem.op.as<ops::Attention>()),
      gemm(on.simd, DType::f32),
      inputs(problem.inputs),
      queries(Mapper::reader(on.simd, inputs, 0, Axes::last_of(4))),
      keys(Mapper::reader(on.simd, inputs, 1, Axes::along({2}, 4))),
      values(Mapper::reader(on.simd, inputs, 2, Axes::last_of(4))),
      writer(Mapper::writer(on.simd, bare_acc(problem.outputs[0].dtype), {}, problem.outputs[0], Axes::last_of(4))),
      adjuster(adjuster_of(on.simd, problem)) {
  inputs.resize(problem.anchor_inputs);
}

AttentionSizes::AttentionSizes(const AttentionSetup& setup, Symbols symbols)
    : batches(setup.inputs[0].shape[0].eval(symbols)),
      heads(setup.inputs[0].shape[1].eval(symbols)),
      queries(setup.inputs[0].shape[2].eval(symbols)),
      depth(setup.inputs[0].shape[3].eval(symbols)),
      groups(setup.inputs[2].shape[1].eval(symbols)),
      capacity(setup.inputs[2].shape[2].eval(symbols)),
      width(setup.inputs[2].shape[3].eval(symbols)) {}

Scoring::Scoring(const AttentionSetup& setup, const AttentionSizes& sizes, const Launch& launch)
    : setup_(setup), sizes_(sizes), queries_(setup.queries, launch), writer_(setup.writer, launch) {
  if (setup.adjuster) adjuster_.emplace(*setup.adjuster, launch);
  if (!setup.op.key_lengths) return;
  const Operand& lengths = setup.inputs.back();
  lengths_ = static_cast<const int32_t*>(launch.inputs[setup.inputs.size() - 1]) + lengths.offset.eval(launch.symbols);
  length_stride_ = lengths.strides[0].eval(launch.symbols);
}

int64_t Scoring::length(int64_t batch) const {
  return lengths_ != nullptr ? std::clamp<int64_t>(lengths_[batch * length_stride_], 0, sizes_.capacity)
                             : sizes_.capacity;
}

KeyRange Scoring::visible(int64_t first_row, int64_t rows) const {
  const ops::Attention& op = setup_.op;
  const int64_t held = lengths_ != nullptr ? length(first_row / (sizes_.heads * sizes_.queries)) : sizes_.capacity;
  if (!op.causal && op.window == 0) return {0, held};
  const int64_t query = first_row % sizes_.queries;
  const bool spans_heads = query + rows > sizes_.queries;
  const int64_t start = (op.causal ? held : sizes_.capacity) - sizes_.queries;
  const int64_t first = start + (spans_heads ? 0 : query);
  const int64_t last = start + (spans_heads ? sizes_.queries : query + rows) - 1;
  const int64_t end = std::clamp<int64_t>(last + (op.causal ? 1 : op.window), 0, held);
  return {op.window > 0 ? std::clamp<int64_t>(first - op.window + 1, 0, end) : 0, end};
}

void Scoring::read_queries(int64_t first_row, int64_t rows, float* queries) const {
  queries_.run({first_row, rows, 0, sizes_.depth}, {queries, sizes_.depth});
  if (!scales_queries(setup_.op)) return;
  setup_.machine.simd.elementwise.rescale(queries, 0, static_cast<float>(setup_.op.scale), queries,
                                          rows * sizes_.depth);
}

void Scoring::adjust(int64_t first_row, int64_t rows, KeyRange keys, Matrix scores) const {
  if (adjuster_) adjuster_->run({first_row, rows, keys.begin, keys.count()}, scores);
}

Scoring::Weights Scoring::exponentiate(int64_t row, KeyRange keys, float* scores) const {
  const ElementwiseLoops& loops = setup_.machine.simd.elementwise;
  const KeyRange seen = visible(row);
  float* const begin = scores + std::clamp<int64_t>(seen.begin - keys.begin, 0, keys.count());
  float* const end = scores + std::clamp<int64_t>(seen.end - keys.begin, 0, keys.count());
  std::fill(scores, begin, 0.0F);
  std::fill(end, scores + keys.count(), 0.0F);
  Weights weights{loops.largest(begin, end - begin), 0};
  if (weights.peak != -INFINITY) {
    weights.total = loops.exp_and_sum(begin, weights.peak, begin, end - begin);
  } else if (std::any_of(begin, end, [](float x) { return std::isnan(x); })) {
    weights.total = NAN;
  }
  if (!(weights.total > 0)) std::fill(begin, end, 0.0F);
  return weights;
}

float Scoring::normaliser(float total) const {
  if (total > 0) return 1 / total;
  const ops::Attention& op = setup_.op;
  return sizes_.capacity == 0 || op.zero_nan_rows || (op.zero_masked_rows && total == 0) ? 0 : NAN;
}

void Scoring::write(int64_t first_row, int64_t rows, float* results) const {
  writer_.run({first_row, rows, 0, sizes_.width}, {results, sizes_.width});
}

}  // namespace camshaft::core::cpu
