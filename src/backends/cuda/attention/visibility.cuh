// Which keys a query sees. Causality, windows, key lengths, packing and block masks all come down to two intervals for
// each 16 queries, and a bit for each key between them. ops/flex_attention.h describes the operands.
#pragma once
#include "operands/four_axes.cuh"

constexpr int kNoKey = 0x7fff0000;

struct Interval {
  int begin, end;

  DEVICE Interval operator&(Interval other) const { return {max(begin, other.begin), min(end, other.end)}; }
  DEVICE bool holds(int first, int count) const { return begin <= first && first + count <= end; }
  DEVICE bool meets(int first, int count) const { return begin < first + count && first < end; }
};

/// One sequence of the batch.
struct Segment {
  int batch;
  /// Those that exist.
  Interval queries, keys;
  /// The position of query 0.
  int lead;
  /// What packing adds to a token's row.
  int first_row = 0;

  Segment() = default;
  DEVICE Segment(const Parameters& p, int batch) : batch(batch), queries{0, p.queries}, keys{0, p.keys} {
    if (kHasLengths) keys.end = min(max(*element(p.lengths, {batch, 0, 0, 0}), 0), p.keys);
    lead = (kCausal ? keys.end : p.keys) - p.queries;
    if (kPacksKeys) {
      const auto fields = load<4>(p.segments, {0, 0, batch, 0});
      keys = keys & Interval{fields.at[0], p.keys - fields.at[1]};
      if (kPacksQueries) queries = keys;
      first_row = batch * p.keys - fields.at[2];
    }
  }

  /// Where a row of the queries or results is stored.
  DEVICE At query_at(int head, int query, int column = 0) const {
    return kPacksQueries ? At{0, head, first_row + query, column} : At{batch, head, query, column};
  }
  DEVICE At key_at(int group, int key, int column = 0) const {
    return kPacksKeys ? At{0, group, first_row + key, column} : At{batch, group, key, column};
  }

  /// The keys that a query sees unless a mask hides them.
  DEVICE Interval reach(int query) const {
    if (!kCausal && kWindow == 0) return keys;
    const int position = query + lead;
    return keys & Interval{kWindow > 0 ? position - kWindow + 1 : 0, position + (kCausal ? 1 : kWindow)};
  }
};

/// The sequence to take in that turn. The longest come first where their lengths are known.
DEVICE int ranked_sequence(const Parameters& p, int rank) {
  return kPacksKeys ? rank + *element(p.segments, {0, 0, rank, 3}) : rank;
}

/// What some neighbouring queries see.
struct Sight {
  /// The keys that any of them sees lie in `some`, and all of them see those in `all`.
  Interval some, all;
  /// The block mask is of no use to them, and their bias is the whole expression.
  bool is_irregular = false;
  /// The block mask hides more from them than an interval can say.
  bool needs_bits = false;

  Sight() = default;
  /// With a block mask, `count` is at most 16, and `first` is a multiple of it.
  DEVICE Sight(const Parameters& p, const Segment& segment, int head, int first, int count) {
    const Interval top = segment.reach(first), bottom = segment.reach(min(first + count, segment.queries.end) - 1);
    some = {top.begin, bottom.end};
    all = {bottom.begin, top.end};
    if (kHasBlockMask) {
      const auto fields = load<8>(p.spans, {segment.batch, head, min(first, p.queries - 1) / 16, 0});
      is_irregular = fields.at[4] != 0 || ((kCausal || kWindow > 0 || kHasLengths) && fields.at[5] != 0);
      if (!is_irregular) {
        some = some & Interval{fields.at[0], p.keys - fields.at[1]};
        all = all & Interval{fields.at[2], p.keys - fields.at[3]};
        needs_bits = fields.at[0] != fields.at[2] || fields.at[1] != fields.at[3];
      }
    }
    if (first >= segment.queries.end || some.begin >= some.end) some = {kNoKey, 0};
  }
};

/// The keys that a block of queries must visit. It is never empty, and starts at a multiple of `kKeyAlignment`. A whole
/// warp calls it.
template <int kQueries>
DEVICE Interval keys_to_visit(const Parameters& p, const Segment& segment, int head, int first_query) {
  Interval keys;
  if constexpr (kHasBlockMask) {
    constexpr int kTiles = decltype(p.spans)::kByQuery ? tiles_of(kQueries, 16) : 1;
    if (kTiles == 1 && !kCausal && kWindow == 0) {
      keys = Sight(p, segment, head, first_query, 16).some;
    } else {
      keys = Sight(p, segment, head, first_query + threadIdx.x % 32 % tiles_of(kQueries, 16) * 16, 16).some;
#if CAMSHAFT_ARCH >= 800
      keys = {__reduce_min_sync(~0u, keys.begin), __reduce_max_sync(~0u, keys.end)};
#else
      UNROLL
      for (int distance = 16; distance > 0; distance /= 2) {
        keys.begin = min(keys.begin, __shfl_xor_sync(~0u, keys.begin, distance));
        keys.end = max(keys.end, __shfl_xor_sync(~0u, keys.end, distance));
      }
#endif
    }
  } else {
    keys = Sight(p, segment, head, first_query, kQueries).some;
  }
  if (keys.begin == kNoKey) keys = {segment.keys.begin, segment.keys.begin + 1};
  constexpr bool kStartsLate = kHasBlockMask || kWindow > 0 || kPacksKeys;
  return {kStartsLate ? int(u32(keys.begin) / kKeyAlignment * kKeyAlignment) : 0, keys.end};
}

/// A bit for each of the 32 keys from `first` on that lie outside what `query` may see.
DEVICE u32 keys_out_of_reach(const Segment& segment, const Sight& sight, int query, int first) {
  const Interval reach = kHasBlockMask ? segment.reach(query) & sight.some : segment.reach(query);
  // These shifts give zero from 32 on.
  const u32 later = __funnelshift_lc(0, ~0u, max(reach.end - first, 0));
  return kWindow > 0 || kHasBlockMask ? later | ~__funnelshift_lc(0, ~0u, max(reach.begin - first, 0)) : later;
}

/// The block mask's words for a query, from the one that has key `first` on. Those past the end are left as they are.
template <int kWords>
DEVICE void load_mask_bits(u32 (&words)[kWords], const Parameters& p, int batch, int head, int query, int first) {
  const int word = u32(first) / 32;
  const u32* const start = element(p.bits, {batch, head, word, min(query, p.queries - 1)});
  UNROLL
  for (int i = 0; i < kWords; ++i) {
    if (word + i < tiles_of(p.keys, 32)) words[i] = start[i * p.bits.stride2];
  }
}

/// Zeroes the rows between the last packed one and the end of its tile, of which `worker` of `workers` does a share.
DEVICE void clear_spare_rows(const Parameters& p, int worker, int workers) {
  const Segment last(p, p.batches - 1);
  const int first = last.first_row + last.queries.end;
  const int rows = min(tiles_of(first, kPackedRowTile) * kPackedRowTile, p.batches * p.keys) - first;
  constexpr int kPiece = kValueDepth % 8 == 0 ? 8 : 1, kPieces = kValueDepth / kPiece;
  ROLLED for (u32 i = worker; int(i) < rows * p.heads * kPieces; i += workers) {
    u32 index = i;
    const int column = take_index(index, kPieces) * kPiece, head = take_index(index, p.heads);
    store_with_tail(p, {0, head, first + int(index), column}, Vec<Result, kPiece>{});
  }
}
