// Norm and Softmax over rows that fit in registers (norm/register_rows.cuh).
#include <algorithm>
#include <cmath>

#include "backends/cuda/family.h"
#include "backends/cuda/norm/regrouped_reduction.h"
#include "backends/cuda/operands/padding.h"
#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kMaxItems = 8, kMaxRowThreads = 512;

struct Knobs {
  int row_threads, items, loads_early;

  int threads() const { return std::max(row_threads, 128); }
};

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

Dim row_count(const Reduction& rows) { return rows.shape[0] * rows.shape[1] * rows.shape[2]; }

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<PostOp> layer = PostOp::of(problem);
  const std::optional<Reduction> rows = layer ? as_rows(*layer) : std::nullopt;
  if (!rows || rows->shape[3].upper() > kMaxItems * kMaxRowThreads * rows->width()) return {};
  const int64_t pieces = std::max<int64_t>(ceil_div(rows->shape[3].upper(), rows->width()), 1);
  const double row_total = static_cast<double>(row_count(*rows).eval(symbols));
  const bool contiguous = rows->operands[0].strides.back() == 1;
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond;
  std::vector<Tactic> tactics;
  for (int row_threads = 1; row_threads <= kMaxRowThreads && row_threads < 2 * pieces; row_threads *= 2) {
    const int items = static_cast<int>(ceil_div(pieces, row_threads));
    if (items > kMaxItems) continue;
    // In thread instructions: the elements, and the reductions across threads.
    const double work = items * rows->width() * 12 + 40 + 4 * std::log2(row_threads) + (row_threads > 32 ? 30 : 0);
    const double compute = 2 * row_total * row_threads * work / target.fp32_flops_per_microsecond;
    // Blocks start at a limited rate.
    const double starts = row_total * row_threads / std::max(row_threads, 128) * 0.16 / target.multiprocessors;
    const double scattered = contiguous ? std::max(1., 2. / row_threads) : 4;
    for (const int loads_early : {1, 0}) {
      const int registers = items * rows->width() * std::ssize(problem.inputs);
      if (loads_early != 0 ? registers > 96 : problem.inputs.size() == 1 && registers <= 96) continue;
      const double latency = work / 600 + (loads_early != 0 ? memory * registers / 1000 : 0.3);
      tactics.push_back(tactic_with(
          Knobs{row_threads, items, loads_early},
          fmt::format("{}x{}{}", row_threads, items, loads_early != 0 ? "_early" : ""),
          kLaunchCost + latency + std::max({memory * scattered, compute, starts}) + starts / 5 + compute / 10));
    }
  }
  return cheapest(std::move(tactics), 4);
}

KernelSpecs specs(const Problem& whole, const Tactic& tactic, const Target& /*target*/) {
  const auto knobs = knobs_of<Knobs>(tactic);
  const PostOp layer = PostOp::of(whole).value();
  const Problem& problem = layer.head;
  const Reduction rows = as_rows(layer).value();
  const auto* norm = problem.op.as<ops::Norm>();
  const auto* softmax = problem.op.as<ops::Softmax>();
  KernelSpec spec = four_axes_spec("norm/register_rows.cuh");
  spec.define("kThreads", knobs.threads());
  spec.define("kRowThreads", knobs.row_threads);
  spec.define("kItems", knobs.items);
  spec.define("kWidth", rows.width());
  spec.define("kLoadsEarly", knobs.loads_early);
  spec.define("kSoftmax", softmax != nullptr);
  spec.define("kLog", softmax != nullptr && softmax->log);
  spec.define("kFastMaths", maths_for(problem.epilogue.type()) == Maths::fast);
  spec.define("kCenter", norm != nullptr && norm->center);
  spec.define_real("kEpsilon", norm != nullptr ? norm->epsilon : 0);
  spec.define_type("Result", problem.outputs[0].dtype);
  rows.describe(spec);
  layer.describe(spec, rows.operands.back(), rows.tail_output);
  spec.size("rows", row_count(rows));
  spec.add("padding", padding_record(padding_of(whole), row_count(rows), tokens_of(problem.outputs[0])));
  spec.size("size1", rows.shape[1]);
  spec.size("size2", rows.shape[2]);
  spec.size("length", rows.shape[3]);
  spec.add_stage({"register_rows", ceil_div(row_count(rows), knobs.threads() / knobs.row_threads), knobs.threads()});
  return {spec};
}

}  // namespace

extern const Family register_rows_family = {"register_rows", tactics, specs, 2};

}  // namespace camshaft::core::cuda
