// Norm and Softmax over rows that fit in registers (norm/register_rows.cuh).
#include <algorithm>

#include "backends/cuda/norm/rows.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

std::optional<Reduction> as_rows(const PostOp& layer) {
  const Problem& problem = layer.head;
  const auto* norm = problem.op.as<ops::Norm>();
  const auto* softmax = problem.op.as<ops::Softmax>();
  if (norm == nullptr && softmax == nullptr) return std::nullopt;
  AxisGroup groups[] = {{{}, 3}, {norm != nullptr ? norm->axes : softmax->axes, 1}};
  for (int64_t axis = 0; axis < std::ssize(problem.inputs[0].shape); ++axis) {
    if (std::count(groups[1].axes.begin(), groups[1].axes.end(), axis) == 0) groups[0].axes.push_back(axis);
  }
  return Reduction::over(problem, groups, layer.output);
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<PostOp> layer = PostOp::of(problem);
  const std::optional<Reduction> rows = layer ? as_rows(*layer) : std::nullopt;
  if (!rows || rows->shape[3].upper() > RowKnobs::kMaxItems * RowKnobs::kMaxRowThreads * rows->width()) return {};
  return row_tactics(problem, *rows, {.width = rows->width()}, symbols, target);
}

KernelSpecs specs(const Problem& whole, const Tactic& tactic, const Target& /*target*/) {
  const PostOp layer = PostOp::of(whole).value();
  const Reduction rows = as_rows(layer).value();
  const auto* softmax = layer.head.op.as<ops::Softmax>();
  KernelSpec spec = row_spec("register_rows", whole, layer.head, rows, rows.width(), tactic);
  spec.define("kSoftmax", softmax != nullptr);
  spec.define("kLog", softmax != nullptr && softmax->log);
  spec.define("kFastMaths", maths_for(layer.head.epilogue.type()) == Maths::fast);
  layer.describe(spec, rows.operands.back(), rows.tail_output);
  return {spec};
}

}  // namespace

extern const Family register_rows_family = {"register_rows", tactics, specs, 2};

}  // namespace camshaft::core::cuda
