// Attention for a few queries, with the layers that prepare a decoder's step for it.
#pragma once

#include "backends/cuda/operands/bound.h"
#include "ops/matmul.h"
#include "ops/rotary.h"

namespace camshaft::core::cuda::decode_attention {

/// Queries, or new keys or values, as [batch, head, token, channel].
struct Heads {
  struct Rotation {
    ops::Rotary op;
    Bound cos, sin, gain;
    /// It loads nothing.
    Expr epilogue;
  };

  Bound x;
  std::optional<Rotation> rotation = {};
};

/// The keys or the values.
struct Cache {
  /// One token for each batch and head, which is written before the cache is read.
  struct Update {
    Heads heads;
    Bound position;
  };

  Bound data;
  std::optional<Update> update = {};
};

struct Step {
  /// Takes an Attention, or a chain that ends in one, whose other links rotate its queries and update its caches.
  static std::optional<Step> of(const Problem& problem);

  const Dim& batches() const { return output.shape[0]; }
  const Dim& query_count() const { return output.shape[2]; }
  const Dim& capacity() const { return keys.data.shape[2]; }
  int groups() const { return static_cast<int>(keys.data.shape[1].value()); }
  int group_heads() const { return static_cast<int>(output.shape[1].value()) / groups(); }
  int depth() const { return static_cast<int>(keys.data.shape[3].value()); }
  int value_depth() const { return static_cast<int>(values.data.shape[3].value()); }
  /// The queries that share their keys.
  Dim rows() const { return query_count() * group_heads(); }

  ops::Attention op;
  Heads queries;
  Cache keys, values;
  std::optional<Bound> bias, lengths;
  Bound output;
};

}  // namespace camshaft::core::cuda::decode_attention
