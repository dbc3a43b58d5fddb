// The rotary embedding of the queries, with their norm, done where TMA has left them in shared memory.
#pragma once
#include "attention/sm90/pipeline.cuh"
#include "rotary/rotation.cuh"

/// Waits for the queries, and rotates this consumer warp's 16 rows.
template <class Rotation>
DEVICE void rotate_queries(const Rotation& rotation, const Work& work, const QueryRing& queries, int warp) {
  using Share = RowRotation<Rotation>;
  constexpr int kWidth = Rotation::kWidth, kPassRows = 32 / Rotation::kRowThreads, kPasses = 16 / kPassRows;
  constexpr int kBatch = kPasses < 2 ? 1 : 2;
  const auto row_of = [&](int pass) { return warp * 16 + pass * kPassRows + lane_index() / Rotation::kRowThreads; };
  char* const tile = shared_memory + (queries.address() - shared_address(shared_memory));
  ROLLED for (int first = 0; first < kPasses; first += kBatch) {
    Share shares[kBatch];
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const int query = min(work.first_query + row_of(first + i), work.segment.queries.end - 1);
      const At at = work.segment.query_at(work.head, query);
      shares[i].fetch(rotation, at.i0, at.i1, at.i2);
    }
    queries.wait_until_full();
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      T* places[2];
      Vec<T, kWidth> pieces[2];
      UNROLL
      for (int side = 0; side < 2; ++side) {
        const u32 byte = Share::column(side) * sizeof(T), cell = row_of(first + i) * kKeyPitch + byte % kKeyPitch;
        places[side] =
            (T*)(tile + byte / kKeyPitch * QueryPanels::kPanelBytes + (cell ^ (cell >> 3 & (kKeyPitch - 16))));
        pieces[side] = Share::has_columns() ? load_vector<kWidth>(places[side]) : Vec<T, kWidth>{};
      }
      f32 rotated[2][kWidth];
      shares[i].apply(pieces, rotated);
      UNROLL
      for (int side = 0; side < 2; ++side) {
        if (Share::has_columns()) store_vector(places[side], narrow_all<T>(rotated[side]));
      }
    }
  }
  fence_async_reads();
  if (kHoldsQueries) {
    __syncwarp();
  } else {
    asm volatile("bar.sync %0, 128;" ::"r"(1 + kGroups + warp / 4) : "memory");
  }
}
