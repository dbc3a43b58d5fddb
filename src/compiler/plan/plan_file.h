// The plan file, whose format `docs/reference/plan-format.md` describes.
#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "camshaft/engine.h"
#include "camshaft/metadata.h"
#include "compiler/compile_plan.h"

namespace camshaft::core {

struct PlanFile {
  Model model;
  Tuning tuning;
  /// In place of a graph, the ONNX bytes of a model whose structure depends on the values of its inputs.
  std::string onnx = {};
  /// For those bytes, what has yet to be applied.
  std::optional<Precision> io_precision = {};
  /// And copies of the bytes that they keep in other files, under the importer's keys.
  std::map<std::string, Tensor> external_data = {};
  Accuracy accuracy = {};
  Metadata metadata = {};
};

bool begins_as_plan(std::string_view bytes);

/// Gives `sink` the file's bytes, in pieces.
void write_plan(const PlanFile& plan, const std::function<void(std::string_view)>& sink);

/// Verifies every byte first. The graph's weights point into `blob`. `name` is what errors call the file.
PlanFile read_plan(const Blob& blob, const std::string& name);

/// The bytes that a graph's constants take, counting shared ones once.
size_t weight_bytes(const Graph& graph);

}  // namespace camshaft::core
