// Attention on tensor cores, over a ring of kStages steps of keys. The file that includes this one gives the products.
//
// A block takes some queries of one head. Several key warps shorten the critical path of a small problem, and merge
// their sums at the end.
#pragma once

constexpr int kStageBytes = KeyRows::kBytes + ValueRows::kBytes, kTeamQueries = kTeamWarps * kWarpQueries;
/// With a stage to spare, refilling it one step late saves a barrier.
constexpr bool kRefillsLate = kStages > 2;

/// The neighbouring results that are stored together.
constexpr int kResultPiece = kValueDepth % 8 == 0 ? 8 : kValueDepth % 4 == 0 ? 4 : 2 - kValueDepth % 2;

/// Where a block works.
struct Place {
  int batch, head, first_query;
};

/// Copies rows from `first.i2` on. Those from `end` on, and the depth's padding, become zeros.
template <int kRows, int kColumns, class Rows, class Tensor>
DEVICE void fetch_rows(u32 to, const Tensor& tensor, At first, int end) {
  constexpr int kRun = Tensor::kWidth > 1 ? Tensor::kWidth : 8, kRuns = tiles_of(kColumns, 16) * 16 / kRun;
  share_tile<kRows, kRuns, kThreads>(threadIdx.x, [&](int row, int run) {
    const int column = run * kRun;
    const u32 cell = to + Rows::offset(row, column / 8) + column % 8 * 2;
    const T* const from = element(tensor, {first.i0, first.i1, first.i2 + row, column});
    if constexpr (Tensor::kWidth > 1) {
      copy_async<kRun * 2>(cell, from, first.i2 + row < end && column < kColumns);
    } else {
      Vec<T, 8> gathered = {};
      UNROLL
      for (int i = 0; i < 8; ++i) {
        if (first.i2 + row < end && column + i < kColumns) gathered.at[i] = from[i * tensor.stride3];
      }
      store_shared(cell, as<uint4>(gathered));
    }
  });
}

/// One warp's part of a step.
template <bool kEdge>
DEVICE void attend(Running& sums, const Parameters& p, const Biases& biases, u32 queries, u32 keys, u32 values,
                   int query, int key, int live) {
  if (!kEdge) live = kKeys;
  Scores scores = {};
  multiply_keys(scores, queries, keys, live);
  bias_and_mask<kEdge>(scores, p, biases, query, key);
  update_softmax(sums, scores, live);
  add_values(sums, scores, values, live);
}

/// Writes a warp's results by way of its own rows of shared memory, so that they leave in wide pieces.
DEVICE void finish_alone(const Running& sums, const Parameters& p, Place place, char* rows) {
  const int lane = threadIdx.x % 32;
  __syncwarp();
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowDivisor divide(across_lanes<4>(sums.total[t][half], Sum()), p.keys);
      char* const row = rows + (t * 16 + half * 8 + lane / 4) * QueryRows::kPitch + lane % 4 * 4;
      UNROLL
      for (int d = 0; d < tiles_of(kValueDepth, 8); ++d) {
        const f32* const pair = sums.out[t][d] + 2 * half;
        *(u32*)(row + d * 16) = narrow_pair<T>(divide(pair[0]), divide(pair[1]));
      }
    }
  }
  __syncwarp();
  share_tile<kWarpQueries, kValueDepth / kResultPiece, 32>(lane, [&](int row, int piece) {
    if (place.first_query + row >= p.queries) return;
    store_with_tail(p, {place.batch, place.head, place.first_query + row, piece * kResultPiece},
                    load_vector<kResultPiece>((const T*)(rows + row * QueryRows::kPitch) + piece * kResultPiece));
  });
}

/// Merges the key warps' sums in shared memory. A row there is the sums, then the largest score and the total.
DEVICE void finish_together(const Running& sums, const Parameters& p, Place place, f32* parts) {
  constexpr int kSums = kValueTiles * 16, kPitch = kSums + 8, kRun = kResultPiece < 4 ? kResultPiece : 4;
  const int lane = threadIdx.x % 32;
  __syncthreads();
  UNROLL
  for (int t = 0; t < kTiles; ++t) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      f32* const row = parts + (threadIdx.x / 32 * kWarpQueries + t * 16 + half * 8 + lane / 4) * kPitch;
      UNROLL
      for (int d = 0; d < tiles_of(kValueDepth, 8); ++d) {
        *(float2*)(row + d * 8 + lane % 4 * 2) = {sums.out[t][d][2 * half], sums.out[t][d][2 * half + 1]};
      }
      const f32 total = across_lanes<4>(sums.total[t][half], Sum());
      if (lane % 4 == 0) *(float2*)(row + kSums) = {sums.largest[t][half], total};
    }
  }
  __syncthreads();
  share_tile<kBlockQueries, kValueDepth / kRun, kThreads>(threadIdx.x, [&](int query, int piece) {
    if (place.first_query + query >= p.queries) return;
    const auto row = [&](int warp) { return parts + (warp * kBlockQueries + query) * kPitch; };
    f32 largest = lowest<f32>(), total = 0, out[kRun] = {};
    UNROLL
    for (int warp = 0; warp < kKeyWarps; ++warp) largest = fmaxf(largest, row(warp)[kSums]);
    UNROLL
    for (int warp = 0; warp < kKeyWarps; ++warp) {
      const f32 weight = rebase(row(warp)[kSums], base_for(largest));
      const auto part = load_vector<kRun>(row(warp) + piece * kRun);
      total += weight * row(warp)[kSums + 1];
      UNROLL
      for (int i = 0; i < kRun; ++i) out[i] += weight * part.at[i];
    }
    const RowDivisor divide(total, p.keys);
    UNROLL
    for (f32& x : out) x = divide(x);
    store_with_tail(p, {place.batch, place.head, place.first_query + query, piece * kRun}, narrow_all<T>(out));
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks) attention(const Parameters p) {
  extern __shared__ __align__(1024) char shared[];
  const int lane = threadIdx.x % 32, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int query_warp = warp % kQueryWarps, key_warp = kKeyWarps > 1 ? warp / kQueryWarps : 0;
  const int query_blocks = tiles_of(p.queries, kBlockQueries);
  u32 index = blockIdx.x;
  Place place;
  // The last queries first: under a causal mask they take longest.
  place.first_query = (query_blocks - 1 - take_index(index, query_blocks)) * kBlockQueries;
  place.head = take_index(index, p.heads);
  place.batch = int(index);
  const int group = place.head / p.heads_per_group, first_query = place.first_query + query_warp * kWarpQueries;
  const int steps = max(1, tiles_of(keys_seen(p, place.first_query + kBlockQueries - 1), kStepKeys));
  const u32 stages = shared_address(shared), queries = stages + kStages * kStageBytes;
  const int team_query = first_query - query_warp % kTeamWarps * kWarpQueries;

  const auto fetch_step = [&](int step) {
    const u32 stage = stages + step % kStages * kStageBytes;
    const At first = {place.batch, group, step * kStepKeys, 0};
    fetch_rows<kStepKeys, kDepth, KeyRows>(stage, p.k, first, p.keys);
    fetch_rows<kStepKeys, kValueDepth, ValueRows>(stage + KeyRows::kBytes, p.v, first, p.keys);
  };
  await_inputs(p);
  fetch_rows<kBlockQueries, kDepth, QueryRows>(queries, p.q, {place.batch, place.head, place.first_query, 0},
                                               p.queries);
  UNROLL
  for (int step = 0; step < kStages; ++step) {
    if (step < steps) fetch_step(step);
    commit_copies();
  }

  Running sums = {};
  UNROLL
  for (auto& largest : sums.largest) {
    largest[0] = lowest<f32>();
    largest[1] = lowest<f32>();
  }
  const u32 my_queries = queries + query_warp * kWarpQueries * QueryRows::kPitch + left_offset(QueryRows::kPitch);
  SpilledRunning spilled;
  ROLLED for (int step = 0; step < steps; ++step) {
    if (kManyKeys && step > 0 && step % spilled.kPeriod == 0) spilled.spill(sums, step == spilled.kPeriod);
    const int first_key = step * kStepKeys + key_warp * kKeys;
    const int query = first_query + lane / 4, key = first_key + lane % 4 * 2;
    const int live = team_query < p.queries ? keys_seen(p, team_query + kTeamQueries - 1) - first_key : 0;
    Biases biases;
    if (kHasBias && live > 0) load_biases(biases, p, {place.batch, place.head, query, key});
    if (step == 0) {
      await_copies<kStages - 1>();
    } else {
      await_copies<kStages - 1 - kRefillsLate>();
    }
    publish_copies();
    __syncthreads();
    if (kRefillsLate && step > 0) {
      if (step - 1 + kStages < steps) fetch_step(step - 1 + kStages);
      commit_copies();
    }
    if (live > 0) {
      const u32 stage = stages + step % kStages * kStageBytes;
      const u32 keys = stage + KeyRows::offset(key_warp * kKeys, 0);
      const u32 values = stage + KeyRows::kBytes + ValueRows::offset(key_warp * kKeys, 0);
      if ((kCausal || p.keys % kKeys != 0) && first_key + kKeys > keys_seen(p, team_query)) {
        attend<true>(sums, p, biases, my_queries, keys, values, query, key, live);
      } else {
        attend<false>(sums, p, biases, my_queries, keys, values, query, key, live);
      }
    }
    if (kRefillsLate) continue;
    if (step + kStages < steps) {
      __syncthreads();
      fetch_step(step + kStages);
    }
    commit_copies();
  }
  if (kManyKeys && steps > spilled.kPeriod) spilled.restore(sums);

  if constexpr (kKeyWarps == 1) {
    finish_alone(sums, p, {place.batch, place.head, first_query},
                 shared + kStages * kStageBytes + QueryRows::offset(query_warp * kWarpQueries, 0));
  } else {
    finish_together(sums, p, place, (f32*)shared);
  }
}
