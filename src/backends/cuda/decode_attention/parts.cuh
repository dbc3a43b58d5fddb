// Results over some of the keys, and how they merge. decode_attention.cpp defines the constants and `Parameters`.
//
// A task is kRows of the queries that share a key head, each being one of its heads' tokens. An item is two
// neighbouring channels of one of those rows.
#pragma once
#include "operands/four_axes.cuh"

constexpr int kRowItems = kValueDepth / 2, kItems = kRows * kRowItems;

struct Task {
  int batch, group, first_row, rows, queries;

  DEVICE Task(const Parameters& p, u32 index) : rows(kGroupHeads * p.queries), queries(p.queries) {
    first_row = take_index(index, tiles_of(rows, kRows)) * kRows;
    group = take_index(index, kGroups);
    batch = int(index);
  }

  DEVICE bool has(int row) const { return first_row + row < rows; }
  /// Rows past the last repeat it.
  DEVICE At at(int row, int channel = 0) const {
    const u32 index = min(first_row + row, rows - 1);
    return {batch, group * kGroupHeads + int(index / queries), int(index % queries), channel};
  }
};

/// What weights are relative to, given the largest score.
DEVICE f32 base_for(f32 largest) { return largest == lowest<f32>() ? 0.f : largest; }

struct alignas(16) Part {
  f32 largest, total, sums[2];
};

/// Merges `part(i)` for each i below `kCount`, in that order.
template <int kCount, class Get>
DEVICE Part merged(Get part) {
  constexpr int kBatch = kCount < 16 ? kCount : 16;
  Part all = {lowest<f32>()};
  ROLLED for (int first = 0; first < kCount; first += kBatch) {
    Part parts[kBatch];
    f32 largest = all.largest;
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = part(first + i);
      largest = fmaxf(largest, parts[i].largest);
    }
    const f32 kept = fast_exp(all.largest - base_for(largest));
    all = {largest, all.total * kept, {all.sums[0] * kept, all.sums[1] * kept}};
    UNROLL
    for (const Part& next : parts) {
      const f32 factor = fast_exp(next.largest - base_for(largest));
      all.total = fmaf(next.total, factor, all.total);
      all.sums[0] = fmaf(next.sums[0], factor, all.sums[0]);
      all.sums[1] = fmaf(next.sums[1], factor, all.sums[1]);
    }
  }
  return all;
}

DEVICE void store_item(const Parameters& p, const Task& task, int item, const Part& all) {
  if (!task.has(item / kRowItems)) return;
  const bool is_zeroed =
      (all.total == 0.f && (kZeroMaskedRows || p.capacity == 0)) || (kZeroNanRows && all.total != all.total);
  const f32 inverse = fast_reciprocal(all.total);
  const f32 results[2] = {is_zeroed ? 0.f : all.sums[0] * inverse, is_zeroed ? 0.f : all.sums[1] * inverse};
  store<2>(p.out, task.at(item / kRowItems, item % kRowItems * 2), narrow_all<Parameters::out_type::Type>(results));
}

/// Where a split leaves its part of an item for the second launch.
DEVICE Part& saved_part(const Parameters& p, int task, int split, int item) {
  return ((Part*)p.parts)[(i64(task) * kSplits + split) * kItems + item];
}
