// Text that travels with a model, from its graph into the engine and the plan. Camshaft's core never reads it.
#pragma once

#include <map>
#include <string>

#include "camshaft/error.h"

namespace camshaft {

class Engine;
class Graph;

using Metadata = std::map<std::string, std::string>;

CAMSHAFT_API void set_metadata(Graph& graph, const std::string& key, const std::string& text);
CAMSHAFT_API const Metadata& metadata_of(const Engine& engine);

}  // namespace camshaft
