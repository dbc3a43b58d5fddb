// One warp's products of the panel's rows with a chunk of weights, which has 16 columns of 8 pieces of 16 bytes.
//
// The weights are the left operand of `mma.sync`, so 8 rows cost what one does. Steps enter it as whole numbers, and
// each scale multiplies the sum of its unit. Lane l holds word l % 4 of each piece, for columns l / 4 and l / 4 + 8.
#pragma once
#include "primitives/warp_mma.cuh"

#if IS_QUANTIZED
#include "quantized/steps.cuh"
#else
constexpr int kWordSteps = 4 / sizeof(T), kRecordBytes = 0;
#endif

constexpr int kPieceDepth = 4 * kWordSteps, kChunkDepth = 8 * kPieceDepth;
constexpr int kChunkBytes = 16 * 128, kStageBytes = kChunkBytes + kRecordBytes;
constexpr int kRowTiles = tiles_of(kRows, 8);

/// Where a piece lies in a stage, so that neither copies nor `ldmatrix` meet in a bank.
DEVICE u32 piece_offset(int column, int piece) { return column * 128 + (piece ^ (column & 7)) * 16; }

/// A lane's part of a stage.
struct Chunk {
  u32 words[4][4];
#if IS_QUANTIZED
  Vec<Scale, 2 * kUnits> scales;
  Vec<ZeroPoint, 2 * kUnits> zero_points;

  DEVICE f32 scale(int unit, int half) const { return widen(scales.at[2 * unit + half]); }
  DEVICE auto zero_point(int unit, int half) const {
    return kHasZeroPoints ? widen(zero_points.at[2 * unit + half]) : Wide<ZeroPoint>(kMiddleStep);
  }
#endif

  DEVICE explicit Chunk(const char* stage) {
    const u32 lane = threadIdx.x % 32, offset = piece_offset(lane % 16, lane / 16);
    UNROLL
    for (int i = 0; i < 4; ++i) load_matrices(words[i], shared_address(stage) + (offset ^ i * 32));
#if IS_QUANTIZED
    scales = load_vector<2 * kUnits>((const Scale*)(stage + kChunkBytes) + lane / 4 * 2 * kUnits);
    if (kHasZeroPoints)
      zero_points =
          load_vector<2 * kUnits>((const ZeroPoint*)(stage + kChunkBytes + kScaleBytes) + lane / 4 * 2 * kUnits);
#endif
  }

  DEVICE u32 word(int piece, int half) const { return words[piece / 2][piece % 2 * 2 + half]; }
};

/// A warp's sums. `add` takes the chunk's place in the panel's first row, and `for_each` visits (row, column, sum).
template <bool kOnTensorCores, class Element = T>
class Sums;

template <class Element>
class Sums<true, Element> {
 public:
#if IS_QUANTIZED
  DEVICE void add(const Chunk& chunk, const char* panel) {
    constexpr int kUnitPieces = kUnit / kPieceDepth;
    const int lane = threadIdx.x % 32;
    const u32* const mine = (const u32*)(panel + lane / 4 % kRows * kPanelPitch) + lane % 4 * kWordSteps / 2;
    UNROLL
    for (int unit = 0; unit < kUnits; ++unit) {
      f32 part[kRowTiles][4] = {};
      UNROLL
      for (int piece = unit * kUnitPieces; piece < (unit + 1) * kUnitPieces; ++piece) {
        u32 low[kWordSteps / 2], high[kWordSteps / 2];
        centred_pairs<Element>(low, chunk.word(piece, 0), chunk.zero_point(unit, 0));
        centred_pairs<Element>(high, chunk.word(piece, 1), chunk.zero_point(unit, 1));
        UNROLL
        for (int tile = 0; tile < kRowTiles; ++tile) {
          const auto x = load_vector<kWordSteps / 2>(mine + tile * 2 * kPanelPitch + piece * kPieceDepth / 2);
          UNROLL
          for (int i = 0; i < kWordSteps / 2; i += 2)
            warp_mma<Element>(part[tile], {low[i], high[i], low[i + 1], high[i + 1]}, x.at[i], x.at[i + 1]);
        }
      }
      UNROLL
      for (int tile = 0; tile < kRowTiles; ++tile) {
        UNROLL
        for (int i = 0; i < 4; ++i) {
          if (i % 2 < kRows) sums_[tile][i] = fmaf(part[tile][i], chunk.scale(unit, i / 2), sums_[tile][i]);
        }
      }
    }
  }
#else
  DEVICE void add(const Chunk& chunk, const char* panel) {
    const int lane = threadIdx.x % 32;
    const u32 mine = shared_address(panel) + lane % 8 % kRows * kPanelPitch + lane / 8 * 16;
    UNROLL
    for (int half = 0; half < 2; ++half) {
      UNROLL
      for (int tile = 0; tile < kRowTiles; ++tile) {
        u32 x[4];
        load_matrices(x, mine + tile * 8 * kPanelPitch + half * 64);
        warp_mma<Element>(sums_[tile], chunk.words[2 * half], x[0], x[1]);
        warp_mma<Element>(sums_[tile], chunk.words[2 * half + 1], x[2], x[3]);
      }
    }
  }
#endif

  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    const int lane = threadIdx.x % 32;
    UNROLL
    for (int tile = 0; tile < kRowTiles; ++tile) {
      UNROLL
      for (int i = 0; i < 4; ++i) {
        const int row = tile * 8 + lane % 4 * 2 + i % 2;
        if (row < kRows) visit(row, lane / 4 + i / 2 * 8, sums_[tile][i]);
      }
    }
  }

 private:
  f32 sums_[kRowTiles][4] = {};
};

/// In FP32 arithmetic, for the types that tensor cores do not take exactly.
template <class Element>
class Sums<false, Element> {
 public:
  DEVICE void add(const Chunk& chunk, const char* panel) {
    const Element* const mine = (const Element*)panel + threadIdx.x % 4 * kWordSteps;
    UNROLL
    for (int piece = 0; piece < 8; ++piece) {
      f32 weights[2][kWordSteps];
      UNROLL
      for (int half = 0; half < 2; ++half) widen_word(weights[half], chunk, piece, half);
      UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto x = load_vector<kWordSteps>(mine + row * kPanelPitch / sizeof(Element) + piece * kPieceDepth);
        UNROLL
        for (int i = 0; i < 2 * kWordSteps; ++i)
          sums_[row][i % 2] = fmaf(weights[i % 2][i / 2], widen(x.at[i / 2]), sums_[row][i % 2]);
      }
    }
  }

  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    const int lane = threadIdx.x % 32;
    UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const f32 sum = across_lanes<4>(sums_[i / 2][i % 2], Sum());
      if (lane % 4 == 0) visit(i / 2, lane / 4 + i % 2 * 8, sum);
    }
  }

 private:
  static DEVICE void widen_word(f32 (&weights)[kWordSteps], const Chunk& chunk, int piece, int half) {
#if IS_QUANTIZED
    // A piece has one unit, or two.
    const int first = piece * kPieceDepth / kUnit, second = (piece * kPieceDepth + kPieceDepth / 2) / kUnit;
    const bool is_second = threadIdx.x % 4 >= 2;
    const f32 scale = is_second ? chunk.scale(second, half) : chunk.scale(first, half);
    const f32 zero_point = is_second ? chunk.zero_point(second, half) : chunk.zero_point(first, half);
    UNROLL
    for (int i = 0; i < kWordSteps; ++i) weights[i] = centred_step(chunk.word(piece, half), i, zero_point) * scale;
#else
    const auto stored = as<Vec<Element, kWordSteps> >(chunk.word(piece, half));
    UNROLL
    for (int i = 0; i < kWordSteps; ++i) weights[i] = widen(stored.at[i]);
#endif
  }

  f32 sums_[kRows][2] = {};
};
