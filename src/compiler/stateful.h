// The steps that a build with state takes around the optimiser's.
#pragma once

#include "compiler/compile_plan.h"

namespace camshaft::core {

/// The input by which Optimum's merged decoders choose the branch that has a cache. With state it is always true.
constexpr std::string_view kUsesCache = "use_cache_branch";

bool asks_for_state(const BuildOptions& options);

/// A graph whose state has fixed shapes, and the options for building it, whose shapes and samples suit it.
struct StatefulBuild {
  Graph graph;
  StateLayout layout;
  BuildOptions options;
};

/// For options that ask for no state, they and the graph stay as they are.
StatefulBuild prepare_state(Graph graph, const BuildOptions& options);

/// Gives the optimised model its state.
void attach_state(Model& model, const StateLayout& layout);

/// The model as one profile runs it. With state, a prompt and a step are so unlike that each has its own layers, over
/// the sizes that its profile leaves.
Model for_profile(const Model& model, const Profile& profile);

/// `lower_for` each profile. The programs have the same ports and symbols.
std::vector<Program> lower_profiles(const Model& model, const Backend& backend);

}  // namespace camshaft::core
