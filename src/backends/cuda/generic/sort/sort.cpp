#include "backends/cuda/generic/sort/sort.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kSortThreads = 512;
constexpr int64_t kLongestRun = 2 * kSortThreads, kEntryBytes = 16;
constexpr std::string_view kKeysHeader = "generic/sort/keys.cuh";

/// Where the runs of `run` entries lie. Merges go to and fro between two halves, so that the last one fills the first.
Number half_holding(const Sort& sort, int64_t run) {
  return Number([rows = sort.rows, length = sort.length, run](Symbols symbols) {
    const int64_t entries = length.eval(symbols);
    const auto merges_left = std::bit_width(static_cast<uint64_t>(std::max<int64_t>(entries - 1, 0) / run));
    return merges_left % 2 == 0 ? 0 : rows.eval(symbols) * entries * kEntryBytes;
  });
}

KernelSpec sort_runs_spec(const Sort& sort, const Problem& problem) {
  const Dim runs_in_row = ceil_div(sort.length, Dim(kLongestRun));
  const Number run_length([length = sort.length](Symbols symbols) -> int64_t {
    return std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length.eval(symbols), 1, kLongestRun)));
  });
  const Number blocks([runs = sort.rows * runs_in_row, run_length](Symbols symbols) {
    return ceil_div(runs.eval(symbols) * run_length(symbols), kLongestRun);
  });
  KernelSpec spec =
      general_spec("generic/sort/sort_runs.cuh", IndexRange(problem).is_always_narrow(), blocks, kSortThreads);
  spec.include(kKeysHeader);
  spec.add("keys", sort.keys);
  spec.pointer("sorted", "SortEntry", BufferRef::workspace(), half_holding(sort, kLongestRun));
  spec.integer("rows", sort.rows);
  spec.integer("length", sort.length);
  spec.divisor("run_length", run_length);
  spec.divisor("runs_in_row", runs_in_row);
  spec.use_workspace(sort.rows * sort.length * kEntryBytes * (sort.length.upper() > kLongestRun ? 2 : 1));
  return spec;
}

KernelSpec merge_runs_spec(const Sort& sort, const Problem& problem, int64_t run) {
  const Dim count = sort.rows * sort.length;
  KernelSpec spec = thread_each_spec("generic/sort/merge_runs.cuh", problem, count);
  spec.include(kKeysHeader);
  spec.pointer("from", "SortEntry", BufferRef::workspace(), half_holding(sort, run));
  spec.pointer("to", "SortEntry", BufferRef::workspace(), half_holding(sort, 2 * run));
  spec.integer("count", count);
  spec.integer("run_length", run);
  spec.integer("kept", sort.kept);
  spec.divisor("length", sort.length);
  spec.launch_only_if(is_at_most(run + 1, sort.length));
  return spec;
}

std::vector<Tactic> top_k_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  return problem.op.is<ops::TopK>() ? only_tactic(problem, symbols, target) : std::vector<Tactic>{};
}

KernelSpecs top_k_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  const ops::TopK& top_k = *problem.op.as<ops::TopK>();
  const Bound input = bound_input(problem, 0);
  const Layout layout{{other_axes(input, {top_k.axis}), {top_k.axis}}};
  Sort sort{positions(input, layout.groups[0]), input.shape[top_k.axis], problem.outputs[0].shape[top_k.axis]};
  sort.keys.add("in", tensor(input, layout));
  sort.keys.declare(
      fmt::format("DEVICE u64 key(At at) const {{ return value_key<{}>(*element(in, at)); }}\n", top_k.largest));
  KernelSpecs specs = sort.specs(problem);

  KernelSpec& spec =
      specs.emplace_back(thread_each_spec("generic/sort/take_sorted.cuh", problem, sort.rows * sort.kept));
  add_sorted(spec);
  spec.add("in", tensor(as_bits(input), layout));
  spec.add("values", tensor(as_bits(bound_output(problem, 0)), layout));
  spec.add("positions", tensor(bound_output(problem, 1), layout));
  spec.integer("count", sort.rows * sort.kept);
  spec.integer("length", sort.length);
  spec.divisor("kept", sort.kept);
  return specs;
}

}  // namespace

KernelSpecs Sort::specs(const Problem& problem) const {
  KernelSpecs specs = {sort_runs_spec(*this, problem)};
  // There is a merge for each size that the length may reach.
  for (int64_t run = kLongestRun; run < std::min(length.upper(), kUnbounded); run *= 2)
    specs.push_back(merge_runs_spec(*this, problem, run));
  return specs;
}

void add_sorted(KernelSpec& spec) {
  spec.include(kKeysHeader);
  spec.pointer("sorted", "SortEntry", BufferRef::workspace());
}

extern const Family top_k_family = {"top_k", top_k_tactics, top_k_specs};

}  // namespace camshaft::core::cuda
