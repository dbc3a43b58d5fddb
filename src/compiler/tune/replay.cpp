#include "compiler/tune/replay.h"

#include <deque>

#include "base/error.h"
#include "compiler/tune/chains.h"
#include "compiler/tune/shape_buckets.h"
#include "compiler/tune/tuner.h"

namespace camshaft::core {
namespace {

/// Fills in `ready` and returns "", or returns the name of a tactic that the layer does not have.
std::string apply(const Choice& choice, const Layer& layer, const ShapeBuckets& buckets, const Backend& backend,
                  ReadyLayer& ready) {
  const std::vector<Tactic> tactics = backend.tactics(layer.problem, buckets.steps().at(0));
  ready.fallback = tactics.empty() && choice.tactic == kFallbackTactic && choice.length == 1;
  if (ready.fallback) return "";
  const std::optional<Tactic> tuned = find_tactic(tactics, choice.tactic);
  if (!tuned) return choice.tactic;
  ready.tactic = *tuned;
  for (const auto& [step, name] : choice.bucket_tactics) {
    const std::string as_written = fmt::format("{:+}={}", step, name);
    const std::optional<Ints> shape = buckets.shape_at(layer, step);
    if (!shape) return as_written;
    const std::optional<Tactic> tactic = find_tactic(backend.tactics(layer.problem, *shape), name);
    if (!tactic) return as_written;
    const std::optional<BucketTactic> bucket_tactic = buckets.bucket_tactic(layer, step, *tactic);
    if (!bucket_tactic) return as_written;
    ready.bucket_tactics.push_back(*bucket_tactic);
  }
  return "";
}

/// The layer that a choice of that length would be for, at the start of `layers`.
std::optional<Layer> leading_layer(std::span<const Layer> layers, size_t length, const ChainMaker& chains) {
  if (length > layers.size()) return std::nullopt;
  return length == 1 ? layers[0] : chains.merge(layers.first(length));
}

}  // namespace

std::string replay(ProfilePlan& profile_plan, const std::vector<Choice>& choices, const Backend& backend) {
  Program& program = profile_plan.program;
  const ChainMaker chains(program);
  const ShapeBuckets buckets(profile_plan);
  std::vector<std::vector<Layer>> layers(program.blocks.size());
  std::vector<std::vector<ReadyLayer>> ready(program.blocks.size());
  auto choice = choices.begin();
  for (size_t b = 0; b < program.blocks.size(); ++b) {
    for (std::span<const Layer> rest = program.blocks[b].layers; !rest.empty(); ++choice) {
      std::optional<Layer> layer;
      if (choice != choices.end()) layer = leading_layer(rest, choice->length, chains);
      if (!layer || layer->problem.digest() != choice->problem)
        return fmt::format("there is none for layer \"{}\"", rest[0].name());
      const std::string unusable = apply(*choice, *layer, buckets, backend, ready[b].emplace_back());
      if (!unusable.empty()) return fmt::format("layer \"{}\" cannot use {} here", layer->name(), unusable);
      layers[b].push_back(std::move(*layer));
      rest = rest.subspan(choice->length);
    }
  }
  if (choice != choices.end()) return "there are more of them than layers";
  for (size_t b = 0; b < layers.size(); ++b) program.blocks[b].layers = std::move(layers[b]);
  profile_plan.layers = std::move(ready);
  return "";
}

std::vector<std::string> replay_matches(ProfilePlan& profile_plan, const std::vector<Choice>& choices,
                                        const Backend& backend) {
  // Equal layers take their choices in order, and any further ones share the last.
  std::map<Digest, std::deque<const Choice*>> by_problem;
  for (const Choice& choice : choices) by_problem[choice.problem].push_back(&choice);
  const ChainMaker chains(profile_plan.program);
  const ShapeBuckets buckets(profile_plan);

  struct Match {
    Layer layer;
    size_t length = 1;
    ReadyLayer ready = {};
  };
  const auto longest_match = [&](std::span<const Layer> rest) -> Match {
    for (size_t length = backend.longest_chain(); length > 0; --length) {
      const std::optional<Layer> layer = leading_layer(rest, length, chains);
      const auto listed = layer ? by_problem.find(layer->problem.digest()) : by_problem.end();
      if (listed == by_problem.end()) continue;
      const Choice& choice = *listed->second.front();
      if (listed->second.size() > 1) listed->second.pop_front();
      ReadyLayer ready;
      if (apply(choice, *layer, buckets, backend, ready).empty()) return {*layer, length, ready};
    }
    return {rest[0]};
  };

  std::vector<std::string> unmatched;
  for (Block& block : profile_plan.program.blocks) {
    std::vector<Layer> layers;
    std::vector<ReadyLayer>& ready = profile_plan.layers.emplace_back();
    for (std::span<const Layer> rest = block.layers; !rest.empty();) {
      Match match = longest_match(rest);
      if (!is_decided(match.ready)) unmatched.push_back(match.layer.name());
      layers.push_back(std::move(match.layer));
      ready.push_back(std::move(match.ready));
      rest = rest.subspan(match.length);
    }
    block.layers = std::move(layers);
  }
  return unmatched;
}

}  // namespace camshaft::core
