// Sorting, and TopK.
#include "backends/cuda/generic/sort.h"

#include <algorithm>
#include <bit>

#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kSortThreads = 512;
constexpr int64_t kLongestRun = 2 * kSortThreads, kEntryBytes = 16;

int64_t first_run(int64_t length) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length, 1, kLongestRun))));
}

/// Where the runs of `run` entries lie. Merges go to and fro between two halves, so that the last one fills the first.
Number half_holding(const Sort& sort, int64_t run) {
  return Number([rows = sort.rows, length = sort.length, run](Symbols symbols) {
    const int64_t entries = length.eval(symbols);
    const auto merges_left = std::bit_width(static_cast<uint64_t>(std::max<int64_t>(entries - 1, 0) / run));
    return merges_left % 2 == 0 ? 0 : rows.eval(symbols) * entries * kEntryBytes;
  });
}

std::vector<Tactic> top_k_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  return problem.op.is<ops::TopK>() ? only_tactic(problem, symbols, target) : std::vector<Tactic>{};
}

StepList top_k_program(const Problem& problem, const Tactic& /*tactic*/) {
  const ops::TopK& top_k = *problem.op.as<ops::TopK>();
  const Operand& input = problem.inputs[0];
  const Layout layout{{other_axes(input, {top_k.axis}), {top_k.axis}}};
  const Sort sort{
      positions(input, layout.groups[0]), input.shape[top_k.axis], problem.outputs[0].shape[top_k.axis],
      [&](Step& step) {
        return instance("ValueKeys", {step.strided(BufferRef::input(0), input, layout), flag(top_k.largest)});
      }};
  StepList program{{}, sort.workspace_bytes()};
  sort.add_steps(problem, program);

  Step step(problem);
  step.pointer(BufferRef::workspace());
  const std::string type =
      instance("TakeSorted", {step.strided(BufferRef::input(0), as_bits(input), layout),
                              step.strided(BufferRef::output(0), as_bits(problem.outputs[0]), layout),
                              step.strided(BufferRef::output(1), problem.outputs[1], layout)});
  step.numbers({sort.rows * sort.kept, sort.length});
  step.divisors({sort.kept});
  program.steps.push_back(step.finish("generic/sort.cuh", type, Step::thread_each(sort.rows * sort.kept)));
  return program;
}

}  // namespace

Dim Sort::workspace_bytes() const { return rows * length * kEntryBytes * (length.upper() > kLongestRun ? 2 : 1); }

void Sort::add_steps(const Problem& problem, StepList& program) const {
  Step first(problem);
  const std::string type = instance("SortRuns", {keys(first), text(kSortThreads)});
  const Dim runs_in_row = ceil_div(length, Dim(kLongestRun)), runs = rows * runs_in_row, count = rows * length;
  const Number run_length([length = length](Symbols symbols) { return first_run(length.eval(symbols)); });
  const Number blocks([=](Symbols symbols) { return ceil_div(runs.eval(symbols) * run_length(symbols), kLongestRun); });
  first.pointer(BufferRef::workspace(), half_holding(*this, kLongestRun));
  first.numbers({rows, length});
  first.divisors({run_length, runs_in_row});
  program.steps.push_back(first.finish(header, type, {blocks, kSortThreads}));

  // There is a merge for each size that the length may reach. Those that it does not reach have no blocks.
  for (int64_t run = kLongestRun; run < std::min(length.upper(), kUnbounded); run *= 2) {
    Step merge(problem);
    merge.pointer(BufferRef::workspace(), half_holding(*this, run));
    merge.pointer(BufferRef::workspace(), half_holding(*this, 2 * run));
    merge.numbers({count, run, kept});
    merge.divisors({length});
    program.steps.push_back(
        merge.finish("generic/sort.cuh", "MergeRuns", Step::thread_each(count * is_at_most(run + 1, length))));
  }
}

extern const Family top_k_family = step_family<top_k_program>("top_k", top_k_tactics);

}  // namespace camshaft::core::cuda
