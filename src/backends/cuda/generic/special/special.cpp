// BitCast, NonMaxSuppression and RandomSeed.
#include "ops/special.h"

#include "backends/cuda/generic/pointwise/pointwise.h"

namespace camshaft::core::cuda {
namespace {

KernelSpec suppression_spec(const Problem& problem) {
  constexpr int64_t kBoxBytes = 16;
  const Layout by_box{{{0}, {1}}};
  const Layout by_coordinate{{{0}, {1}, {2}}, 2, 4};
  const Bound kept = bound_output(problem);
  KernelSpec spec =
      thread_each_spec("generic/special/non_max_suppression.cuh", problem, kept.shape[0] * kGeneralThreads);
  spec.add("boxes", tensor(bound_input(problem, 0), by_coordinate));
  spec.add("eligible", tensor(bound_input(problem, 1), by_box));
  spec.add("threshold", tensor(bound_input(problem, 2), {}));
  spec.add("limit", tensor(bound_input(problem, 3), {}));
  spec.add("out", tensor(kept, by_box));
  spec.pointer("kept_boxes", "void", BufferRef::workspace());
  spec.integer("length", kept.shape[1]);
  spec.use_workspace(element_count(kept.shape) * kBoxBytes);
  return spec;
}

KernelSpecs special_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  if (problem.op.is<ops::NonMaxSuppression>()) return {suppression_spec(problem)};
  if (problem.op.is<ops::BitCast>()) return {copy_spec(problem, 0)};
  KernelSpec spec = general_spec("generic/special/random_seed.cuh", true, 1, 1);
  spec.add("out", tensor(bound_output(problem), {}));
  return {spec};
}

std::vector<Tactic> special_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const Op& op = problem.op;
  if (!op.is<ops::NonMaxSuppression>() && !op.is<ops::BitCast>() && !op.is<ops::RandomSeed>()) return {};
  return only_tactic(problem, symbols, target);
}

}  // namespace

extern const Family special_family = {"special", special_tactics, special_specs};

}  // namespace camshaft::core::cuda
