#pragma once

#include <functional>
#include <string>

#include "camshaft/images.h"
#include "import/onnx/import.h"

namespace camshaft::core {

/// The way back from an engine to the model as it was written, which `check` judges by. A file is read again. A model
/// in memory is kept, unless it is so large that an engine should not pay for that.
class WrittenModel {
 public:
  /// For a loaded plan, which has none.
  WrittenModel();
  explicit WrittenModel(const Graph& graph);
  /// `path` is empty if `bytes` are not a file's.
  WrittenModel(const Blob& bytes, const std::string& path, onnx::ImportOptions import, const ImageOptions& images);

  /// Why it cannot be read now, or "".
  std::string why_missing() const { return why_missing_(); }
  Graph read() const { return read_(); }

 private:
  std::function<std::string()> why_missing_;
  std::function<Graph()> read_;
};

/// The model's graph, wrapped as `images` asks.
Graph import_with_images(const Blob& model, const onnx::ImportOptions& import, const ImageOptions& images);

}  // namespace camshaft::core
