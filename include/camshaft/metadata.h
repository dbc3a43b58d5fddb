// Text that travels with a model, from its graph into the engine and the plan. Camshaft's core never reads it.
#pragma once

#include <map>
#include <string>

#include "camshaft/error.h"

namespace camshaft {

class Graph;

using Metadata = std::map<std::string, std::string>;

/// Adds an entry for `Engine::metadata` to give.
CAMSHAFT_API void set_metadata(Graph& graph, const std::string& key, const std::string& text);

}  // namespace camshaft
