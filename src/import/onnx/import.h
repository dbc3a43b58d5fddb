#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/file.h"
#include "ir/graph.h"

namespace camshaft::core::onnx {

struct ImportOptions {
  /// What errors call the model.
  std::string name;
  /// Where external weights lie. Empty refuses them.
  std::string folder;
  /// Sizes that the caller has fixed, by input name, with -1 where a size stays dynamic. They also give the rank of an
  /// input that declares none. Entries that do not fit the model are passed over here; the builder reports them.
  std::map<std::string, Ints> fixed_sizes;
  /// Called now and then. It throws to cancel.
  std::function<void(size_t done, size_t total)> tick;
};

/// Each dynamic input size is a bare symbol, shared by those of one name. Weights point into `model` and mapped files.
Graph import_model(const Blob& model, const ImportOptions& options);

}  // namespace camshaft::core::onnx
