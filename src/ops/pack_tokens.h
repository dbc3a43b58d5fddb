#pragma once

#include "ops/flex_attention.h"

namespace camshaft::core::ops {

/// (needed, spans...): decides which tokens of a padded batch to compute, and where they go once they are packed.
/// `needed` is bool [B,S], and the rest are spans of block masks over S keys. Each sequence keeps one run of tokens:
/// the shortest that is not empty, starts at a multiple of `Segment::kAlignment`, and holds all that are needed or
/// seen.
struct PackTokens {
  CAMSHAFT_OP("pack_tokens");
  /// The results, which are all int32.
  enum Output : uint8_t {
    /// [B,Segment::kFields].
    kSegments,
    /// [1]: how many of the B * S packed rows follow the last one in use, and the rest of its `Segment::kRowTile`.
    kPadding,
    /// [B * S]: the token in each packed row, as b * S + i. Unused rows have token 0.
    kSources,
    /// [B,S]: each token's packed row. One that is dropped has that of its sequence's first kept token.
    kPlaces,
  };
  /// Attention has limits beside its masks, so a query may attend to keys that a finite bias hides.
  bool has_limits = false;

  void fields(FieldVisitor& f) { f("has_limits", has_limits); }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

}  // namespace camshaft::core::ops
