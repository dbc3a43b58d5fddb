// Which nodes of a model can be converted, for a host that runs the others itself.
#pragma once

#include "import/onnx/import.h"
#include "import/onnx/proto.h"

namespace camshaft::core::onnx {

struct Support {
  /// For each node of the main graph, why it cannot be converted ahead of its first run, or "".
  std::vector<std::string> reasons;
  /// The inputs and results that are plain tensors of a known rank. Sizes have one name only if they are equal.
  std::vector<TensorInfo> values;
};

/// The results of a node that is refused take the types that the model declares for them.
Support find_support(const Blob& model, const ImportOptions& options);

/// The main graph's `value_info`, which importing has no use for. It is in proto.cpp.
std::vector<ValueProto> parse_value_info(std::string_view model);

}  // namespace camshaft::core::onnx
