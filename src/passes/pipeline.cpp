#include "passes/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
};

constexpr Pass kFoldConstants = {"fold_constants", fold_constants}, kSimplify = {"simplify", simplify},
               kSinkViews = {"sink_views", sink_views};

// Patterns are matched before the layout moves their axes. Weights are scaled and merged as nodes, and computed only
// once their type is known.
constexpr Pass kPortable[] = {
    kFoldConstants,
    kSimplify,
    {"recognize_slices", recognize_slices},
    kSimplify,
    kFoldConstants,
    {"recognize_activations", recognize_activations},
    {"recognize_norms", recognize_norms},
    {"recognize_attention", recognize_attention},
    {"recognize_causal", recognize_causal},
    {"prune_rows", prune_rows},
    {"choose_layout", choose_layout},
    {"fold_pads", fold_pads},
    {"flatten_linears", flatten_linears},
    kSinkViews,
    {"arrange_concats", arrange_concats},
    {"fold_scales", fold_scales},
    {"merge_projections", merge_projections},
};

constexpr Pass kFusion[] = {
    kSinkViews,
    {"fuse_elementwise", fuse_elementwise},
    {"schedule", schedule},
};

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

void require_known_names(const Options& options) {
  const std::vector<std::string> known = names();
  for (const std::string& name : options.disabled) {
    if (!contains(known, name)) fail("There is no pass \"{}\" to turn off. The passes are: {}.", name, join(known));
  }
}

void run(const Pass& pass, Graph& graph, const Options& options) {
  if (!contains(options.disabled, pass.name)) graph = pass.run(graph);
}

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> result;
  for (const std::span<const Pass> passes : {std::span<const Pass>(kPortable), std::span<const Pass>(kFusion)}) {
    for (const Pass& pass : passes) {
      if (!contains(result, pass.name)) result.emplace_back(pass.name);
    }
  }
  return result;
}

Graph optimize(Graph graph, const Options& options) {
  require_known_names(options);
  require_supported(options);
  size_t done = 0;
  const auto tick = [&] {
    if (options.tick) options.tick(done++, std::size(kPortable) + 2);
  };
  for (const Pass& pass : kPortable) {
    tick();
    run(pass, graph, options);
  }
  tick();
  graph = apply_precision(graph, options);
  tick();
  run(kFoldConstants, graph, options);
  return graph;
}

Graph fuse(const Graph& portable, const Options& options, const KeepsWhole& keeps_whole) {
  require_known_names(options);
  Graph graph = decompose(portable, keeps_whole);
  for (const Pass& pass : kFusion) run(pass, graph, options);
  return graph;
}

}  // namespace camshaft::core::passes
