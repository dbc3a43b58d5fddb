// Sample, and the ArgReduce that greedy decoding takes over a vocabulary (sample/sample.cuh).
#include "ops/sample.h"

#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

struct Knobs {
  int blocks, threads;
};

/// The logits as [row, position], and then the result with one element for each row.
std::optional<std::pair<Bound, Bound>> rows_of(const Problem& problem) {
  constexpr int64_t kShortestVocabulary = 4096, kLongestRow = 1 << 22;
  if (problem.op.is<ops::Sample>()) return std::pair(bound_input(problem, 0), bound_output(problem));
  const auto* arg = problem.op.as<ops::ArgReduce>();
  if (arg == nullptr || !arg->largest || arg->last) return std::nullopt;
  Bound logits = bound_input(problem, 0), result = bound_output(problem);
  const Dim length = logits.shape[arg->axis];
  if (!is_common_float(logits.dtype) || length.lower() < kShortestVocabulary || length.upper() > kLongestRow ||
      logits.strides[arg->axis] != 1) {
    return std::nullopt;
  }
  const AxisGroup groups[] = {{other_axes(logits, {arg->axis}), 1}};
  if (!regroup({&logits, &result}, Shape(logits.shape), groups)) return std::nullopt;
  logits.set_view({{logits.shape[0], length}, {logits.strides[0], 1}, logits.offset});
  return std::pair(logits, result);
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const auto operands = rows_of(problem);
  if (!operands) return {};
  const Shape& shape = operands->first.shape;
  const int threads = shape[1].upper() > 8192 ? 1024 : 256;
  std::vector<Tactic> tactics;
  for (const int blocks : {1, 4, 8}) {
    if (blocks > 1 && (!target.chip.has(Chip::kClusters) || threads < 1024)) break;
    const auto waves = static_cast<double>(ceil_div(shape[0].eval(symbols) * blocks, target.multiprocessors));
    const double each = static_cast<double>(shape[1].eval(symbols)) / blocks / 12000 + (blocks > 1 ? 0.8 : 0.4);
    tactics.push_back(tactic_with(Knobs{blocks, threads}, fmt::format("blocks{}", blocks), kLaunchCost + waves * each,
                                  blocks == 1 && problem.op.is<ops::Sample>()));
  }
  return tactics;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const auto knobs = knobs_of<Knobs>(tactic);
  const auto [logits, result] = rows_of(problem).value();
  KernelSpec spec = four_axes_spec("sample/sample.cuh");
  spec.declare_global(cluster_macro(knobs.blocks));
  spec.define("kBlocks", knobs.blocks);
  spec.define("kThreads", knobs.threads);
  spec.define("kDraws", problem.op.is<ops::Sample>());
  spec.define("kWidth", vector_width(logits));
  spec.add("logits", tensor(logits));
  spec.add("out", tensor(result));
  spec.size("length", logits.shape[1]);
  if (problem.op.is<ops::Sample>()) {
    size_t input = ops::Sample::kTemperature;
    for (const char* name : {"temperature", "top_k", "top_p", "seed", "counter"})
      spec.add(name, tensor(bound_input(problem, input++)));
  }
  spec.add_stage({"sample", logits.shape[0] * knobs.blocks, knobs.threads});
  return {spec};
}

}  // namespace

extern const Family sample_family = {"sample", tactics, specs};

}  // namespace camshaft::core::cuda
