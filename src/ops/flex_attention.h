// Attention whose bias is never stored, and the ops that tell it what to skip. Fusion makes these for a device that
// keeps them whole, so no plan holds one.
#pragma once

#include "ops/matmul.h"

namespace camshaft::core::ops {

/// A bias of at most this leaves a key no weight, unless a row's scores are further apart than FP32 can hold.
/// Scores may outweigh any milder one.
constexpr double kHidingBias = -3.38e38;

/// Summarises a mask: the FP32 bias [B,H,Sq,Sk] that `expr` gives, whose inputs fit `shape` as a Map's do. The mask
/// hides a key with a bias of at most `level`. There are two results, and in both, zeros mean that nothing is hidden:
///  - spans, int32 [B,H,ceil(Sq / kRows),kFields]: the `Field`s of each group of `kRows` queries.
///  - bits, uint32 [B,H,ceil(Sk / 32),Sq]: bit j % 32 of word j / 32 is set if key j is hidden.
struct BlockMask {
  CAMSHAFT_OP("block_mask");
  static constexpr int64_t kRows = 16, kFields = 8;
  enum Field : uint8_t {
    /// How many first and last keys are hidden from every query of the group.
    kUnseenBefore,
    kUnseenAfter,
    /// All keys but these first and last ones are shown to every query of the group.
    kUnclearBefore,
    kUnclearAfter,
    /// The bits do not tell the whole story: a shown key's bias is not zero, or a query sees no key and so attends to
    /// those that a finite bias hides. The fields above are then zero.
    kIrregular,
    /// Some key is hidden by a finite bias.
    kFinite,
  };

  Expr expr;
  Shape shape;
  double level = kHidingBias;

  void fields(FieldVisitor& f) {
    f("expr", expr);
    f("shape", shape);
    f("level", level);
  }
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// The tokens of one sequence that are packed, as a row of int32 [B,kFields]. All but the first `kDroppedBefore` and
/// the last `kDroppedAfter` are kept, and token i of sequence b is row b * length + i - `kShift` of the packed tensors.
struct Segment {
  static constexpr int64_t kFields = 4;
  /// A segment starts at a multiple of this, so that its tiles line up with a `BlockMask`.
  static constexpr int64_t kAlignment = 32;
  /// Layers compute the packed rows up to a multiple of this, so that no tile mixes them with unwritten ones.
  static constexpr int64_t kRowTile = 256;
  /// Sequence b + `kToRanked` is the bth longest. Taking them in that order spreads the work evenly.
  enum Field : uint8_t { kDroppedBefore, kDroppedAfter, kShift, kToRanked };
};

/// `core`, with its bias given by an expression. The inputs are q, k and v, then those of `Inputs` that it has.
///
/// The expressions' operands fit [B,H,Sq,Sk], or [B,H,Sq,Sk / key_columns,key_columns] with a size of 1 on one of the
/// last two axes. `load i` reads operand i.
struct FlexAttention {
  CAMSHAFT_OP("flex_attention");
  Attention core;
  /// FP32. It may be empty.
  Expr bias;
  /// It reads a `BlockMask`. Where that is regular, the keys that it hides have no effect, and the others' bias is
  /// `shown_bias`, which may be empty.
  bool has_block_mask = false;
  Expr shown_bias;
  int64_t key_columns = 0;
  /// If not empty, [B,Sk]: keys and values are [1,G,B * Sk,D], packed as the segments say, and the others have no
  /// effect.
  Shape packed;
  /// So are the queries and the result. Its unused rows are zeros up to a multiple of `Segment::kRowTile`, and may hold
  /// anything after that.
  bool packs_queries = false;

  /// Positions among the inputs. Those that it lacks are zero.
  struct Inputs {
    size_t lengths = 0, spans = 0, bits = 0, segments = 0, first_operand = 0;
  };
  Inputs inputs() const;
  /// The shape of the scores, given those of the queries and keys.
  Shape scores(const Shape& q, const Shape& k) const;
  /// The same attention as `op` with these inputs, which `order` then lists in this op's order.
  static FlexAttention of(const Attention& op, std::span<const Type> inputs, std::vector<size_t>& order);

  void fields(FieldVisitor& f);
  Types infer(TypeContext& c) const;
  void reference(const Evaluation& e) const;
};

/// The settings of either kind of attention, or null for another op.
const Attention* attention_of(const Op& op);

}  // namespace camshaft::core::ops
