// From the shape ranges that users give to the symbols of a graph.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "camshaft/options.h"
#include "runtime/program.h"

namespace camshaft::core {

struct SymbolRange {
  int64_t min = 0, opt = 0, max = kUnbounded;
};

/// What one profile says of each symbol that it reaches.
std::map<int32_t, SymbolRange> symbol_ranges(const std::vector<Port>& inputs, const Profile& profile);

/// `shapes`, then `profiles`. There is at least one, and each range is in order.
std::vector<Profile> profiles_of(const BuildOptions& options);

/// For the inputs that the first profile names: the sizes that all profiles fix, and -1 for the rest.
std::map<std::string, Ints> fixed_sizes(const std::vector<Profile>& profiles);

/// Throws if a profile names an input that the graph lacks, or contradicts one.
void check_profiles(const Graph& graph, const std::vector<Profile>& profiles);

/// Narrows the graph's symbols to what the profiles allow. Those left with one value become constants.
Graph apply_profiles(const Graph& graph, const std::vector<Profile>& profiles);

/// The symbol values to tune at: the profile's optimum, and a guess that suits the model for the rest.
Ints tuning_symbols(const Program& program, const Profile& profile);

}  // namespace camshaft::core
