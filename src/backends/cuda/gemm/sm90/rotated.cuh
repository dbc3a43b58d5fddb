// A product that also does the rotary embedding of some of its heads, such as the keys among queries, keys and values.
//
// Each warp reads its rows of a head back from the epilogue's slots, which stay as they are until that warp fills them
// again. gemm/sm90/rotated.cpp defines these, beside the GEMM's own constants:
//
//   kFirstColumn, kHeads   where the heads start among the product's columns, and how many there are
#pragma once
#include "gemm/sm90/pipeline.cuh"
#include "rotary/rotation.cuh"

using Rotation = Parameters::rotation_type;
using Share = RowRotation<Rotation>;
using Piece = Vec<First::Result, Rotation::kWidth>;

constexpr int kHeadChunks = Rotation::kColumns / kChunk;
constexpr int kPassRows = 32 / Rotation::kRowThreads, kPasses = 16 / kPassRows;
/// The passes whose tables load together. The accumulators leave about 32 registers for them.
constexpr int kTableBytes =
    (Rotation::kTablesByPair ? 2 : 4) * Rotation::kWidth * int(sizeof(Rotation::cos_type::Type));
constexpr int kBatch = kPasses * kTableBytes <= 128 ? kPasses : 128 / kTableBytes;

/// `slots` is at the head's last chunk, and `row` is one of this warp's 16.
DEVICE Piece piece_in(const Ring& slots, int row, int column) {
  const int stage = slots.stage - (kHeadChunks - 1 - column / kChunk);
  const u32 slot = slots.first + (stage < 0 ? stage + slots.stages : stage) * slots.stage_bytes;
  const u32 cell = (threadIdx.x % 128 / 32 * 16 + row) * First::kRowBytes + column % kChunk * sizeof(First::Result);
  const u32 swizzled = cell ^ (cell >> 3 & (First::kRowBytes - 16));
  const char* const place = shared_memory + (slot - shared_address(shared_memory)) + swizzled;
  return load_vector<Rotation::kWidth>(reinterpret_cast<const First::Result*>(place));
}

/// This warp has just put its rows of the tile's chunk `chunk` in the slot. They start at `first_row`.
DEVICE void see_chunk(const Parameters& p, const Ring& slots, Tile tile, int first_row, int chunk) {
  const u32 head = u32(tile.column + chunk * kChunk - kFirstColumn) / Rotation::kColumns;
  if ((chunk + 1) % kHeadChunks != 0 || head >= kHeads) return;
  const auto row_of = [](int pass) { return pass * kPassRows + lane_index() / Rotation::kRowThreads; };
  ROLLED for (int first = 0; first < kPasses; first += kBatch) {
    Share shares[kBatch];
    At places[kBatch];
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      u32 sequence = min(first_row + row_of(first + i), p.first.rows - 1);
      const int token = take_index(sequence, p.tokens);
      places[i] = {int(sequence), token, int(head), 0};
      shares[i].fetch(p.rotation, sequence, token, head);
    }
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const int row = row_of(first + i);
      const Piece pieces[2] = {piece_in(slots, row, Share::column(0)), piece_in(slots, row, Share::column(1))};
      f32 rotated[2][Rotation::kWidth];
      shares[i].apply(pieces, rotated);
      if (first_row + row < p.first.rows) Share::store(p.epilogue, p.out, places[i], rotated);
    }
  }
  __syncwarp();
}

#include "gemm/sm90/gemm.cuh"
