// Persistent, warp-specialised GEMM and implicit-GEMM convolution on Hopper's tensor cores.
//
// Two producer warps fill two rings of shared-memory stages by TMA, one with input rows (A) and one with weights (B).
// One or two consumer warpgroups multiply them, tile after tile. source.cpp declares these, and kernel.cpp
// `Parameters`:
//
//   Element, Accumulator  the input's type and the sums', with `wgmma` overloads for them
//   kGroups           the consumer warpgroups, each kRowTiles * 64 rows by kColumns
//   kResultColumns    kColumns, or half of them when the other half are a gate's sums
//   kBandTiles        if not zero, tiles are taken in bands of this many columns of them, from kFirstTile on
//   kPingPong         they take whole tiles in turn, so that one's epilogue overlaps the other's mainloop
//   kRowBytes         the bytes of K in one mainloop step
//   kStaged           results leave through shared memory and TMA, rather than straight from registers
//   kSplit            split-K: the blocks of a cluster that share a tile, and then each store some of its columns
//   kMulticast        the blocks of a cluster that share weights
//   kMapsWeights      the weights are not packed, and load through a tensor map
//   kHalo             pixels are loaded once, as a flat padded list, and each tap starts further along it
//   kTapsAcross       with a halo, else 1
//   kPools            with a halo: the sums are max-pooled, 2 by 2
//   kVolume           the convolution has a third axis, of frames
//   kSources          2 for a sum of two GEMMs
//   kHasShortcut      they are not summed: the first has the epilogue `Shortcut`, and is the second's residual
//   kSecondGemmColumns  the N of a back-to-back GEMM, whose A operand is this one's result, in registers
//   kLongSums         K may be too long for the tensor cores to sum accurately in one go
//   kSplitsOperands   true FP32: A is split in registers, and each step of B comes as two stages, high and low
//   kNormPart         its role in a fused norm before or after it
//   kHandsOver        each tile's sums go to `take_tile`, from the skeleton that includes this one
//   kShowsChunks      that skeleton's `see_chunk` is called once each chunk of the result is in its slot
//   First, Second     the epilogues of the GEMM and of the back-to-back one, as `Fragment` types
//   kThreads, kBlocks, kProducerRegisters, kRegisters, CLUSTER_SIZE
#pragma once
#include "gemm/sm90/norm/norm.cuh"
#include "gemm/sm90/pipeline.cuh"
#include "primitives/split_fp32.cuh"

using Accumulators = Accumulator[kRowTiles][kColumns / 2];
using PackedTile = PackedChunk<First>[kRowTiles][kChunksAcross];
/// For a fused norm: the sums of a thread's nearly flat rows, made without the tensor cores. They live in local memory.
using FlatRowSums = f32[2 * kRowTiles][kColumns / 4];

/// A warpgroup that runs the mainloop and the epilogue.
template <class Norm>
struct Consumer {
  const GemmArgs& p;
  const Norm& norm;
  const int group;
  FlatRowSums& flat_rows;
  Ring inputs = input_ring(p), weights = weight_ring(p), slots = slot_ring(p, group);
  f32 row_factors[kRowTiles][2];

  /// The first of this thread's two rows.
  DEVICE int row_in(Tile tile, int row_tile) const {
    return tile.row + (group % kGroupsPerTile * kPlaceTiles + row_tile) * 64 + threadIdx.x % 128 / 32 * 16 +
           lane_index() / 4;
  }
  /// Which of the blocks along a row this is.
  static DEVICE int part_of(Tile tile) { return u32(tile.column) / kColumns * kSplit + blockIdx.x % kSplit; }

  template <class Output>
  DEVICE void locate(const typename Output::Args& args, Tile tile, int row_tile, Row (&rows)[2]) const {
    const int row = row_in(tile, row_tile);
    UNROLL
    for (int half = 0; half < 2; ++half) {
      rows[half] = Output::template locate<kHalo>(args, tile.batch, (row + half * 8) >> kPools);
      // Two lanes have each pooled pixel.
      if (kPools && row % 2 != half) rows[half].is_valid = false;
    }
  }

  static DEVICE void release(Barrier empty) {
    if (lane_index() == 0) empty.arrive();
  }
  static DEVICE void release_weights(Barrier empty) {
    if (kMulticast == 1) {
      release(empty);
    } else if (lane_index() < kMulticast) {
      empty.arrive_in_block(lane_index());
    }
  }

  static DEVICE void clear(Accumulators& acc) {
    UNROLL
    for (auto& row_tile : acc) {
      UNROLL
      for (Accumulator& sum : row_tile) sum = 0;
    }
  }

  /// The mainloop. A stage is released one step late, when the wgmmas that read it are known to have ended. With a
  /// small tile it is bound by instruction issue, so it is kept short.
  template <class Tiles>
  DEVICE void multiply_whole(Tiles& acc, int loads, bool ends_tile) {
    // Uninitialised accumulators would stay live from one tile to the next, and the code between them would spill.
    if constexpr (kNormPart != NormPart::none || kHandsOver || kShowsChunks) clear(acc);
    Barrier used_inputs{}, used_weights{};
    ROLLED for (int load = 0; load < loads; ++load, inputs.advance()) {
      u64 a = inputs.operand<kRowBytes>() + group % kGroupsPerTile * kPlaceTiles * 4 * kRowBytes;
      int to_row_below = p.pieces / 2 * p.piece_rows * (kRowBytes / 16);
      inputs.wait_until_full();
      ROLLED for (int down = 0; down < (kHalo ? p.taps_down : 1); ++down, a += p.shift_down) {
        UNROLL
        for (int across = 0; across < kTapsAcross; ++across, weights.advance(), a += p.shift_across) {
          const u64 b = weights.operand<kRowBytes>();
          const bool is_first = across == 0 && (load | down) == 0;
          weights.wait_until_full();
          wgmma_fence();
          UNROLL
          for (int k = 0; k < kRowBytes / 32; ++k) {
            UNROLL
            for (int t = 0; t < kRowTiles; ++t) {
              const u64 rows = kPools && t % 2 == 1 ? a + to_row_below : a;
              wgmma(acc[t], rows + ((t >> kPools) * 4 * kRowBytes + k * 2), b + k * 2, k > 0 || !is_first);
            }
          }
          wgmma_commit();
          wgmma_wait<1>();
          if (!is_first) release_weights(used_weights);
          if (!is_first && across == 0 && down == 0) release(used_inputs);
          used_weights = weights.empty();
        }
        if constexpr (kPools) {
          // The row below is in the other list: at the same place in it, and then a row further on, by turns.
          to_row_below = p.shift_down + kTapsAcross * p.shift_across - to_row_below;
          a -= to_row_below;
        }
      }
      used_inputs = inputs.empty();
    }
    if (kPingPong && ends_tile) release(barrier(kTurn + (group ^ 1)));
    wgmma_wait<0>();
    UNROLL
    for (int t = 0; t < kRowTiles; ++t) pin(acc[t]);
    release_weights(used_weights);
    release(used_inputs);
  }

  /// Adds one step's products to 64 rows of sums. `a` is this lane's address for `ldmatrix`, before swizzling.
  template <int kCount>
  static DEVICE void add_split_step(Accumulator (&sums)[kCount], u32 a, u64 high, u64 low) {
    constexpr int kTurns = kRowBytes / 32;
    const u32 cell = a ^ (a >> 3 & (kRowBytes - 16));
    u32 whole[kTurns][4];
    SplitFragment parts[kTurns];
    UNROLL
    for (int k = 0; k < kTurns; ++k) load_matrices(whole[k], cell ^ k * 32);
    UNROLL
    for (int k = 0; k < kTurns; ++k) {
      parts[k].set(whole[k]);
      pin(parts[k].high);
      pin(parts[k].low);
    }
    Accumulator step[kCount];
    wgmma_fence();
    UNROLL
    for (int k = 0; k < kTurns; ++k) wgmma(step, parts[k].low, high + k * 2, k > 0);
    UNROLL
    for (int k = 0; k < kTurns; ++k) wgmma(step, parts[k].high, low + k * 2, true);
    wgmma_commit();
    wgmma_wait<0>();
    pin(step);
    UNROLL
    for (Accumulator& sum : step) sum /= kLowPartScale;
    pin(step);
    wgmma_fence();
    UNROLL
    for (int k = 0; k < kTurns; ++k) wgmma(step, parts[k].high, high + k * 2, true);
    wgmma_commit();
    wgmma_wait<0>();
    pin(step);
    UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] += step[i];
  }

  /// The mainloop for split operands. It waits for each step's products, so it relies on another warpgroup to keep the
  /// tensor cores busy meanwhile.
  template <class Tiles>
  DEVICE void multiply_split(Tiles& acc, int loads, bool ends_tile) {
    clear(acc);
    const u32 row = group % kGroupsPerTile * kRowTiles * 64 + threadIdx.x % 128 / 32 * 16 + lane_index() % 16;
    ROLLED for (int load = 0; load < loads; ++load, inputs.advance()) {
      u32 a = inputs.buffer() + row * kRowBytes + lane_index() / 16 * 16;
      inputs.wait_until_full();
      ROLLED for (int down = 0; down < (kHalo ? p.taps_down : 1); ++down, a += p.shift_down * 16) {
        ROLLED for (int across = 0; across < kTapsAcross; ++across, weights.advance(), a += p.shift_across * 16) {
          const Ring high = weights;
          weights.advance();
          high.wait_until_full();
          weights.wait_until_full();
          UNROLL
          for (int t = 0; t < kRowTiles; ++t)
            add_split_step(acc[t], a + t * 64 * kRowBytes, high.operand<kRowBytes>(), weights.operand<kRowBytes>());
          release_weights(high.empty());
          release_weights(weights.empty());
        }
      }
      release(inputs.empty());
    }
    if (kPingPong && ends_tile) release(barrier(kTurn + (group ^ 1)));
  }

  DEVICE void multiply_loads(Accumulators& acc, int loads, bool ends_tile) {
    if constexpr (kSplitsOperands) {
      multiply_split(acc, loads, ends_tile);
    } else {
      multiply_whole(acc, loads, ends_tile);
    }
  }

  DEVICE void multiply(Accumulators& acc, int loads, bool ends_tile = true) {
    if constexpr (kLongSums) {
      constexpr int kSpillLoads = 4096 / kTileK;
      SpilledSums<Accumulator, kRowTiles * kColumns / 2> spilled;
      ROLLED for (int done = 0;; done += kSpillLoads) {
        const bool is_last = loads - done <= kSpillLoads;
        multiply_loads(acc, min(loads - done, kSpillLoads), is_last && ends_tile);
        if (is_last) break;
        spilled.spill(acc[0], done == 0);
      }
      if (loads > kSpillLoads) spilled.restore(acc[0]);
    } else {
      multiply_loads(acc, loads, ends_tile);
    }
    if constexpr (kAppliesNorm) normalise(acc);
  }

  /// A bit for each of this thread's rows that is nearly flat.
  DEVICE u32 flat_row_bits() const {
    u32 bits = 0;
    UNROLL
    for (int i = 0; i < 2 * kRowTiles; ++i) bits |= u32(row_factors[i / 2][i % 2] < 0) << i;
    return bits;
  }

  /// Fills `flat_rows` for those rows, over this block's share of K. It runs while no accumulator is live.
  DEVICE void multiply_flat_rows(Tile tile, int row_count) {
    const u32 bits = flat_row_bits();
    ROLLED for (int i = 0; bits >> i != 0; ++i) {
      if ((bits >> i & 1) == 0) continue;
      const StoredRow<Element> stored{norm, min(row_in(tile, i / 2) + i % 2 * 8, row_count - 1)};
      const f32 mean = stored.mean();
      const int end = min(first_load(p, 1) * kTileK, norm.length);
      ROLLED for (int j = 0; j < kColumns / 4; ++j) {
        const u32 column_start = (tile.column + j / 2 * 8 + lane_index() % 4 * 2 + j % 2) * kRowBytes;
        const u32 swizzle = column_start >> 3 & (kRowBytes - 16);
        f32 sum = 0;
        ROLLED for (int k = first_load(p, 0) * kTileK; k < end; ++k) {
          const char* const step = p.weights + i64(k / kTileK) * p.padded_columns * kRowBytes;
          const Element weight = *(const Element*)(step + column_start + (k % kTileK * sizeof(Element) ^ swizzle));
          sum = fmaf(widen(stored.data()[k]) - mean, widen(weight), sum);
        }
        flat_rows[i][j] = sum;
      }
    }
    __syncwarp();
  }

  DEVICE void normalise(Accumulators& acc) const {
    if (__any_sync(~0u, flat_row_bits() != 0)) {
      UNROLL
      for (int t = 0; t < kRowTiles; ++t) {
        UNROLL
        for (int i = 0; i < kColumns / 2; ++i) {
          const int half = i / 2 % 2;
          if (row_factors[t][half] < 0) acc[t][i] = flat_rows[2 * t + half][i / 4 * 2 + i % 2];
        }
      }
    }
    __syncwarp();
    UNROLL
    for (int t = 0; t < kRowTiles; ++t) {
      UNROLL
      for (int i = 0; i < kColumns / 2; ++i) acc[t][i] *= fabsf(row_factors[t][i / 2 % 2]);
    }
  }

  /// Runs the epilogue on 64 rows of `kChunks` chunks, through the slots. `use` is given each chunk's packed result.
  template <class Output, int kChunks, class Use>
  DEVICE void finish_staged(const typename Output::Args& args, const Accumulator* acc,
                            PackedChunk<Output> (&packed)[kChunks], Tile tile, int row_tile, const Row (&rows)[2],
                            Use use) {
    RowSums sums;
    UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk, slots.advance()) {
      slots.wait_until_full();
      finish_chunk<Output>(args, acc + chunk * Output::kWidth / 2, rows, tile.column + chunk * Output::kWidth,
                           slots.buffer(), slot_values(p, group, slots), packed[chunk], sums);
      __syncwarp();
      release(slots.empty());
      use(chunk, packed[chunk]);
    }
    if constexpr (kMeasuresRows) sums.store(norm, row_in(tile, row_tile), args.rows, part_of(tile));
  }

  /// Makes a tile's sums. A shortcut's come first, and its result is left in `residual`.
  template <class Arguments>
  DEVICE void multiply_tile(const Arguments& args, Accumulators& acc, PackedTile& residual, int column) {
    if constexpr (kHasShortcut) {
      multiply(acc, args.source.loads, false);
      const Row rows[2] = {};
      RowSums unused;
      UNROLL
      for (int i = 0; i < kRowTiles * kChunksAcross; ++i) {
        const int t = i % kRowTiles, chunk = i / kRowTiles, first = column + chunk * Shortcut::kWidth;
        finish_chunk<Shortcut>(args.shortcut, acc[t] + chunk * Shortcut::kWidth / 2, rows, first, 0,
                               args.shortcut.column_values + first * Shortcut::kColumnOperands, residual[t][chunk],
                               unused);
      }
    }
    multiply(acc, p.loads - (kHasShortcut ? args.source.loads : 0));
  }

  template <class Output, class Arguments>
  DEVICE void run_staged(const Arguments& args, Tile tile) {
    Row rows[kRowTiles][2];
    UNROLL
    for (int t = 0; t < kRowTiles; ++t) locate<Output>(args.first, tile, t, rows[t]);
    Accumulators acc;
    PackedTile packed;
    multiply_tile(args, acc, packed, tile.column);
    if constexpr (kHandsOver) {
      take_tile(args, acc, rows, tile, group);
    } else {
      UNROLL
      for (int t = 0; t < kRowTiles; ++t) {
        finish_staged<Output>(args.first, acc[t], packed[t], tile, t, rows[t], [&](int chunk, auto&) {
          if constexpr (kShowsChunks) see_chunk(args, slots, tile, row_in(tile, t) - lane_index() / 4, chunk);
        });
      }
    }
  }

  template <class Output, class Arguments>
  DEVICE void run_with_second_gemm(const Arguments& args, Tile tile) {
    Accumulator sums[Output::kAccumulators];
    Row rows[2];
    ROLLED for (int part = 0; part < p.parts; ++part) {
      const auto multiply_chunk = [&](int chunk, auto& packed) {
        weights.wait_until_full();
        wgmma_fence();
        UNROLL
        for (int k = 0; k < kSecondGemmRowBytes / 32; ++k)
          wgmma(sums, packed[k], weights.operand<kSecondGemmRowBytes>() + k * 2, chunk + k > 0 || part > 0);
        wgmma_commit();
        wgmma_wait<0>();
        pin(sums);
        release_weights(weights.empty());
        weights.advance();
      };
      Accumulators acc;
      PackedTile packed;
      multiply_tile(args, acc, packed, part * kColumns);
      locate<First>(args.first, tile, 0, rows);
      finish_staged<First>(args.first, acc[0], packed[0], {tile.batch, tile.row, part * kColumns}, 0, rows,
                           multiply_chunk);
    }
    PackedChunk<Output> packed[kSecondGemmColumns / Output::kWidth];
    locate<Output>(args.second, tile, 0, rows);
    finish_staged<Output>(args.second, sums, packed, tile, 0, rows, [](int, auto&) {});
  }

  /// How many threads hold any of a tile's first `rows` rows. They are the lowest-numbered ones.
  static DEVICE int threads_with_rows(int rows) { return rows / 16 * 32 + min(rows % 16, 8) * 4; }

  /// The split-K reduction. It sends each fragment to the block that owns its columns, and adds up those received in a
  /// fixed order. Sending is slow, so it leaves out what stays in this block and what lies past the last row.
  template <int kOwned>
  DEVICE void sum_over_cluster(Accumulator (&acc)[kColumns / 2], int senders) const {
    using Four = Vec<Accumulator, 4>;
    constexpr int kSenders = kGroups * 128;
    Four* const received = reinterpret_cast<Four*>(shared_memory + kBarrierBytes) + threadIdx.x;
    Four* const mine = received + cluster_rank() * kOwned * kSenders;
    UNROLL
    for (int j = 0; j < kColumns / 8; ++j) {
      const Four part = {acc[j * 4], acc[j * 4 + 1], acc[j * 4 + 2], acc[j * 4 + 3]};
      if (j / kOwned == cluster_rank()) {
        mine[j % kOwned * kSenders] = part;
      } else if (threadIdx.x < senders) {
        send_to_block(j / kOwned, shared_address(mine + j % kOwned * kSenders), as<Vec<u32, 4>>(part),
                      barrier(kSumsArrived));
      }
    }
    barrier(kSumsArrived).wait(0);
    arrive_in_cluster();
    UNROLL
    for (int j = 0; j < kOwned; ++j) {
      UNROLL
      for (int block = 0; block < kSplit; ++block) {
        const Four part = received[(block * kOwned + j) * kSenders];
        UNROLL
        for (int i = 0; i < 4; ++i) acc[j * 4 + i] = block == 0 ? part.at[i] : acc[j * 4 + i] + part.at[i];
      }
    }
  }

  /// Leaves the largest of each 2 by 2 pixels in the first kPlaceTiles tiles.
  static DEVICE void pool(Accumulators& acc) {
    UNROLL
    for (int t = 0; t < kRowTiles / 2; ++t) {
      UNROLL
      for (int i = 0; i < kColumns / 2; ++i) {
        const Accumulator largest = op_max(acc[2 * t][i], acc[2 * t + 1][i]);
        acc[t][i] = op_max(largest, __shfl_xor_sync(~0u, largest, 4));
      }
    }
  }

  template <class Output>
  DEVICE void run_direct(const typename Output::Args& args, Tile tile) {
    constexpr int kOwned = kResultColumns / 8 / kSplit, kMost = kRegisters < 128 || kRowTiles * kColumns > 256 ? 4 : 8;
    constexpr bool kAllFit = kRowTiles == 1 && kColumns / 2 + kOwned * int(sizeof(Output)) / 4 + 56 <= kRegisters;
    constexpr int kStrip = kOwned <= kMost || kAllFit ? kOwned : kOwned % kMost == 0 ? kMost : kOwned % 4 == 0 ? 4 : 2;
    // Where registers allow, a tile's operands arrive while it multiplies.
    constexpr bool kFetchesEarly = kRowTiles == 1 && kStrip == kOwned;
    const int column = tile.column + blockIdx.x % kSplit * kOwned * 8;
    DirectStrip<Output, kStrip> strip;
    Row rows[2];
    if (kFetchesEarly) {
      locate<Output>(args, tile, 0, rows);
      strip.fetch(args, rows, column);
      asm volatile("" : "+l"(strip.targets[0]), "+l"(strip.targets[1]));
    }
    const int senders = threads_with_rows(min(args.rows - tile.row, kRows));
    if (kSplit > 1 && threadIdx.x == 0) barrier(kSumsArrived).arrive_expecting((kSplit - 1) * kOwned * senders * 16);
    Accumulators acc;
    multiply(acc, first_load(p, 1) - first_load(p, 0));
    if constexpr (kSplit > 1) sum_over_cluster<kOwned>(acc[0], senders);
    if constexpr (kPools) pool(acc);
    UNROLL
    for (int t = 0; t < kPlaceTiles; ++t) {
      if (!kFetchesEarly) locate<Output>(args, tile, t, rows);
      RowSums sums;
      UNROLL
      for (int j = 0; j < kOwned; j += kStrip) {
        if (!kFetchesEarly) strip.fetch(args, rows, column + j * 8);
        strip.store(args, acc[t] + j * 4, sums);
      }
      if constexpr (kMeasuresRows) sums.store(norm, row_in(tile, t), args.rows, part_of(tile));
    }
  }

  /// `Output` is always `First`. It is a template parameter so that `if constexpr` discards the unused branches.
  template <class Output, class Arguments>
  DEVICE void run(const Arguments& args) {
    const typename Output::Args& first = args.first;
    if constexpr (kStoresNorm) prefetch_affine(norm);
    wait_for_producers();
    launch_dependents();
    ROLLED for (int item = first_item(), round = 0; item < p.items; item += item_stride(), ++round) {
      if (kPingPong && round % 2 != group) {
        inputs.skip(p.loads);
        weights.skip(p.loads * weight_stages_per_load(p));
        continue;
      }
      if constexpr (kAppliesNorm) {
        const Tile tile = tile_of(p, item);
        apply_norm<Element>(norm, row_in(tile, 0), first.rows, part_of(tile), row_factors);
        multiply_flat_rows(tile, first.rows);
      }
      if (kPingPong && round > 0) barrier(kTurn + group).wait((round - 1) / 2 % 2);
      if constexpr (kHasSecondGemm) {
        run_with_second_gemm<Choose<kHasSecondGemm, Second, Output>>(args, tile_of(p, item));
      } else if constexpr (kStaged || kHandsOver) {
        run_staged<Output>(args, tile_of(p, item));
      } else {
        run_direct<Output>(first, tile_of(p, item));
      }
      if constexpr (kSplit > 1) {
        // Each peer arrives once it has received its sums, so none of ours is in flight when this block leaves.
        wait_for_cluster();
        break;
      }
    }
  }
};

template <class Absent>
DEVICE void prefetch_second_map(const Absent&) {}
DEVICE void prefetch_second_map(const SourceArgs& source) { prefetch_map(source.map); }

DEVICE void run_producer_warp(int warp, const GemmArgs& p, const Parameters& args) {
  if (warp == 0) load_inputs(p, args.source, args.next_source);
  // TMA cannot read a tensor map from `p`, which may be a copy in local memory.
  if (warp == 1) load_weights(p, args.gemm.weight_maps);
  if constexpr (kStaged) {
    if (warp >= 2 && warp < 2 + kGroups && elect_one()) move_chunks(p, warp - 2, args.first, args.second);
  }
}

extern "C" __global__ CLUSTER_SIZE __launch_bounds__(kThreads,
                                                     kBlocks) void wgmma_gemm(const __grid_constant__ Parameters args) {
  GemmArgs live = args.gemm;
  if (args.padding.kExists) {
    const int rows = args.first.rows - int(args.padding.skipped());
    live.items = (rows + kRows * kMulticast - 1) / (kRows * kMulticast) * int(live.column_tiles.value);
  }
  const GemmArgs& p = args.padding.kExists ? live : args.gemm;
  const int warp = warp_index();
  if (warp == 4 && elect_one()) {
    prefetch_map(args.source.map);
    prefetch_second_map(args.next_source);
  }
  init_barriers(p, warp);
  if (warp >= 4 * kGroups) {
    if constexpr (kProducerRegisters > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    run_producer_warp(warp - 4 * kGroups, p, args);
    __syncwarp();
    if (kMulticast > 1) sync_cluster();
  } else {
    if constexpr (kProducerRegisters > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
    FlatRowSums flat_rows;
    Consumer<decltype(args.norm)>{p, args.norm, kGroups > 1 ? warp / 4 : 0, flat_rows}.run<First>(args);
    // A peer may still signal this block's barriers. Its loader arrives here only after the drain in `load_weights`.
    if (kMulticast > 1) sync_cluster();
  }
}
