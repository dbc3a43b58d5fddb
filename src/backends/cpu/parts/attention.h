// What the ways of computing attention share: which keys a query sees, and its scores. Rows count the queries of all
// batches and heads, so the heads of a group are neighbouring rows that share its keys.
#pragma once

#include "backends/cpu/parts/gemm.h"
#include "backends/cpu/parts/workspace.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {

struct AttentionSetup {
  AttentionSetup(const Machine& on, const Problem& problem);

  Machine machine;
  ops::Attention op;
  Gemm gemm;
  std::vector<Operand> inputs;
  Mapper queries, keys, values, writer;
  /// Applies the softcap and the bias to scores, in place.
  std::optional<Mapper> adjuster;
};

struct AttentionSizes {
  AttentionSizes(const AttentionSetup& setup, Symbols symbols);

  int64_t batches, heads, queries, depth;
  /// Of each batch.
  int64_t groups, capacity, width;

  int64_t rows_of_group() const { return groups > 0 ? heads / groups * queries : 0; }
};

struct KeyRange {
  int64_t begin = 0, end = 0;

  int64_t count() const { return end - begin; }
};

/// One launch's scores.
class Scoring {
 public:
  Scoring(const AttentionSetup& setup, const AttentionSizes& sizes, const Launch& launch);

  int64_t length(int64_t batch) const;
  /// The keys that any of these rows of one batch sees.
  KeyRange visible(int64_t first_row, int64_t rows = 1) const;
  /// Reads dense rows of queries, whose products with keys `adjust` turns into scores.
  void read_queries(int64_t first_row, int64_t rows, float* queries) const;
  /// The matrix starts at the first of `keys`.
  void adjust(int64_t first_row, int64_t rows, KeyRange keys, Matrix scores) const;

  struct Weights {
    float peak, total;  ///< The total is zero if no key is seen, and may be NaN.
  };
  /// Turns one row's scores for `keys` into exp(score - peak). They are zero where hidden, or if the total is NaN.
  Weights exponentiate(int64_t row, KeyRange keys, float* scores) const;
  /// What makes weights with this total sum to one. It is zero or NaN for a row that has none.
  float normaliser(float total) const;
  void write(int64_t first_row, int64_t rows, float* results) const;

 private:
  const AttentionSetup& setup_;
  const AttentionSizes& sizes_;
  Mapper::Bound queries_, writer_;
  std::optional<Mapper::Bound> adjuster_;
  const int32_t* lengths_ = nullptr;
  int64_t length_stride_ = 0;
};

/// Whether `attend_few_queries` suits.
bool has_few_queries(const AttentionSetup& setup, const AttentionSizes& sizes);
/// Reads the keys and values where they lie. Unless it `runs`, it only takes its room from the workspace.
void attend_few_queries(const AttentionSetup& setup, const AttentionSizes& sizes, const Launch& launch,
                        BumpAllocator& workspace, bool runs);

}  // namespace camshaft::core::cpu
