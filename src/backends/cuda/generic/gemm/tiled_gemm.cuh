// GEMM on ordinary ALUs. A block computes a tile, and a thread kRowQuads by kColumnQuads squares of 4 by 4.
//
// Under split-K, the result's batches are numbered by part and then batch, and sum_of_parts.cuh follows. With kLong, a
// part may be too long for one running sum to be accurate.
#pragma once

using Acc = Wrapping<Wide<Result>>;
using Sums = Acc[kRowQuads * 4][kColumnQuads * 4];
constexpr int kDown = kTileRows / kRowQuads / 4, kAcross = kTileColumns / kColumnQuads / 4;
constexpr int kTileK = 16;

/// One thread's share in copying an operand's tiles to shared memory. Its vectors run along K, or else along rows.
template <class Factor, int kRows, bool kIsKMajor>
struct TileLoader {
  static constexpr int kWidth = Factor::width, kSlots = kRows * kTileK / kWidth;
  static constexpr int kRounds = (kSlots + kThreads - 1) / kThreads, kRun = (kIsKMajor ? kTileK : kRows) / kWidth;
  using Tile = Acc[kTileK][kRows + 4];
  using Elements = Vec<typename Factor::Element, kWidth>;

  typename Factor::Row rows[kRounds];
  Elements held[kRounds];

  // Spare threads repeat the work of others.
  static DEVICE u32 slot(int round) {
    return kSlots < kThreads ? threadIdx.x % kSlots : round * kThreads + threadIdx.x;
  }
  static DEVICE int row_of(int round) { return kIsKMajor ? slot(round) / kRun : slot(round) % kRun * kWidth; }
  static DEVICE int k_of(int round) { return kIsKMajor ? slot(round) % kRun * kWidth : slot(round) / kRun; }

  /// Rows past the end repeat the last ones, and their results are dropped.
  DEVICE TileLoader(const Factor& factor, Index batch, Index first_row, Index row_count) {
    const Index last = row_count - (kIsKMajor ? 1 : kWidth);
    UNROLL
    for (int round = 0; round < kRounds; ++round) rows[round] = factor.row(batch, min(first_row + row_of(round), last));
  }

  DEVICE void fetch(const Factor& factor, Index first_k, Index end) {
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      held[round] = {};
      if (first_k + k_of(round) < end) factor.load(rows[round], first_k + k_of(round), held[round]);
    }
  }

  DEVICE void put(Tile& tile) const {
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      UNROLL
      for (int e = 0; e < kWidth; ++e) {
        tile[k_of(round) + (kIsKMajor ? e : 0)][row_of(round) + (kIsKMajor ? 0 : e)] = Acc(widen(held[round].at[e]));
      }
    }
  }
};

using Left = LeftFactor<Parameters::left_type>;
using Right = Matrix<Parameters::right_type>;
using LeftLoader = TileLoader<Left, kTileRows, kLeftIsKMajor>;
using RightLoader = TileLoader<Right, kTileColumns, kRightIsKMajor>;

DEVICE void accumulate(Sums& acc, const Acc* left, const Acc* right) {
  Vec<Acc, 4> a[kRowQuads], b[kColumnQuads];
  UNROLL
  for (int i = 0; i < kRowQuads; ++i) a[i] = *reinterpret_cast<const Vec<Acc, 4>*>(left + i * kDown * 4);
  UNROLL
  for (int j = 0; j < kColumnQuads; ++j) b[j] = *reinterpret_cast<const Vec<Acc, 4>*>(right + j * kAcross * 4);
  UNROLL
  for (int i = 0; i < kRowQuads * 4; ++i) {
    UNROLL
    for (int j = 0; j < kColumnQuads * 4; ++j) acc[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
  }
}

/// `corner` is where this thread's first square lies.
DEVICE void store_sums(const Sums& acc, const Parameters& p, At corner) {
  constexpr int kWidth = Parameters::out_type::kWidth;
  UNROLL
  for (int i = 0; i < kRowQuads * 4; ++i) {
    UNROLL
    for (int j = 0; j < kColumnQuads * 4; j += kWidth) {
      const At at = corner.plus(1, i / 4 * kDown * 4 + i % 4).plus(2, j / 4 * kAcross * 4 + j % 4);
      Vec<Wide<Result>, kWidth> sums;
      UNROLL
      for (int e = 0; e < kWidth; ++e) sums.at[e] = acc[i][j + e];
      if (at.in[1] < Index(p.rows) && at.in[2] < Index(p.columns)) store_result(p, at, sums);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks) tiled_gemm(const Parameters p) {
  __shared__ __align__(16) LeftLoader::Tile left_tiles[2];
  __shared__ __align__(16) RightLoader::Tile right_tiles[2];
  begin_kernel();
  Index block = blockIdx.x;
  const Index first_column = p.column_tiles.split(block) * kTileColumns;
  const Index first_row = p.row_tiles.split(block) * kTileRows;
  const Index out_batch = block;
  const Index batch = p.batches.split(block);
  const Index begin = block * Index(p.part_k_size);
  const Index end = min(begin + Index(p.part_k_size), Index(p.k_size));
  // A warp covers 4 by 8 squares, so that each of its reads from shared memory takes one step.
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int column = (warp % (kAcross / 8) * 8 + lane % 8) * 4;
  const int row = (warp / (kAcross / 8) * 4 + lane / 8) * 4;

  const Left left{p.left};
  const Right right{p.right};
  LeftLoader left_loader(left, batch, first_row, p.rows);
  RightLoader right_loader(right, batch, first_column, p.columns);
  left_loader.fetch(left, begin, end);
  right_loader.fetch(right, begin, end);
  Sums acc = {};
  constexpr int kSpillK = 512;
  SpilledSums<Acc, kRowQuads * kColumnQuads * 16> spilled;
  int side = 0;
  for (Index k = begin; k < end; k += kTileK) {
    if (kLong && k > begin && (k - begin) % kSpillK == 0) spilled.spill(acc[0], k - begin == kSpillK);
    left_loader.put(left_tiles[side]);
    right_loader.put(right_tiles[side]);
    __syncthreads();
    left_loader.fetch(left, k + kTileK, end);
    right_loader.fetch(right, k + kTileK, end);
    UNROLL
    for (int d = 0; d < kTileK; ++d) accumulate(acc, &left_tiles[side][d][row], &right_tiles[side][d][column]);
    side ^= 1;
  }
  if (kLong && end - begin > kSpillK) spilled.restore(acc[0]);
  store_sums(acc, p, {out_batch, first_row + row, first_column + column});
}
