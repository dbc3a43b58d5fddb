#include "backends/cuda/norm/rows.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/operands/padding.h"
#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

Dim row_count(const Reduction& rows) { return rows.shape[0] * rows.shape[1] * rows.shape[2]; }

/// Whether the next kernel could not get ready in the time that this one runs.
bool is_shorter_than_a_launch(const Problem& problem, Symbols symbols, const Target& target) {
  // Products read the count of padding before they wait, which relies on the kernels before them having waited.
  return target.has_dependent_launch() && problem.padding_input < 0 &&
         problem.bytes(symbols) / target.bytes_per_microsecond < kLaunchCost;
}

/// It may crowd the kernel before, which only a timing of the whole run shows.
Tactic ahead(const Tactic& plain) {
  auto knobs = knobs_of<RowKnobs>(plain);
  knobs.launches_ahead = 1;
  Tactic tactic = tactic_with(knobs, plain.variant + "_ahead", plain.cost + 0.01);
  tactic.must_be_timed = true;
  return tactic;
}

}  // namespace

std::vector<Tactic> row_tactics(const Problem& problem, const Reduction& rows, const RowWork& work, Symbols symbols,
                                const Target& target) {
  const int64_t pieces = std::max<int64_t>(ceil_div(rows.shape[3].upper(), work.width), 1);
  const auto row_total = static_cast<double>(row_count(rows).eval(symbols));
  const bool contiguous = rows.operands[0].strides.back() == 1;
  const double memory = problem.bytes(symbols) / target.bytes_per_microsecond;
  std::vector<Tactic> tactics;
  for (int row_threads = work.least_row_threads; row_threads <= RowKnobs::kMaxRowThreads && row_threads < 2 * pieces;
       row_threads *= 2) {
    const int items = static_cast<int>(ceil_div(pieces, row_threads));
    if (items > RowKnobs::kMaxItems && row_threads < RowKnobs::kMaxRowThreads) continue;
    // In thread instructions: the elements, and the reductions across threads.
    const double each =
        items * work.width * work.instructions + 40 + 4 * std::log2(row_threads) + (row_threads > 32 ? 30 : 0);
    const double compute = 2 * row_total * row_threads * each / target.fp32_flops_per_microsecond;
    // Blocks start at a limited rate.
    const double starts = row_total * row_threads / std::max(row_threads, 128) * 0.16 / target.multiprocessors;
    const double scattered = contiguous ? std::max(1., 2. / row_threads) : 4;
    for (const int loads_early : {1, 0}) {
      const int registers = items * work.width * static_cast<int>(problem.inputs.size());
      if (loads_early != 0 ? registers > 96 : problem.inputs.size() == 1 && registers <= 96) continue;
      const double latency = each / 600 + (loads_early != 0 ? memory * registers / 1000 : 0.3);
      tactics.push_back(tactic_with(
          RowKnobs{row_threads, items, loads_early},
          fmt::format("{}x{}{}", row_threads, items, loads_early != 0 ? "_early" : ""),
          kLaunchCost + latency + std::max({memory * scattered, compute, starts}) + starts / 5 + compute / 10));
    }
  }
  tactics = cheapest(std::move(tactics), 4);
  if (!tactics.empty() && is_shorter_than_a_launch(problem, symbols, target)) tactics.push_back(ahead(tactics.front()));
  return tactics;
}

KernelSpec row_spec(const std::string& function, const Problem& whole, const Problem& head, const Reduction& rows,
                    int width, const Tactic& tactic) {
  const auto knobs = knobs_of<RowKnobs>(tactic);
  const auto* norm = head.op.as<ops::Norm>();
  KernelSpec spec = four_axes_spec(fmt::format("norm/{}.cuh", function));
  spec.define("kThreads", knobs.threads());
  spec.define("kRowThreads", knobs.row_threads);
  spec.define("kItems", knobs.items);
  spec.define("kWidth", width);
  spec.define("kLoadsEarly", knobs.loads_early);
  spec.define("kLaunchesAhead", knobs.launches_ahead);
  spec.define("kCenter", norm != nullptr && norm->center);
  spec.define_real("kEpsilon", norm != nullptr ? norm->epsilon : 0);
  spec.define_type("Result", head.outputs[0].dtype);
  rows.describe(spec);
  spec.size("rows", row_count(rows));
  spec.add("padding", padding_record(padding_of(whole), row_count(rows), tokens_of(head.outputs[0])));
  spec.size("size1", rows.shape[1]);
  spec.size("size2", rows.shape[2]);
  spec.size("length", rows.shape[3]);
  spec.add_stage({function, ceil_div(row_count(rows), knobs.threads() / knobs.row_threads), knobs.threads()});
  return spec;
}

}  // namespace camshaft::core::cuda
