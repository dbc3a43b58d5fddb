#include "ops/plugin.h"

#include "base/error.h"
#include "base/file.h"

namespace camshaft::core::ops {

void Plugin::fields(FieldVisitor& f) {
  f("type", type);
  f("settings", settings);
  f("results", results);
  // Those just read from a plan point into its bytes, which may not last.
  for (Tensor* bytes : {&type, &settings}) {
    if (is_borrowed(*bytes)) *bytes = owned(*bytes);
  }
}

Types Plugin::infer(TypeContext& /*c*/) const {
  if (results.empty()) fail("a plugin needs at least one output");
  return results;
}

CAMSHAFT_DEFINE_OP(Plugin);

}  // namespace camshaft::core::ops
