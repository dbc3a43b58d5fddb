// The work of the Hopper attention kernel, its shared memory, and the warps that fill it.
#pragma once
#include "attention/visibility.cuh"
#include "primitives/wgmma_ptx.cuh"

constexpr int kBlockQueries = 64 * kGroups, kValueParts = tiles_of(kValueDepth, kValueColumns);
/// Tensor cores cannot transpose 8-bit values, so an earlier launch has.
constexpr bool kValuesAreTransposed = sizeof(T) == 1;
/// What follows a sequence's last value may be NaN, which even a weight of zero would spread.
constexpr bool kClearsValues = (kHasLengths || kPacksKeys) && !kValuesAreTransposed;

/// A tile of shared memory, cut into panels whose rows TMA has swizzled.
template <int kRowCount, int kRowBytes, int kPanelRowBytes>
struct Panels {
  static constexpr int kRows = kRowCount, kPitch = kPanelRowBytes, kCount = tiles_of(kRowBytes, kPitch);
  static constexpr int kPanelBytes = kRows * kPitch, kBytes = kCount * kPanelBytes;

  /// Where the `step`th 32 bytes of the first row are.
  static constexpr DEVICE int offset(int step) { return step * 32 / kPitch * kPanelBytes + step * 32 % kPitch; }
};
using QueryPanels = Panels<kBlockQueries, kDepth * sizeof(T), kKeyPitch>;
using KeyPanels = Panels<kKeys, kDepth * sizeof(T), kKeyPitch>;
using ValuePanels = Choose<kValuesAreTransposed, Panels<kValueColumns, kKeys, kValuePitch>,
                           Panels<kKeys, kValueColumns * 2, kValuePitch>>;

extern __shared__ __align__(1024) char shared_memory[];

/// Stages of shared memory that one side fills and the other empties. Each thread keeps its own position.
template <class Tile, int kCount, int kOffset, int kFirstBarrier>
class Ring {
 public:
  static constexpr int kEnd = kOffset + kCount * tiles_of(Tile::kBytes, 1024) * 1024;
  static constexpr int kNextBarrier = kFirstBarrier + 3 * kCount;

  static DEVICE void init_barriers() {
    UNROLL
    for (int i = 0; i < 3 * kCount; ++i) barrier(i).init(i / kCount == 1 ? 4 * kGroups : 1);
  }

  DEVICE u32 address() const { return shared_address(shared_memory) + kOffset + stage() * ((kEnd - kOffset) / kCount); }
  DEVICE Barrier full() const { return barrier(stage()); }
  /// For a tile that needs more work before it is full.
  DEVICE Barrier landed() const { return barrier(2 * kCount + stage()); }
  DEVICE u32 parity() const { return uses_ / kCount % 2; }
  DEVICE void wait_until_full() const { full().wait(parity()); }
  DEVICE void wait_until_empty() const { barrier(kCount + stage()).wait(parity() ^ 1); }
  /// Each consumer warp calls it once for each stage.
  DEVICE void release() {
    if (lane_index() == 0) barrier(kCount + stage()).arrive();
    advance();
  }
  DEVICE void advance() { uses_ = (kCount & (kCount - 1)) != 0 && uses_ == 2 * kCount - 1 ? 0 : uses_ + 1; }

 private:
  static DEVICE Barrier barrier(u32 index) { return {shared_address(shared_memory) + (kFirstBarrier + index) * 8}; }
  DEVICE u32 stage() const { return uses_ % kCount; }

  u32 uses_ = 0;
};
using QueryRing = Ring<QueryPanels, kQueryStages, 1024, 0>;
using KeyRing = Ring<KeyPanels, kStages, QueryRing::kEnd, QueryRing::kNextBarrier>;
using ValueRing = Ring<ValuePanels, kStages, KeyRing::kEnd, KeyRing::kNextBarrier>;
static_assert(ValueRing::kEnd == kSharedBytes);

constexpr bool kIsUneven = kCausal || kHasBlockMask || kPacksQueries;

/// A block's work items, each some queries of one head. Every warp walks through them by itself.
///
/// Neighbouring blocks take the same head, so that its keys stay in L2. With `kPairsTiles`, a block takes a tile of
/// queries from each end of a sequence in turn, which evens out causal masks and sequences of different lengths.
class Work {
 public:
  Segment segment;
  int head, first_query, first_column;
  Interval keys;

  /// Moves to the next item, if there is one. A whole warp calls it.
  DEVICE bool next(const Parameters& p) {
    const int tiles = tiles_of(p.queries, kBlockQueries), units = kPairsTiles ? tiles_of(tiles, 2) : tiles;
    ROLLED while (true) {
      u32 index = blockIdx.x + (kPairsTiles ? taken_ / 2 : taken_) * gridDim.x;
      const bool is_second = kPairsTiles && taken_ % 2 == 1;
      ++taken_;
      if (index >= p.units) return false;
      first_column = take_index(index, kValueParts) * kValueColumns;
      int unit = take_index(index, units);
      // Otherwise a block might take the same tile of every head.
      if (kIsUneven && !kPairsTiles) unit = (unit + index * units * kValueParts / gridDim.x) % units;
      if (is_second && 2 * unit + 1 == tiles) continue;
      head = take_index(index, p.heads);
      segment = Segment(p, ranked_sequence(p, int(index)));
      first_query = segment.queries.begin + (is_second ? unit : tiles - 1 - unit) * kBlockQueries;
      if (kPacksQueries && first_query >= segment.queries.end) continue;
      // A single tile starts without waiting for the mask.
      keys = p.keys <= kKeys ? Interval{segment.keys.begin, segment.keys.begin + 1}
                             : keys_to_visit<kBlockQueries>(p, segment, head, first_query);
      return true;
    }
  }

 private:
  u32 taken_ = 0;
};

/// The maps take the axes of `At` in reverse. One along which a tensor repeats has size 1 there.
template <class Tile, class Tensor>
DEVICE void load_tile(u32 to, const TensorMap& map, const Tensor& tensor, At at, Barrier landed) {
  landed.arrive_expecting(Tile::kBytes);
  UNROLL
  for (int panel = 0; panel < Tile::kCount; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to + panel * Tile::kPanelBytes),
        "l"(&map), "r"(landed.address), "r"(at.i3 + panel * Tile::kPitch / int(sizeof(T))), "r"(at.i2),
        "r"(tensor.stride1 == 0 ? 0 : at.i1), "r"(tensor.stride0 == 0 ? 0 : at.i0)
        : "memory");
  }
}

DEVICE void load_queries_and_keys(const Parameters& p) {
  QueryRing queries;
  KeyRing keys;
  for (Work work; work.next(p); queries.advance()) {
    queries.wait_until_empty();
    if (elect_one()) {
      load_tile<QueryPanels>(queries.address(), p.query_map, p.q, work.segment.query_at(work.head, work.first_query),
                             queries.full());
    }
    const int group = work.head / p.heads_per_group;
    ROLLED for (int key = work.keys.begin; key < work.keys.end; key += kKeys, keys.advance()) {
      keys.wait_until_empty();
      if (elect_one())
        load_tile<KeyPanels>(keys.address(), p.key_map, p.k, work.segment.key_at(group, key), keys.full());
    }
  }
}

DEVICE void load_values(const Parameters& p) {
  ValueRing values;
  for (Work work; work.next(p);) {
    const int group = work.head / p.heads_per_group;
    ROLLED for (int key = work.keys.begin; key < work.keys.end; key += kKeys, values.advance()) {
      const At at = kValuesAreTransposed ? At{work.segment.batch, group, work.first_column, key}
                                         : work.segment.key_at(group, key, work.first_column);
      values.wait_until_empty();
      if (elect_one())
        load_tile<ValuePanels>(values.address(), p.value_map, p.loaded_v, at,
                               kClearsValues ? values.landed() : values.full());
    }
  }
}

/// Zeroes the values that follow a sequence's last, and then hands each tile on.
DEVICE void clear_values(const Parameters& p) {
  ValueRing values;
  for (Work work; work.next(p);) {
    ROLLED for (int key = work.keys.begin; key < work.keys.end; key += kKeys, values.advance()) {
      values.landed().wait(values.parity());
      const int first = max(min(work.segment.keys.end - key, kKeys), 0) * ValuePanels::kPitch + lane_index() * 16;
      ROLLED for (int offset = first; offset < ValuePanels::kPanelBytes; offset += 32 * 16) {
        UNROLL
        for (int panel = 0; panel < ValuePanels::kCount; ++panel) {
          const u32 to = values.address() + panel * ValuePanels::kPanelBytes + offset;
          asm volatile("st.shared.v4.u32 [%0], {0, 0, 0, 0};" ::"r"(to) : "memory");
        }
      }
      fence_async_reads();
      __syncwarp();
      if (elect_one()) values.full().arrive();
    }
  }
}
