// Attention for the few queries that share a key head, which is read once for all of them.
//
// The keys that they can see, however many that is in this run, are dealt out in chunks of 16 among the kWarps warps of
// kSplits blocks. Each warp streams its chunks through a ring of its own, and keeps its own softmax. Those are merged
// in the block, and then in the cluster or by a second launch.
//
// If the caches are updated first, every block makes the new key and value, and puts them in place of what it has
// loaded from their position. One block stores them.
#pragma once
#include "decode_attention/heads.cuh"
#include "decode_attention/products.cuh"
#include "primitives/cluster.cuh"

using Blocks = Cluster<kIsCluster ? kSplits : 1>;
constexpr int kThreads = 32 * kWarps, kStride = 16 * kWarps * kSplits;
constexpr int kStageBytes = 16 * (kKeyPitch + kValuePitch), kRingBytes = kStages * kStageBytes;
static_assert(kRows * Running::kSavedPitch * 4 <= kRingBytes);

constexpr int kOwnItems = tiles_of(kItems, kSplits);

extern __shared__ __align__(128) char shared_memory[];

/// The keys that any of a batch's queries may see.
struct Visible {
  int first_position, begin, end;

  /// It is volatile, since it is also read before the previous kernel has ended.
  static DEVICE int load_length(const Parameters& p, const Task& task) {
    if (!kHasLengths) return p.capacity;
    return *(const volatile i32*)element(p.lengths, {task.batch});
  }

  DEVICE Visible(const Parameters& p, int length) {
    length = min(max(length, 0), p.capacity);
    first_position = (kCausal ? length : p.capacity) - p.queries;
    begin = kWindow > 0 ? max(first_position - kWindow + 1, 0) : 0;
    end = length;
  }

  DEVICE bool is_hidden(int query, int key) const {
    const int distance = key - (first_position + query);
    return key >= end || (kCausal && distance > 0) || (kWindow > 0 && abs(distance) >= kWindow);
  }
};

/// The keys or the values of one head.
template <class Cache>
class CacheHead {
  static constexpr int kPadded = tiles_of(Cache::kDepth, 16) * 16, kPitch = kPadded * sizeof(T) + 16;
  static constexpr int kPieceSize = 16 / sizeof(T), kPieces = kPadded / kPieceSize;

 public:
  DEVICE CacheHead(const Cache& cache, const Task& task, char* token)
      : cache_(cache), task_(task), rows_(element(cache.all, {task.batch, task.group})), token_(token) {}

  /// There are zeros for the keys from `end` on.
  DEVICE void start_copies(char* to, int first, int end) const {
    share_tile<16, kPieces, 32>(threadIdx.x % 32, [&](int key, int piece) {
      const bool is_there = first + key < end && (kPadded == Cache::kDepth || piece * kPieceSize < Cache::kDepth);
      copy_async(shared_address(to) + key * kPitch + piece * 16,
                 is_there ? row(first + key) + piece * kPieceSize : rows_, is_there);
    });
  }

  DEVICE void prefetch(int first, int end) const {
    share_tile<16, tiles_of(Cache::kDepth * sizeof(T), 128), 32>(threadIdx.x % 32, [&](int key, int line) {
      if (first + key < end) asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)row(first + key) + line * 128));
    });
  }

  DEVICE void read_position() {
    if constexpr (Cache::kIsUpdated) index_ = *element(cache_.position, {task_.batch, task_.group});
  }

  /// One warp calls these two.
  DEVICE void load_token() {
    if constexpr (Cache::kIsUpdated) head_.load(cache_.token, {task_.batch, task_.group});
  }
  DEVICE void store_token(const Parameters& p, bool updates_cache) const {
    if constexpr (Cache::kIsUpdated) {
      T* const stored = updates_cache && position(p) >= 0 ? row(position(p)) : nullptr;
      head_.store(cache_.token, (T*)token_, stored);
      if (!updates_cache) return;
      if (threadIdx.x % 32 == 0) p.faults.checked<int>(index_, p.capacity);
    }
  }

  DEVICE void insert_token(const Parameters& p, char* chunk, int first, int end) const {
    if (!Cache::kIsUpdated || u32(position(p) - first) >= 16 || position(p) >= end) return;
    share_out<kPieces, 32>(threadIdx.x % 32, [&](u32 piece) {
      ((uint4*)(chunk + (position(p) - first) * kPitch))[piece] = ((const uint4*)token_)[piece];
    });
    __syncwarp();
  }

 private:
  DEVICE T* row(int key) const { return rows_ + key * cache_.all.stride2; }
  /// Negative if the index is out of range.
  DEVICE int position(const Parameters& p) const {
    return index_ >= p.capacity || index_ < -p.capacity ? -1 : int(index_ < 0 ? index_ + p.capacity : index_);
  }

  const Cache& cache_;
  const Task& task_;
  T* const rows_;
  char* const token_;
  i64 index_ = 0;
  Head<typename Cache::token_type> head_;
};

DEVICE int query_of(const Task& task, int half) { return task.at(threadIdx.x % 32 / 4 + half * 8).i2; }
DEVICE int key_of(int first, int j, int i) { return first + j * 8 + threadIdx.x % 4 * 2 + i % 2; }

DEVICE void load_biases(Scores& biases, const Parameters& p, const Task& task, int first, int end) {
  UNROLL
  for (int n = 0; kHasBias && n < 4 * kHalves; ++n) {
    const int j = n % 2, i = n / 2, key = key_of(first, j, i);
    if (key < end) biases[j][i] = widen(*element(p.bias, task.at(threadIdx.x % 32 / 4 + i / 2 * 8, key)));
  }
}

DEVICE f32 score_of(f32 product, f32 bias) {
  const f32 scaled = kSoftcap > 0 ? kSoftcap * tanhf(product * (kScale / kSoftcap)) : product * kScale;
  if (!kHasBias) return scaled;
  return kHasMaskLevel && bias <= as<f32>(int{kMaskLevelBits}) ? bias : scaled + bias;
}

/// Merges the warps' saved results, and then the blocks'.
template <class Mail>
DEVICE void finish(const Parameters& p, const Task& task, const Mail& inbox, Part* received) {
  const int split = blockIdx.x % kSplits;
  share_out<kItems, kThreads>(threadIdx.x, [&](int item) {
    const Part part =
        merged<kWarps>([&](int warp) { return Running::saved((const f32*)(shared_memory + warp * kRingBytes), item); });
    if constexpr (kIsCluster) {
      inbox.send(item / kOwnItems, received + split * kOwnItems + item % kOwnItems, as<Vec<u32, 4>>(part));
    } else if constexpr (kSplits > 1) {
      saved_part(p, blockIdx.x / kSplits, split, item) = part;
    } else {
      store_item(p, task, item, part);
    }
  });
  if constexpr (kIsCluster) {
    inbox.await();
    Blocks::announce();
    share_out<kOwnItems, kThreads>(threadIdx.x, [&](int own) {
      const int item = split * kOwnItems + own;
      if (item < kItems)
        store_item(p, task, item, merged<kSplits>([&](int i) { return received[i * kOwnItems + own]; }));
    });
    Blocks::await_all();  // Nothing that this block has sent is in flight when it ends.
  }
}

extern "C" __global__ void CLUSTER_SIZE __launch_bounds__(kThreads, kResidentBlocks)
    decode_attention(const __grid_constant__ Parameters p) {
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), split = blockIdx.x % kSplits;
  char* const ring = shared_memory + warp * kRingBytes;
  char* const queries = shared_memory + kWarps * kRingBytes;
  char* const new_key = queries + kRows * kKeyPitch;
  const Task task(p, blockIdx.x / kSplits);
  CacheHead keys(p.k, task, new_key);
  CacheHead values(p.v, task, new_key + kKeyPitch);
  const int offset = 16 * (warp * kSplits + split);

  u64* const barrier = (u64*)(new_key + kKeyPitch + kValuePitch);
  const int own_items = max(min(kItems - split * kOwnItems, kOwnItems), 0);
  const Inbox<kIsCluster ? kSplits : 1> inbox(barrier, own_items * kSplits * sizeof(Part));

  Blocks::announce();
  launch_dependents();
  // The length has seldom changed since the first layer, so loads start from this guess, which is checked later.
  const Visible guess(p, Visible::load_length(p, task));
  if constexpr (CAMSHAFT_ARCH >= 900) {
    ROLLED for (int step = 0, first = guess.begin + offset; step < p.prefetched_steps && first < guess.end; ++step) {
      keys.prefetch(first, guess.end);
      values.prefetch(first, guess.end);
      first += kStride;
    }
  }
  Blocks::await_all();
  wait_for_producers();

  // The small loads come first, so that they do not queue behind the large ones.
  constexpr int kQueriesEach = tiles_of(kRows, kWarps);
  const int length = Visible::load_length(p, task);
  keys.read_position();
  values.read_position();
  Head<Parameters::q_type> own_queries[kQueriesEach];
  UNROLL
  for (int i = 0; i < kQueriesEach; ++i) {
    if (i * kWarps + warp < kRows) own_queries[i].load(p.q, task.at(i * kWarps + warp));
  }
  if (warp == kWarps - 1) keys.load_token();
  if (warp == kWarps - 2) values.load_token();

  const auto start_copies = [&](int stage, int first, int end) {
    if (first < end) {
      keys.start_copies(ring + stage * kStageBytes, first, end);
      values.start_copies(ring + stage * kStageBytes + 16 * kKeyPitch, first, end);
    }
    commit_copies();
  };
  Visible visible = guess;
  ROLLED while (true) {
    ROLLED for (int stage = 0; stage < kStages; ++stage)
        start_copies(stage, visible.begin + offset + stage * kStride, visible.end);
    if (Visible(p, length).end == visible.end) break;
    await_copies<0>();
    visible = Visible(p, length);
  }

  const bool stores = split == 0 && task.first_row == 0;
  UNROLL
  for (int i = 0; i < kQueriesEach; ++i) {
    const int row = i * kWarps + warp;
    if (row < kRows) own_queries[i].store(p.q, (T*)(queries + row * kKeyPitch));
  }
  if (warp == kWarps - 1) keys.store_token(p, stores);
  if (warp == kWarps - 2) values.store_token(p, stores);
  __syncthreads();

  Running running;
  ROLLED for (int first = visible.begin + offset, stage = 0; first < visible.end; first += kStride) {
    char* const chunk = ring + stage * kStageBytes;
    Scores scores = {}, biases = {};
    load_biases(biases, p, task, first, visible.end);
    await_copies<kStages - 1>();
    __syncwarp();
    keys.insert_token(p, chunk, first, visible.end);
    values.insert_token(p, chunk + 16 * kKeyPitch, first, visible.end);
    multiply_keys<T>(scores, queries, chunk);
    UNROLL
    for (int n = 0; n < 4 * kHalves; ++n) {
      const int j = n % 2, i = n / 2;
      const bool is_hidden = visible.is_hidden(query_of(task, i / 2), key_of(first, j, i));
      scores[j][i] = is_hidden ? lowest<f32>() : score_of(scores[j][i], biases[j][i]);
    }
    running.add<T>(scores, chunk + 16 * kKeyPitch);
    __syncwarp();
    start_copies(stage, first + kStages * kStride, visible.end);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  running.save((f32*)ring);
  __syncthreads();
  finish(p, task, inbox, (Part*)(barrier + 2));
}
