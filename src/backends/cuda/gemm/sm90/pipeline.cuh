// The GEMM kernel's shared memory, its tile scheduler and its producer warps. It needs the generated constants that
// gemm/sm90/gemm.cuh lists.
#pragma once
#include "gemm/sm90/epilogue.cuh"

constexpr bool kHasSecondGemm = kSecondGemmColumns > 0;
constexpr int kCluster = kSplit * kMulticast;
/// The warpgroups that share one tile.
constexpr int kGroupsPerTile = kPingPong ? 1 : kGroups;
constexpr int kRows = kGroupsPerTile * kRowTiles * 64;
/// With pooling, a warpgroup's tiles of 64 rows come in pairs, from an even row of the image and the odd one below it.
constexpr int kPlaceTiles = kPools ? kRowTiles / 2 : kRowTiles;
constexpr int kTileK = kRowBytes / sizeof(Element);
constexpr int kSecondGemmRowBytes = First::kWidth * sizeof(Element);
constexpr int kWeightBytes = kColumns * kRowBytes, kSecondGemmBytes = kSecondGemmColumns * kSecondGemmRowBytes;
constexpr int kWeightStageBytes = kWeightBytes > kSecondGemmBytes ? kWeightBytes : kSecondGemmBytes;
constexpr int kChunksAcross = (kResultColumns + First::kWidth - 1) / First::kWidth;
/// Two with a gate.
constexpr int kProducts = kColumns / kResultColumns;

constexpr int kSlotBytes = kChunk * (First::kRowBytes > Second::kRowBytes ? First::kRowBytes : Second::kRowBytes);

extern __shared__ __align__(1024) char shared_memory[];

/// The first barrier of each kind.
enum BarrierIndex : int {
  kInputFull = 0,
  kWeightFull = kInputFull + kMaxInputStages,
  kSlotFree = kWeightFull + kMaxWeightStages,
  kSumsArrived = kSlotFree + 2 * kMaxSlots,
  kSlotReady,
  kTurn = kSlotReady + 2 * kMaxSlots,
  kInputEmpty = kTurn + 2,
  kWeightEmpty = kInputEmpty + kMaxInputStages,
  kBarriers = kWeightEmpty + kMaxWeightStages
};
static_assert(kBarriers * 8 <= kBarrierBytes);

DEVICE Barrier barrier(int index) { return Barrier{shared_address(shared_memory)} + index; }

DEVICE void init_range(int first, int count, int arrivals) {
  ROLLED for (int i = 0; i < count; ++i) barrier(first + i).init(arrivals);
}

/// A "full" barrier expects the one thread that loads, and an "empty" barrier each warp that reads. A warp initialises
/// one barrier at a time, so the kinds are shared out among warps.
DEVICE void init_barriers(const GemmArgs& p, int warp) {
  if (elect_one()) {
    if (warp == 0) init_range(kInputFull, p.input_stages, 1);
    if (warp == 1) init_range(kInputEmpty, p.input_stages, 4 * kGroupsPerTile);
    if (warp == 2) init_range(kWeightFull, p.weight_stages, 1);
    if (warp == 3) init_range(kWeightEmpty, p.weight_stages, 4 * kGroupsPerTile * kMulticast);
    if (warp == 4 && kSplit > 1) init_range(kSumsArrived, 1, 1);
    if (warp == 4 && kPingPong) init_range(kTurn, 2, 4);
    if (kStaged && warp >= 5 && warp < 5 + kGroups) {
      init_range(kSlotFree + (warp - 5) * kMaxSlots, p.slots, 1);
      init_range(kSlotReady + (warp - 5) * kMaxSlots, p.slots, 4);
    }
    if (kCluster > 1) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  if (kCluster > 1) sync_cluster();
}

/// A position in a ring of pipeline stages, each of which has a "full" and an "empty" barrier.
struct Ring {
  u32 first, stage_bytes;
  Barrier fulls, empties;
  int stages, stage = 0;
  u32 parity = 0;

  DEVICE u32 buffer() const { return first + stage * stage_bytes; }
  template <int kBytes>
  DEVICE u64 operand() const {
    return swizzled_operand<kBytes>(first) + stage * (stage_bytes / 16);
  }
  DEVICE Barrier full() const { return fulls + stage; }
  DEVICE Barrier empty() const { return empties + stage; }
  DEVICE void wait_until_full() const { full().wait(parity); }
  /// It does not wait on the first lap.
  DEVICE void wait_until_empty() const { empty().wait(parity ^ 1); }
  DEVICE void advance() {
    ++stage;
    if (stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
  DEVICE void skip(u32 count) {
    const u32 laps = (stage + count) / stages;
    stage += count - laps * stages;
    parity ^= laps & 1;
  }
};

DEVICE Ring input_ring(const GemmArgs& p) {
  return {shared_address(shared_memory) + p.inputs_at, u32(kHalo ? p.pieces * p.piece_rows : kRows) * kRowBytes,
          barrier(kInputFull), barrier(kInputEmpty), p.input_stages};
}
DEVICE Ring weight_ring(const GemmArgs& p) {
  return {shared_address(shared_memory) + p.weights_at, kWeightStageBytes, barrier(kWeightFull), barrier(kWeightEmpty),
          p.weight_stages};
}
/// The epilogue's slots. One is "full" when its operands have been loaded, and "empty" when its result can be stored.
DEVICE Ring slot_ring(const GemmArgs& p, int group) {
  return {shared_address(shared_memory) + kBarrierBytes + group * p.slots * kSlotBytes, kSlotBytes,
          barrier(kSlotFree + group * kMaxSlots), barrier(kSlotReady + group * kMaxSlots), p.slots};
}

template <class Output>
constexpr int kChunkValues = Output::kWidth* Output::kColumnOperands;
constexpr int kSlotValues = kChunkValues < First >> kChunkValues<Second> ? kChunkValues<First> : kChunkValues<Second>;

DEVICE f32* slot_values(const GemmArgs& p, int group, const Ring& slots) {
  return reinterpret_cast<f32*>(shared_memory + p.column_values_at) + (group * p.slots + slots.stage) * kSlotValues;
}

struct Tile {
  int batch, row, column;
};

DEVICE int cluster_rank() { return blockIdx.x % kCluster; }
DEVICE int first_item() { return blockIdx.x / kCluster; }
DEVICE int item_stride() { return gridDim.x / kCluster; }
DEVICE int part_count(const GemmArgs& p) { return kHasSecondGemm ? p.parts : 1; }
DEVICE int taps_per_load(const GemmArgs& p) { return kHalo ? p.taps_down * kTapsAcross : 1; }
DEVICE int weight_stages_per_load(const GemmArgs& p) { return taps_per_load(p) * (kSplitsOperands ? 2 : 1); }
/// Under split-K, this block takes the loads from `first_load(p, 0)` up to `first_load(p, 1)`.
DEVICE int first_load(const GemmArgs& p, int next) { return u32(blockIdx.x % kSplit + next) * p.loads / kSplit; }

DEVICE Tile tile_at(const GemmArgs& p, int batch, int row, int column) {
  return {batch, (row * kMulticast + int(blockIdx.x % kMulticast)) * p.row_step, column * kResultColumns};
}

DEVICE Tile tile_of(const GemmArgs& p, int item) {
  if (p.is_reversed) item = p.items - 1 - item;
  if constexpr (kBandTiles > 0) {
    const u32 rows = p.column_tiles.divide(p.items);
    const u32 first = item / (rows * kBandTiles) * kBandTiles, within = item - first * rows;
    const u32 width = min(u32(kBandTiles), u32(p.column_tiles.value) - first);
    const u32 column = kFirstTile + first + within % width, columns = p.column_tiles.value;
    return tile_at(p, 0, within / width, kFirstTile > 0 && column >= columns ? column - columns : column);
  } else {
    const int column = p.column_tiles.split(item), row = p.row_tiles.split(item);
    return tile_at(p, item, row, column);
  }
}

DEVICE Pixel first_pixel(const SourceArgs& source, int row) {
  const int across = source.width.split(row), down = source.height.split(row);
  const int frame = kVolume ? source.depth.split(row) * source.stride[2] - source.before[2] : 0;
  return {across * source.stride[0] - source.before[0], down * source.stride[1] - source.before[1], row, frame};
}

/// Loads what one tap reads for the pixels from `first` on.
DEVICE void load_tap(u32 to, const SourceArgs& source, Barrier full, int channel, Pixel first, int across, int down,
                     int deep) {
  across *= source.dilation[0];
  down *= source.dilation[1];
  if (kVolume) return load_voxels(to, source.map, full, channel, first, across, down, deep * source.dilation[2]);
  load_pixels(to, source.map, full, channel, first, across, down);
}

/// Issues loads `begin` up to `end` of one source. They go through the taps of one block of channels, then the next.
DEVICE void load_source(const GemmArgs& p, const SourceArgs& source, Ring& ring, Tile tile, int begin, int end) {
  const Pixel pixel = first_pixel(source, tile.row);
  int block = begin;
  int across = source.taps_across.split(block), down = source.taps_down.split(block);
  int deep = kVolume ? source.taps_deep.split(block) : 0;
  int channel = block * kTileK + (p.group_columns.divide(tile.column) * p.group_channels & -int(16 / sizeof(Element)));
  ROLLED for (int load = begin; load < end; ++load, ring.advance()) {
    ring.wait_until_empty();
    // Waiting for the previous kernel here lets all the set-up overlap it.
    if (load == begin) wait_for_producers();
    if (elect_one()) {
      ring.full().arrive_expecting(p.pieces * p.piece_rows * kRowBytes);
      if (kHalo || source.is_im2col) {
        load_tap(ring.buffer(), source, ring.full(), channel, pixel, across, down, deep);
      } else {
        load_box(ring.buffer(), source.map, ring.full(), channel, tile.row, tile.batch);
      }
      ROLLED for (int piece = 1; kHalo && piece < p.pieces; ++piece) {
        const int list = kPools && piece >= p.pieces / 2, row = (piece - list * p.pieces / 2) * p.piece_rows;
        load_tap(ring.buffer() + piece * p.piece_rows * kRowBytes, source, ring.full(), channel,
                 first_pixel(source, tile.row + row), 0, list, deep);
      }
    }
    if (++across == int(source.taps_across.value)) {
      across = 0;
      ++down;
    }
    if (down == int(source.taps_down.value)) {
      down = 0;
      if (kVolume && ++deep < int(source.taps_deep.value)) continue;
      deep = 0;
      channel += kTileK;
    }
  }
}

/// The warp that loads A. A second source continues the first along K.
template <class NextSource>
DEVICE void load_inputs(const GemmArgs& p, const SourceArgs& source, const NextSource& next_source) {
  Ring ring = input_ring(p);
  const int begin = first_load(p, 0), end = first_load(p, 1);
  ROLLED for (int item = first_item(); item < p.items; item += item_stride()) {
    const Tile tile = tile_of(p, item);
    ROLLED for (int part = 0; part < part_count(p); ++part) {
      load_source(p, source, ring, tile, begin, min(end, source.loads));
      if constexpr (kSources == 2)
        load_source(p, next_source, ring, tile, max(begin - source.loads, 0), end - source.loads);
    }
    if (item == first_item() && elect_one()) prefetch_to_l2(p.next_weights, blockIdx.x, gridDim.x);
  }
}

DEVICE void load_weight_stage(Ring& ring, const char* from, u32 bytes, bool is_there) {
  ring.wait_until_empty();
  if (elect_one()) {
    ring.full().arrive_expecting(is_there ? 0 : bytes);
    if (kMulticast > 1) {
      const u32 share = bytes / kMulticast, mine = cluster_rank() * share;
      multicast_bytes(ring.buffer() + mine, from + mine, share, ring.full(), kMulticast);
    } else if (!is_there) {
      load_bytes(ring.buffer(), from, bytes, ring.full());
    }
  }
  ring.advance();
}

/// A block of a multicast loads its share of the columns, or with a gate one of the two products.
DEVICE void load_mapped_weight_stage(Ring& ring, const TensorMap* maps, int k, int column, bool is_there) {
  constexpr int kShare = kColumns / kMulticast;
  ring.wait_until_empty();
  if (elect_one()) {
    ring.full().arrive_expecting(is_there ? 0 : kWeightBytes);
    if (kMulticast > 1) {
      const int first = cluster_rank() * kShare;
      multicast_box(ring.buffer() + first * kRowBytes, maps[first / kResultColumns], ring.full(), k,
                    column + first % kResultColumns, kMulticast);
    } else if (!is_there) {
      UNROLL
      for (int i = 0; i < kProducts; ++i)
        load_box(ring.buffer() + i * kResultColumns * kRowBytes, maps[i], ring.full(), k, column, 0);
    }
  }
  ring.advance();
}

/// The warp that loads B. Constant weights fill the ring while the previous kernel is still running.
DEVICE void load_weights(const GemmArgs& p, const TensorMap* maps) {
  if (!p.weights_are_constant) wait_for_producers();
  Ring ring = weight_ring(p);
  const int each = weight_stages_per_load(p), begin = first_load(p, 0) * each, end = first_load(p, 1) * each;
  const i64 step_bytes = i64(p.padded_columns) * kRowBytes;
  ROLLED for (int item = first_item(); item < p.items; item += item_stride()) {
    const Tile tile = tile_of(p, item);
    const bool are_there = p.weights_stay && item != first_item();
    ROLLED for (int part = 0; part < part_count(p); ++part) {
      const char* from = p.weights + (i64(tile.batch) * p.loads * each + begin) * step_bytes +
                         i64(tile.column * kProducts + part * kColumns) * kRowBytes;
      ROLLED for (int step = begin; step < end; ++step, from += step_bytes) {
        if (kMapsWeights) load_mapped_weight_stage(ring, maps, step * kTileK, tile.column, are_there);
        if (!kMapsWeights) load_weight_stage(ring, from, kWeightBytes, are_there);
      }
      ROLLED for (int chunk = 0; kHasSecondGemm && chunk < kChunksAcross; ++chunk) {
        load_weight_stage(ring, p.second_gemm_weights + (part * kChunksAcross + chunk) * kSecondGemmBytes,
                          kSecondGemmBytes, are_there);
      }
    }
  }
  // A block may leave its cluster only after all that its peers send it has landed, since a write to a block that has
  // left is a fault. The cluster barrier is relaxed, and can overtake their last releases, so drain them here.
  ROLLED for (int stage = 0; kMulticast > 1 && stage < ring.stages; ++stage, ring.advance()) ring.wait_until_empty();
}

/// Walks through the chunks of one warpgroup, and their slots, in the order in which it finishes them.
struct ChunkWalk {
  const GemmArgs& p;
  const int group;
  Ring slots = slot_ring(p, group);
  int item = first_item() + (kPingPong ? group * item_stride() : 0), index = 0;
  Tile tile = is_done() ? Tile{} : tile_of(p, item);

  DEVICE bool is_done() const { return item >= p.items; }
  DEVICE int own_chunks() const { return part_count(p) * kRowTiles * kChunksAcross; }
  DEVICE bool is_second_gemm() const { return kHasSecondGemm && index >= own_chunks(); }
  DEVICE Tile corner() const {
    Tile at = tile;
    at.row += group % kGroupsPerTile * kRowTiles * 64 + (kHasSecondGemm ? 0 : index / kChunksAcross * 64);
    at.column += is_second_gemm() ? Second::kWidth * (index - own_chunks())
                                  : First::kWidth * (kHasSecondGemm ? index : index % kChunksAcross);
    return at;
  }
  DEVICE void advance() {
    slots.advance();
    if (++index == own_chunks() + kSecondGemmColumns / Second::kWidth) {
      index = 0;
      item += kGroups / kGroupsPerTile * item_stride();
      if (!is_done()) tile = tile_of(p, item);
    }
  }
};

template <class Output>
DEVICE void fill_slot(const ChunkWalk& walk, const typename Output::Args& args) {
  constexpr int kValues = kChunkValues<Output>;
  const Tile at = walk.corner();
  const Barrier full = walk.slots.full();
  full.arrive_expecting(kValues * 4 + Output::kHasResidual * kChunk * Output::kRowBytes);
  if (kValues > 0) {
    load_bytes(shared_address(slot_values(walk.p, walk.group, walk.slots)),
               args.column_values + at.column * Output::kColumnOperands, kValues * 4, full);
  }
  if (Output::kHasResidual) {
    load_box(walk.slots.buffer(), args.residual, full, at.column, at.row, at.batch);
  }
}

/// The thread that stores one warpgroup's chunks by TMA, and then refills each slot with a later chunk's operands.
template <class SecondGemm>
DEVICE void move_chunks(const GemmArgs& p, int group, const First::Args& first, const SecondGemm& second) {
  ChunkWalk filling{p, group}, storing{p, group};
  const auto fill = [&] {
    if (filling.is_done()) return;
    if constexpr (kHasSecondGemm) {
      if (filling.is_second_gemm()) fill_slot<Second>(filling, second);
    }
    if (!filling.is_second_gemm()) fill_slot<First>(filling, first);
    filling.advance();
  };
  if (First::kIsStored) prefetch_map(first.map);
  if (First::kHasResidual) prefetch_map(first.residual);
  wait_for_producers();
  ROLLED for (int slot = 0; slot < p.slots; ++slot) fill();

  bool is_reading = false;  // Whether the last store may still be reading its slot.
  ROLLED while (!storing.is_done()) {
    const Tile at = storing.corner();
    const Ring& slots = storing.slots;
    if (is_reading && !slots.empty().has_passed(slots.parity)) {
      wait_for_stores<0>();
      fill();
      is_reading = false;
    }
    slots.empty().wait(slots.parity);
    if constexpr (kHasSecondGemm) {
      if (storing.is_second_gemm()) store_box(second.map, slots.buffer(), at.column, at.row, at.batch);
    }
    if (First::kIsStored && !storing.is_second_gemm())
      store_box(first.map, slots.buffer(), at.column, at.row, at.batch);
    commit_stores();
    storing.advance();
    if (is_reading) {
      wait_for_stores<1>();
      fill();
    }
    is_reading = true;
  }
  wait_for_stores<0>();
}
