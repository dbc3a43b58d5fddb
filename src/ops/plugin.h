#pragma once

#include "ir/op.h"

namespace camshaft::core::ops {

/// A kernel of the caller's. Lowering gives it dense operands that begin at the start of their buffers.
struct Plugin {
  CAMSHAFT_OP("plugin");
  static constexpr bool impure = true;
  /// Both hold bytes.
  Tensor type, settings;
  Types results;

  void fields(FieldVisitor& f);
  Types infer(TypeContext& c) const;
};

}  // namespace camshaft::core::ops
