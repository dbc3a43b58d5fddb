// Attention on the warp-wide tensor-core instructions, over a ring of kStages steps of keys.
//
// A block takes some queries of one head, and kValueColumns of its values. Each of its kQueryWarps x kKeyWarps warps
// has kTiles x 16 queries, and kKeys of each step's keys. Several key warps shorten the critical path of a small
// problem, and merge their sums at the end. attention/sm80/mma.cpp defines the constants and `Parameters`.
#pragma once
#include "attention/softmax.cuh"
#include "primitives/warp_mma.cuh"

constexpr int kThreads = 32 * kQueryWarps * kKeyWarps;
constexpr int kWarpQueries = 16 * kTiles, kBlockQueries = kQueryWarps * kWarpQueries, kStepKeys = kKeyWarps * kKeys;
constexpr int kDepthTiles = tiles_of(kDepth, 16), kValueTiles = kValueColumns / 16;
constexpr int kValueParts = tiles_of(kValueDepth, kValueColumns);
constexpr int kStoredColumns = kValueParts == 1 ? kValueDepth : kValueColumns;

/// Rows of shared memory that are an odd number of 16-byte pieces apart, so that eight of them cover all banks.
template <int kRows, int kDepthInTiles>
struct PaddedRows {
  static constexpr int kPitch = kDepthInTiles * 32 + 16, kBytes = kRows * kPitch, kColumns = kDepthInTiles * 16;
  static DEVICE u32 offset(u32 row, u32 piece) { return row * kPitch + piece * 16; }
};
/// Results leave by the same rows.
using QueryRows = PaddedRows<kBlockQueries, (kDepthTiles > kValueTiles ? kDepthTiles : kValueTiles)>;
using KeyRows = PaddedRows<kStepKeys, kDepthTiles>;
using ValueRows = PaddedRows<kStepKeys, kValueTiles>;

constexpr int kStageBytes = KeyRows::kBytes + ValueRows::kBytes;
/// With a stage to spare, refilling it one step late saves a barrier.
constexpr bool kRefillsLate = kStages > 2;
/// The neighbouring results that are stored together.
constexpr int kResultPiece = kValueDepth % 8 == 0 ? 8 : kValueDepth % 4 == 0 ? 4 : 2 - kValueDepth % 2;

/// Where a block or a warp works.
struct Place {
  Segment segment;
  int head, first_query, first_column;

  template <int N>
  DEVICE void store(const Parameters& p, int row, int column, const Vec<Result, N>& results) const {
    if (first_query + row < segment.queries.end && (kValueParts == 1 || first_column + column < kValueDepth))
      store_with_tail(p, segment.query_at(head, first_query + row, first_column + column), results);
  }
};

/// `fetch_rows` for a tensor whose rows are neighbours in memory, and aligned in eights. A thread takes eight rows of
/// two columns.
template <int kRows, int kColumns, int kSize, class Rows, class Tensor>
DEVICE void fetch_across(u32 to, const Tensor& tensor, At first, int rows) {
  constexpr int kTurns = tiles_of(kColumns / 2 * (kRows / 8), kThreads), kBatch = kTurns < 8 ? kTurns : 8;
  // A warp's stores then spread over the banks, and its loads still take whole sectors.
  const auto place = [](int turn) {
    u32 index = turn * kThreads + threadIdx.x;
    const int half = take_index(index, 2), column = take_index(index, kColumns / 2) * 2;
    return int2{(int(index) * 2 + half) * 8, column};
  };
  ROLLED for (int turn = 0; turn < kTurns; turn += kBatch) {
    Vec<u16, 8> batch[kBatch][2] = {};
    UNROLL
    for (int i = 0; i < 2 * kBatch; ++i) {
      const int row = place(turn + i / 2).x, column = first.i3 + place(turn + i / 2).y + i % 2;
      const T* const from = element(tensor, {first.i0, first.i1, first.i2 + row, column});
      if (row < min(rows, kRows) && column < kSize) batch[i / 2][i % 2] = load_vector<8>((const u16*)from);
    }
    UNROLL
    for (int i = 0; i < 8 * kBatch; ++i) {
      const int row = place(turn + i / 8).x + i % 8;
      const u32 word = row < rows ? u32(batch[i / 8][1].at[i % 8]) << 16 | batch[i / 8][0].at[i % 8] : 0;
      const u32 cell = to + row * Rows::kPitch + place(turn + i / 8).y * 2;
      if (row < kRows) asm volatile("st.shared.u32 [%0], %1;" ::"r"(cell), "r"(word) : "memory");
    }
  }
}

/// Copies `kColumns` of `kRows` rows from `first` on. Rows from `rows` on, and columns past `kSize`, become zeros.
template <int kRows, int kColumns, int kSize, class Rows, class Tensor>
DEVICE void fetch_rows(u32 to, const Tensor& tensor, At first, int rows) {
  if constexpr (kReadsAcross) return fetch_across<kRows, kColumns, kSize, Rows>(to, tensor, first, rows);
  constexpr int kRun = Tensor::kWidth > 1 ? Tensor::kWidth : 8;
  share_tile<kRows, kColumns / kRun, kThreads>(threadIdx.x, [&](int row, int run) {
    const int column = first.i3 + run * kRun;
    const u32 cell = to + row * Rows::kPitch + run * kRun * 2;
    const T* const from = element(tensor, {first.i0, first.i1, first.i2 + row, column});
    if constexpr (Tensor::kWidth > 1) {
      copy_async<kRun * 2>(cell, from, row < rows && column < kSize);
    } else {
      Vec<T, 8> gathered = {};
      UNROLL
      for (int i = 0; i < 8; ++i) {
        if (row < rows && column + i < kSize) gathered.at[i] = from[i * tensor.stride3];
      }
      store_shared(cell, as<uint4>(gathered));
    }
  });
}

/// The accumulators of eight columns.
DEVICE auto& columns_of(f32* accumulators, int index) { return *reinterpret_cast<f32(*)[4]>(accumulators + 4 * index); }

struct Warp {
  QueryTile tiles[kTiles];
  RunningSoftmax softmax[kTiles];
  Sums sums[kTiles] = {};

  /// Only the first `live` keys matter, here and in `add_values`.
  static DEVICE void multiply_keys(Scores (&scores)[kTiles], u32 queries, u32 keys, int live) {
    UNROLL
    for (int d = 0; d < kDepthTiles; ++d) {
      u32 a[kTiles][4];
      UNROLL
      for (int t = 0; t < kTiles; ++t) load_matrices(a[t], queries + t * 16 * QueryRows::kPitch + d * 32);
      UNROLL
      for (int j = 0; j < kKeys / 16; ++j) {
        if (j > 0 && j * 16 >= live) break;
        u32 b[4];
        load_matrices(b, keys + KeyRows::offset(j * 16, 2 * d) + right_offset(KeyRows::kPitch));
        UNROLL
        for (int t = 0; t < kTiles; ++t) {
          warp_mma<T>(columns_of(scores[t], 2 * j), a[t], b[0], b[1]);
          warp_mma<T>(columns_of(scores[t], 2 * j + 1), a[t], b[2], b[3]);
        }
      }
    }
  }

  DEVICE void add_values(const Scores (&weights)[kTiles], u32 values, int live) {
    UNROLL
    for (int j = 0; j < kKeys / 16; ++j) {
      if (j > 0 && j * 16 >= live) break;
      u32 a[kTiles][4];
      UNROLL
      for (int t = 0; t < kTiles; ++t) pack_weights(a[t], weights[t], j);
      UNROLL
      for (int d = 0; d < kValueTiles; ++d) {
        u32 b[4];
        load_matrices_transposed(b, values + ValueRows::offset(j * 16, 2 * d) + left_offset(ValueRows::kPitch));
        UNROLL
        for (int t = 0; t < kTiles; ++t) {
          warp_mma<T>(columns_of(sums[t], 2 * d), a[t], b[0], b[1]);
          warp_mma<T>(columns_of(sums[t], 2 * d + 1), a[t], b[2], b[3]);
        }
      }
    }
  }

  /// Its part of a step.
  DEVICE void attend(const Parameters& p, const Segment& segment, const QueryTile::Operands (&operands)[kTiles],
                     u32 queries, u32 keys, u32 values, int first_key, int live) {
    Scores scores[kTiles] = {};
    multiply_keys(scores, queries, keys, live);
    UNROLL
    for (int t = 0; t < kTiles; ++t) {
      tiles[t].to_scores(scores[t], p, segment, operands[t], first_key);
      softmax[t].weigh(scores[t], tiles[t].scale(), live)(sums[t]);
    }
    add_values(scores, values, live);
  }

  /// For results whose rows are neighbours in memory.
  static DEVICE void store_across(const Parameters& p, const Place& place, const char* rows) {
    share_tile<kStoredColumns, kWarpQueries, 32>(threadIdx.x % 32, [&](int column, int row) {
      place.store(p, row, column, load_vector<1>((const T*)(rows + row * QueryRows::kPitch) + column));
    });
  }

  /// Writes the results by way of its own rows of shared memory, so that they leave in wide pieces.
  DEVICE void finish_alone(const Parameters& p, const Place& place, char* rows) const {
    const int lane = threadIdx.x % 32;
    __syncwarp();
    UNROLL
    for (int t = 0; t < kTiles; ++t) {
      UNROLL
      for (int half = 0; half < 2; ++half) {
        const RowDivisor divide(across_lanes<4>(softmax[t].total[half], Sum()), p.keys);
        char* const row = rows + (t * 16 + half * 8 + lane / 4) * QueryRows::kPitch + lane % 4 * 4;
        UNROLL
        for (int d = 0; d < tiles_of(kStoredColumns, 8); ++d) {
          const f32* const pair = sums[t] + 4 * d + 2 * half;
          *(u32*)(row + d * 16) = narrow_pair<T>(divide(pair[0]), divide(pair[1]));
        }
      }
    }
    __syncwarp();
    if constexpr (kWritesAcross) return store_across(p, place, rows);
    share_tile<kWarpQueries, kStoredColumns / kResultPiece, 32>(lane, [&](int row, int piece) {
      const T* const from = (const T*)(rows + row * QueryRows::kPitch) + piece * kResultPiece;
      place.store(p, row, piece * kResultPiece, load_vector<kResultPiece>(from));
    });
  }

  /// Merges the key warps' sums in shared memory. A row there is the sums, then the base, the total and the scale.
  DEVICE void finish_together(const Parameters& p, const Place& place, f32* parts) const {
    constexpr int kPitch = kValueColumns + 8, kRun = kResultPiece < 4 ? kResultPiece : 4;
    const int lane = threadIdx.x % 32;
    __syncthreads();
    UNROLL
    for (int t = 0; t < kTiles; ++t) {
      UNROLL
      for (int half = 0; half < 2; ++half) {
        f32* const row = parts + (threadIdx.x / 32 * kWarpQueries + t * 16 + half * 8 + lane / 4) * kPitch;
        UNROLL
        for (int d = 0; d < tiles_of(kStoredColumns, 8); ++d)
          *(float2*)(row + d * 8 + lane % 4 * 2) = {sums[t][4 * d + 2 * half], sums[t][4 * d + 2 * half + 1]};
        const f32 total = across_lanes<4>(softmax[t].total[half], Sum());
        if (lane % 4 == 0) *(float4*)(row + kValueColumns) = {softmax[t].base[half], total, tiles[t].scale(), 0};
      }
    }
    __syncthreads();
    share_tile<kBlockQueries, kStoredColumns / kRun, kThreads>(threadIdx.x, [&](int query, int piece) {
      if (place.first_query + query >= place.segment.queries.end) return;
      const auto row = [&](int warp) { return parts + (warp * kBlockQueries + query) * kPitch; };
      f32 base = lowest<f32>(), total = 0, out[kRun] = {};
      UNROLL
      for (int warp = 0; warp < kKeyWarps; ++warp) base = fmaxf(base, row(warp)[kValueColumns]);
      UNROLL
      for (int warp = 0; warp < kKeyWarps; ++warp) {
        const f32 weight = RunningSoftmax::rebase(row(warp)[kValueColumns], base, row(0)[kValueColumns + 2]);
        const auto part = load_vector<kRun>(row(warp) + piece * kRun);
        total += weight * row(warp)[kValueColumns + 1];
        UNROLL
        for (int i = 0; i < kRun; ++i) out[i] += weight * part.at[i];
      }
      const RowDivisor divide(total, p.keys);
      UNROLL
      for (f32& x : out) x = divide(x);
      place.store(p, query, piece * kRun, narrow_all<T>(out));
    });
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks) attention(const Parameters p) {
  extern __shared__ __align__(128) char shared[];
  const int warp_number = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int query_warp = warp_number % kQueryWarps, key_warp = kKeyWarps > 1 ? warp_number / kQueryWarps : 0;
  const int query_blocks = tiles_of(p.queries, kBlockQueries);
  u32 index = blockIdx.x;
  const int first_column = take_index(index, kValueParts) * kValueColumns;
  // The last queries first: under a causal mask they take longest.
  const int query_block = query_blocks - 1 - take_index(index, query_blocks);
  const int head = take_index(index, p.heads), group = head / p.heads_per_group;
  await_inputs(p);
  if (kPacksQueries) clear_spare_rows(p, blockIdx.x * kThreads + threadIdx.x, min(gridDim.x, 1u << 20) * kThreads);
  const Segment segment(p, ranked_sequence(p, int(index)));
  const Place block{segment, head, segment.queries.begin + query_block * kBlockQueries, first_column};
  if (kPacksQueries && block.first_query >= segment.queries.end) return;
  const int first_query = block.first_query + query_warp * kWarpQueries;
  const u32 stages = shared_address(shared), queries = stages + kStages * kStageBytes;
  fetch_rows<kBlockQueries, kDepthTiles * 16, kDepth, QueryRows>(
      queries, p.q, segment.query_at(head, block.first_query), segment.queries.end - block.first_query);

  // A single step starts without waiting for the mask.
  const Interval keys = p.keys <= kStepKeys ? Interval{segment.keys.begin, segment.keys.begin + 1}
                                            : keys_to_visit<kBlockQueries>(p, segment, head, block.first_query);
  const int steps = tiles_of(keys.end - keys.begin, kStepKeys);
  const auto fetch_step = [&](int step) {
    const u32 stage = stages + step % kStages * kStageBytes;
    const int key = keys.begin + step * kStepKeys, rows = segment.keys.end - key;
    fetch_rows<kStepKeys, KeyRows::kColumns, kDepth, KeyRows>(stage, p.k, segment.key_at(group, key), rows);
    fetch_rows<kStepKeys, kValueColumns, kValueDepth, ValueRows>(stage + KeyRows::kBytes, p.v,
                                                                 segment.key_at(group, key, first_column), rows);
  };
  UNROLL
  for (int step = 0; step < kStages; ++step) {
    if (step < steps) fetch_step(step);
    commit_copies();
  }

  Warp warp;
  Interval seen = {kNoKey, 0};
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    warp.tiles[t].start(p, segment, head, first_query + t * 16);
    seen = {min(seen.begin, warp.tiles[t].sight.some.begin), max(seen.end, warp.tiles[t].sight.some.end)};
  }
  const u32 my_queries = queries + query_warp * kWarpQueries * QueryRows::kPitch + left_offset(QueryRows::kPitch);
  SpilledSoftmax spilled[kTiles];
  constexpr int kPeriod = SpilledSoftmax::kPeriod;
  ROLLED for (int step = 0; step < steps; ++step) {
    if (kManyKeys && step > 0 && step % kPeriod == 0) {
      UNROLL
      for (int t = 0; t < kTiles; ++t)
        spilled[t].spill(warp.sums[t], warp.softmax[t], warp.tiles[t].scale(), step == kPeriod);
    }
    const int first_key = keys.begin + step * kStepKeys + key_warp * kKeys;
    const bool is_seen = seen.meets(first_key, kKeys);
    QueryTile::Operands operands[kTiles];
    UNROLL
    for (int t = 0; t < kTiles; ++t) {
      if (is_seen) operands[t] = warp.tiles[t].fetch(p, segment, first_key);
    }
    if (step == 0) {
      await_copies<kStages - 1>();
    } else {
      await_copies<kStages - 1 - kRefillsLate>();
    }
    __syncthreads();
    if (kRefillsLate && step > 0) {
      if (step - 1 + kStages < steps) fetch_step(step - 1 + kStages);
      commit_copies();
    }
    if (is_seen) {
      const u32 stage = stages + step % kStages * kStageBytes;
      const u32 my_keys = stage + KeyRows::offset(key_warp * kKeys, 0);
      const u32 my_values = stage + KeyRows::kBytes + ValueRows::offset(key_warp * kKeys, 0);
      // Two copies of the code, so that whole tiles test nothing.
      if (kKeys > 16 && first_key + kKeys - 16 >= seen.end) {
        warp.attend(p, segment, operands, my_queries, my_keys, my_values, first_key, seen.end - first_key);
      } else {
        warp.attend(p, segment, operands, my_queries, my_keys, my_values, first_key, kKeys);
      }
    }
    if (kRefillsLate) continue;
    if (step + kStages < steps) {
      __syncthreads();
      fetch_step(step + kStages);
    }
    commit_copies();
  }
  if (kManyKeys && steps > kPeriod) {
    UNROLL
    for (int t = 0; t < kTiles; ++t) {
      spilled[t].restore_totals(warp.softmax[t], warp.tiles[t].scale());
      spilled[t].restore_sums(warp.sums[t]);
    }
  }

  if constexpr (kKeyWarps == 1) {
    warp.finish_alone(p, {segment, head, first_query, first_column},
                      shared + kStages * kStageBytes + QueryRows::offset(query_warp * kWarpQueries, 0));
  } else {
    warp.finish_together(p, block, (f32*)shared);
  }
}
