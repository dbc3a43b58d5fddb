// The plan file, whose format `docs/reference/plan-format.md` describes.
#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "camshaft/engine.h"
#include "compiler/compile_plan.h"
#include "compiler/plan/deferred_model.h"

namespace camshaft::core {

struct PlanFile {
  Model model;
  Tuning tuning;
  /// If it is set, `model` has no graph and `tuning` is empty.
  std::optional<DeferredModel> deferred = {};
  Accuracy accuracy = {};
  Metadata metadata = {};
  /// Beside a graph: the model, for sizes that the graph does not take. A large one is left without its bytes.
  std::optional<DeferredModel> size_fallback = {};
};

bool begins_as_plan(std::string_view bytes);

/// Gives `sink` the file's bytes, in pieces.
void write_plan(const PlanFile& plan, const std::function<void(std::string_view)>& sink);

/// Verifies every byte first. The graph's weights point into `blob`. `name` is what errors call the file.
PlanFile read_plan(const Blob& blob, const std::string& name);

/// The bytes that a graph's constants take, counting shared ones once.
size_t weight_bytes(const Graph& graph);

}  // namespace camshaft::core
