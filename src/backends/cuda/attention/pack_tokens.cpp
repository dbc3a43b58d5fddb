// Which tokens of a padded batch to compute (attention/pack_tokens.cuh).
#include "ops/pack_tokens.h"

#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kThreads = 256;

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::PackTokens>()) return {};
  return {{.variant = "runs", .cost = kLaunchCost + streaming_cost(problem, symbols, target, 0.2), .trusted = true}};
}

KernelSpecs specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  const Shape& shape = problem.inputs[0].shape;
  KernelSpec spec = four_axes_spec("attention/pack_tokens.cuh");
  spec.define("kThreads", kThreads);
  spec.define("kAlignment", ops::Segment::kAlignment);
  spec.define("kRowTile", ops::Segment::kRowTile);
  spec.define("kHasLimits", problem.op.as<ops::PackTokens>()->has_limits);
  spec.add("needed", tensor(bound_input(problem, 0)));
  std::string visits;
  for (size_t i = 1; i < problem.inputs.size(); ++i) {
    Record spans = tensor(bound_input(problem, i));
    spans.size("heads", problem.inputs[i].shape[1]);
    spans.size("groups", problem.inputs[i].shape[2]);
    spec.add(fmt::format("spans{}", i), spans);
    visits += fmt::format(" visit(spans{});", i);
  }
  spec.declare(fmt::format("template <class Visit> DEVICE void for_each_mask(Visit visit) const {{{} }}\n", visits));
  spec.add("segments", tensor(bound_output(problem, ops::PackTokens::kSegments)));
  spec.add("padding", tensor(bound_output(problem, ops::PackTokens::kPadding)));
  spec.add("sources", tensor(bound_output(problem, ops::PackTokens::kSources)));
  spec.add("places", tensor(bound_output(problem, ops::PackTokens::kPlaces)));
  spec.pointer("runs", "int2", BufferRef::workspace());
  spec.use_workspace(shape[0] * 8);
  spec.size("batches", shape[0]);
  spec.size("length", shape[1]);
  spec.size("tokens", shape[0] * shape[1]);
  spec.add_stage({"find_runs", shape[0], kThreads});
  spec.add_stage({"place_runs", max(shape[0], 1), kThreads});
  return {spec};
}

}  // namespace

extern const Family pack_tokens_family = {"pack_tokens", tactics, specs};

}  // namespace camshaft::core::cuda
