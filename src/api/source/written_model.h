#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/plan/deferred_model.h"
#include "ir/graph.h"

namespace camshaft::core {

/// The way back from an engine to the model as it was written, which `check` judges by. A file is read again. A model
/// in memory is kept, unless it is so large that an engine should not pay for that.
class WrittenModel {
 public:
  /// For a loaded plan, which has none.
  WrittenModel();
  /// `read` is right for as long as `files` stay as they are now.
  WrittenModel(const std::vector<std::string>& files, std::function<Graph()> read,
               std::function<DeferredModel()> copy = {});

  /// Whether an engine keeps a model of that size that was given in memory.
  static bool keeps(size_t bytes);
  /// For one that it does not keep.
  static WrittenModel too_large();

  /// Why it cannot be read now, or "".
  std::string why_missing() const { return why_missing_(); }
  Graph read() const { return read_(); }
  /// The bytes of an ONNX model, and its external weights.
  DeferredModel copy() const { return copy_(); }

 private:
  std::function<std::string()> why_missing_;
  std::function<Graph()> read_;
  std::function<DeferredModel()> copy_;
};

}  // namespace camshaft::core
