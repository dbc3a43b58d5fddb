#include "compiler/overflow/layer_passage.h"
#include "passes/analysis/walk.h"

#include <algorithm>

namespace camshaft::core {
namespace {

template <class Test>
bool any_tactic(const ReadyLayer& ready, const Test& test) {
  const auto passes = [&](const BucketTactic& other) { return test(other.tactic.implementation); };
  return test(ready.tactic.implementation) || std::ranges::any_of(ready.bucket_tactics, passes);
}

/// NVIDIA's libraries store a product in its operands' type, and a kernel of ours then does the epilogue.
bool rounds_sums(const ReadyLayer& ready) {
  return any_tactic(ready, [](std::string_view name) { return name == "cublaslt" || name == "cudnn"; });
}

/// A wgmma chain makes a sum of two products into one product along both depths, so the first is never rounded.
bool is_merged_into_next(const Layer& layer, const ReadyLayer& ready, size_t link) {
  const std::vector<Link>& links = layer.problem.links;
  if (link + 1 >= links.size() || links[link].output >= 0 || !passes::is_gemm(links[link].problem.op)) return false;
  if (any_tactic(ready, [](std::string_view name) { return name != "wgmma"; })) return false;
  return !links[link + 1].reads(0, link);
}

Dim elements_read(const Operand& operand) {
  Dim count = 1;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0) count = count * operand.shape[axis];
  }
  return count;
}

/// Adds what a link does with one of its inputs to `reading`, and returns the states that it leaves.
Taint read(const LayerTaint& link, size_t input, Taint states, bool reads_all, Reading& reading) {
  return taint::over(states, [&](Taint state) -> Taint {
    const Taint left = link.from_input(input, state);
    if ((left & taint::kHidden) != 0) {
      reading.hidden |= state;
      return 0;
    }
    // What is only huge may yet be absorbed, rightly for this reader but not for another.
    if (reads_all && left != 0 && (left & (taint::kRight | taint::kHuge)) == 0) reading.carried |= state;
    return left;
  });
}

}  // namespace

Passage TunedLayer::pass(const std::vector<TensorState>& inputs) const {
  Passage passage{std::vector<Reading>(inputs.size())};
  std::vector<Reading> links(layer.problem.links.size());
  for_each_link(layer, [&](const Problem& problem, const auto& source) {
    std::vector<TensorState> operands;
    std::vector<ValueFacts> facts;
    for (size_t k = 0; k < problem.inputs.size(); ++k) {
      operands.push_back(source(k).is_link ? passage.results[source(k).index] : inputs[source(k).index]);
      facts.push_back(operands.back().facts);
    }
    const auto gain = gains.find(&problem);
    const LayerTraits traits{.rounds_sums = rounds_sums(ready),
                             .rounds_result = !is_merged_into_next(layer, ready, passage.results.size()),
                             .hides_among_own_infinities = hides_among_own_infinities};
    const LayerTaint link(problem, std::move(facts), gain != gains.end() ? &gain->second : nullptr, traits);
    Taint states = link.from_within();
    passage.hides_within = passage.hides_within || (states & taint::kHidden) != 0;
    for (size_t k = 0; k < operands.size(); ++k) {
      const auto [is_link, index] = source(k);
      const Dim& size = is_link ? elements_read(layer.problem.links[index].problem.outputs[0])
                                : program.buffers[layer.inputs[index]].elements;
      const bool reads_all = elements_read(problem.inputs[k]) == size;
      states |= read(link, k, operands[k].states, reads_all, is_link ? links[index] : passage.inputs[index]);
    }
    passage.results.push_back({.facts = link.result(),
                               .states = (states & taint::kVisible) | link.from_store(),
                               .overflowed_in_store = (states & taint::kHuge) == 0});
    if (link.overflows()) passage.risk.overflows = link.overflows();
    passage.risk.is_singular = passage.risk.is_singular || link.is_singular();
  });
  for (const Reading& link : links) passage.hides_within = passage.hides_within || (link.hidden & ~link.carried) != 0;
  return passage;
}

}  // namespace camshaft::core
