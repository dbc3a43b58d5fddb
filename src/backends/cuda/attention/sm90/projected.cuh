// Attention over short sequences, as the epilogue of the product that makes its queries, keys and values.
//
// A tile of that product is one head of one sequence: 64 columns each of the queries, keys and values. The queries stay
// in registers, and the others pass through shared memory. Two warpgroups take tiles in turn, so one attends while the
// other multiplies. attention/sm90/projected.cpp defines these, beside the GEMM's and attention's own constants:
//
//   kQueryColumn, kKeyColumn, kValueColumn   where each starts among the product's columns
//   kKeysAt                                  where the keys and values start in shared memory
//   scoring::wgmma, summing::wgmma           the two instructions
#pragma once
#include "attention/sm90/destination.cuh"
#include "gemm/sm90/norm/norm.cuh"
#include "gemm/sm90/pipeline.cuh"

constexpr int kHeadBytes = kChunk * sizeof(T), kChunkBytes = kChunk * kHeadBytes;
using Projected = PackedChunk<First>;

DEVICE void sync_group(int group) { asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory"); }
DEVICE int first_query_of_warp(int row_tile) { return row_tile * 64 + threadIdx.x % 128 / 32 * 16; }
DEVICE int query_of_lane(int row_tile) { return first_query_of_warp(row_tile) + lane_index() / 4; }

/// Runs the product's epilogue on one chunk of sums, which lies at `column` in its result.
DEVICE void project(Projected& packed, const Parameters& p, const Accumulator* acc, const Row (&rows)[2], int column) {
  RowSums unused;
  finish_chunk<First>(p.first, acc, rows, column, 0, p.first.column_values + column * First::kColumnOperands, packed,
                      unused);
}

/// Rows past the last key may be another sequence's, whose NaN even a weight of zero would spread.
DEVICE void clear_spare_values(Projected& values, const Segment& segment, int row_tile) {
  UNROLL
  for (int i = 0; i < 16; ++i) {
    if (query_of_lane(row_tile) + i % 2 * 8 >= segment.keys.end) values[i / 4][i % 4] = 0;
  }
}

DEVICE void attend(const Parameters& p, const Segment& segment, int head, int row_tile, Projected& queries, u32 keys,
                   u32 values) {
  Scores scores = {};  // Uninitialised sums would stay live from one tile to the next.
  wgmma_fence();
  UNROLL
  for (int d = 0; d < 4; ++d) scoring::wgmma(scores, queries[d], swizzled_operand<kHeadBytes>(keys) + d * 2, d > 0);
  wgmma_commit();
  QueryTile tile;
  tile.start(p, segment, head, first_query_of_warp(row_tile));
  const QueryTile::Operands operands = tile.fetch(p, segment, 0);
  wgmma_wait<0>();
  pin(scores);

  tile.to_scores(scores, p, segment, operands, 0);
  RunningSoftmax softmax;
  softmax.weigh(scores, tile.scale());
  u32 weights[kKeys / 16][4];
  UNROLL
  for (int j = 0; j < kKeys / 16; ++j) {
    pack_weights(weights[j], scores, j);
    pin(weights[j]);
  }

  Sums sums = {};
  wgmma_fence();
  UNROLL
  for (int j = 0; j < kKeys / 16; ++j)
    summing::wgmma(sums, weights[j], swizzled_operand<kHeadBytes>(values) + j * kHeadBytes, j > 0);
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
  const int query = query_of_lane(row_tile);
  const Destination destination{
      segment.query_at(head, query), segment.queries.end - query, {softmax.total[0], softmax.total[1]}};
  destination.store(p, sums);
}

DEVICE void take_tile(const Parameters& p, const Accumulator (&acc)[kRowTiles][kColumns / 2],
                      const Row (&rows)[kRowTiles][2], Tile tile, int group) {
  // The last block of a multicast may have no sequence.
  if (tile.row >= p.first.rows) return;
  const int head = u32(tile.column) / kColumns;
  const u32 keys = shared_address(shared_memory) + kKeysAt + group * 2 * kKeys * kHeadBytes;
  const u32 values = keys + kKeys * kHeadBytes;
  Projected packed[kRowTiles];
  sync_group(group);  // A warp may still be reading the last tile's.
  UNROLL
  for (int t = 0; t < kRowTiles; ++t) {
    project(packed[t], p, acc[t] + kChunk / 2, rows[t], kKeyColumn + head * kChunk);
    store_chunk(keys + t * kChunkBytes, packed[t]);
  }
  const Segment segment(p, u32(tile.row) / p.queries);
  UNROLL
  for (int t = 0; t < kRowTiles; ++t) {
    project(packed[t], p, acc[t] + kChunk, rows[t], kValueColumn + head * kChunk);
    if (segment.keys.end < kKeys) clear_spare_values(packed[t], segment, t);
    store_chunk(values + t * kChunkBytes, packed[t]);
  }
  fence_async_reads();
  UNROLL
  for (int t = 0; t < kRowTiles; ++t) project(packed[t], p, acc[t], rows[t], kQueryColumn + head * kChunk);
  UNROLL
  for (int i = 0; i < 4 * kRowTiles; ++i) pin(packed[i / 4][i % 4]);
  sync_group(group);
  UNROLL
  for (int t = 0; t < kRowTiles; ++t) attend(p, segment, head, t, packed[t], keys, values);
}

#include "gemm/sm90/gemm.cuh"
