#include "camshaft/batching.h"

#include "api/state.h"
#include "passes/analysis/row_independence.h"

namespace camshaft {

std::string why_not_batchable(const Engine& engine) {
  const core::Compiled& compiled = *engine.impl().compiled;
  if (!compiled.plan) return "the model's structure depends on its inputs";
  if (!compiled.state_tensors.empty()) return "the engine has state, which belongs to one stream";
  return core::passes::why_rows_may_mix(compiled.file.model.graph);
}

}  // namespace camshaft
