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

constexpr Pass kFusion[] = {
    {"sink_views", sink_views},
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

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> result;
  for (const Pass& pass : kFusion) result.emplace_back(pass.name);
  return result;
}

Graph optimize(Graph graph, const Options& options) {
  require_known_names(options);
  return graph;
}

Graph fuse(const Graph& portable, const Options& options, const KeepsWhole& keeps_whole) {
  require_known_names(options);
  Graph graph = decompose(portable, keeps_whole);
  for (const Pass& pass : kFusion) {
    if (!contains(options.disabled, pass.name)) graph = pass.run(graph);
  }
  return graph;
}

}  // namespace camshaft::core::passes
