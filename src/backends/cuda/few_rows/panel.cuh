// The panel: a block's kRows rows in shared memory, over the K of one pass, with zeros past the end of K.
// It is filled in vectors of 8 elements. kRowThreads threads share a row, and a thread keeps its columns in every row.
#pragma once
#include "few_rows/chunks.cuh"
#include "primitives/cluster.cuh"

using Blocks = Cluster<kSplit>;
constexpr int kWarps = kProjections * kColumnWarps * kDepthWarps, kThreads = 32 * kWarps;
constexpr int kPanelDepth = kPanelChunks * kChunkDepth;

template <class Arguments>
class Panel {
  static constexpr int kRowsAtOnce = kThreads / kRowThreads;
  static constexpr int kRowItems = tiles_of(kRows, kRowsAtOnce), kColumnItems = tiles_of(kPanelDepth, 8 * kRowThreads);

 public:
  /// It loads the norm's gains, so it can be made before the previous kernel has ended.
  DEVICE Panel(const Arguments& p, char* data, int first_row, bool stores)
      : p_(p), data_(data), first_row_(first_row), stores_(stores) {
    UNROLL
    for (int c = 0; kNormalises && c < kColumnItems; ++c) {
      if (is_live(c)) p.after_norm.load_early(after_norm_[c], at(0, c));
    }
  }

  /// The caller must then synchronise the block.
  DEVICE void fill(int pass) {
    first_k_ = (Blocks::rank() * kPasses + pass) * kPanelDepth;
    if constexpr (kNormalises) {
      ROLLED for (int first = 0; first < kRowItems; first += kHeldRows) normalise(first);
    } else if constexpr (kIsCopied) {
      copy();
    } else {
      evaluate();
    }
  }

 private:
  static DEVICE int row(int r) { return r * kRowsAtOnce + threadIdx.x / kRowThreads; }
  static DEVICE int column(int c) { return (c * kRowThreads + threadIdx.x % kRowThreads) * 8; }
  static DEVICE bool has_row(int r) { return kRows % kRowsAtOnce == 0 || row(r) < kRows; }
  static DEVICE bool has_column(int c) { return kPanelDepth % (8 * kRowThreads) == 0 || column(c) < kPanelDepth; }
  DEVICE bool is_live(int c) const {
    return has_column(c) && (kSplit * kPasses * kPanelDepth == kDepth || first_k_ + column(c) < kDepth);
  }
  /// Rows past the last repeat it.
  DEVICE At at(int r, int c) const { return {0, 0, min(first_row_ + row(r), p_.rows - 1), first_k_ + column(c)}; }
  DEVICE T* place(int r, int c) const { return (T*)(data_ + row(r) * kPanelPitch) + column(c); }

  DEVICE void load(f32 (&values)[8], int r, int c) const {
    typename Arguments::maths_type::template Values<8> operands = {};
    const bool is_wanted = has_row(r) && is_live(c);
    if (is_wanted) {
      p_.maths.load_early(operands, at(r, c));
      p_.maths.load_late(operands, at(r, c));
    }
    UNROLL
    for (int i = 0; i < 8; ++i) values[i] = is_wanted ? p_.maths.apply(0, operands, i) : 0.f;
  }

  DEVICE void put(const f32 (&values)[8], int r, int c) const {
    if (!has_row(r) || !has_column(c)) return;
    if constexpr (kStoresRows) {
      if (stores_ && is_live(c) && first_row_ + row(r) < p_.rows)
        store<8>(p_.rows_out, at(r, c), narrow_all<T>(values));
    }
    f32 ordered[8];  // As `centred_pairs` gives the steps.
    UNROLL
    for (int i = 0; i < 8; ++i) ordered[i] = values[kPermutes ? i / 2 + i % 2 * 4 : i];
    store_vector(place(r, c), narrow_all<T>(ordered));
  }

  DEVICE void copy() const {
    UNROLL
    for (int item = 0; item < kRowItems * kColumnItems; ++item) {
      const int r = item / kColumnItems, c = item % kColumnItems;
      if (!has_row(r) || !has_column(c)) continue;
      const T* const from = is_live(c) ? element(p_.x, at(r, c)) : p_.x.data;
      UNROLL
      for (int i = 0; i < 8; i += 16 / sizeof(T)) copy_async(shared_address(place(r, c) + i), from + i, is_live(c));
    }
    commit_copies();
    await_copies<0>();
  }

  DEVICE void evaluate() const {
    constexpr int kItems = kRowItems * kColumnItems, kBatch = kItems < 4 ? kItems : 4;
    ROLLED for (int first = 0; first < kItems; first += kBatch) {
      f32 values[kBatch][8];
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int item = min(first + i, kItems - 1);
        load(values[i], item / kColumnItems, item % kColumnItems);
      }
      UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < kItems) put(values[i], (first + i) / kColumnItems, (first + i) % kColumnItems);
      }
    }
  }

  /// The mean of `term(value)` over each of this thread's whole rows from `first` on. Each use has its own shared
  /// memory.
  template <int kUse, class Term>
  DEVICE void row_means(f32 (&means)[kHeldRows], const f32 (&values)[kHeldRows][kColumnItems][8], int first,
                        Term term) const {
    constexpr int kRowWarps = kRowThreads / 32, kParts = kSplit * kRowWarps;
    __shared__ Vec<f32, kParts> parts[kRows];
    const int lane = threadIdx.x % 32, part = Blocks::rank() * kRowWarps + threadIdx.x % kRowThreads / 32;
    UNROLL
    for (int r = 0; r < kHeldRows; ++r) {
      f32 sums[2] = {};
      UNROLL
      for (int i = 0; i < 8 * kColumnItems; ++i) sums[i % 2] += term(values[r][i / 8][i % 8]);
      const f32 sum = across_lanes<32>(sums[0] + sums[1], Sum());
      if (lane < kSplit && has_row(first + r)) Blocks::in_block(parts, lane)[row(first + r)].at[part] = sum;
    }
    Blocks::sync();
    UNROLL
    for (int r = 0; r < kHeldRows; ++r) {
      const Vec<f32, kParts> all = parts[has_row(first + r) ? row(first + r) : 0];
      f32 sum = 0;
      UNROLL
      for (int i = 0; i < kParts; ++i) sum += all.at[i];
      // Dividing leaves a constant row with no deviation at all.
      means[r] = kUse == 0 ? sum / f32(kDepth) : sum * (1.f / f32(kDepth));
    }
  }

  DEVICE void normalise(int first) const {
    f32 values[kHeldRows][kColumnItems][8], means[kHeldRows];
    UNROLL
    for (int item = 0; item < kHeldRows * kColumnItems; ++item)
      load(values[item / kColumnItems][item % kColumnItems], first + item / kColumnItems, item % kColumnItems);
    if constexpr (kCenter) {
      row_means<0>(means, values, first, [](f32 x) { return x; });
      UNROLL
      for (int item = 0; item < kHeldRows * kColumnItems; ++item) {
        const int r = item / kColumnItems, c = item % kColumnItems;
        UNROLL
        for (f32& value : values[r][c]) value -= is_live(c) ? means[r] : 0.f;
      }
    }
    row_means<1>(means, values, first, [](f32 x) { return x * x; });
    UNROLL
    for (int item = 0; item < kHeldRows * kColumnItems; ++item) {
      const int r = item / kColumnItems, c = item % kColumnItems;
      const f32 factor = rsqrtf(means[r] + kEpsilon);
      auto operands = after_norm_[c];
      if (is_live(c)) p_.after_norm.load_late(operands, at(first + r, c));
      f32 results[8];
      UNROLL
      for (int i = 0; i < 8; ++i)
        results[i] = is_live(c) ? p_.after_norm.apply(values[r][c][i] * factor, operands, i) : 0.f;
      put(results, first + r, c);
    }
  }

  const Arguments& p_;
  char* const data_;
  const int first_row_;
  const bool stores_;
  int first_k_ = Blocks::rank() * kPasses * kPanelDepth;
  typename Arguments::after_norm_type::template Values<8> after_norm_[kNormalises ? kColumnItems : 1] = {};
};
