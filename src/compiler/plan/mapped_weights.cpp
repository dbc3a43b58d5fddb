#include "compiler/plan/mapped_weights.h"

#include "base/error.h"
#include "base/file.h"
#include "ir/nested_nodes.h"

namespace camshaft::core {

void require_unchanged_weights(const Graph& graph) {
  const char* checked = nullptr;
  for (const Node* node : nested_nodes(graph)) {
    const auto* constant = node->op.as<Constant>();
    const Blob* blob = constant != nullptr ? blob_of(constant->tensor) : nullptr;
    if (blob == nullptr || blob->bytes().data() == checked) continue;
    if (blob->changed()) {
      fail("\"{}\" holds the engine's weights, and has been overwritten since they were read; load or build it again",
           blob->path());
    }
    checked = blob->bytes().data();
  }
}

}  // namespace camshaft::core
