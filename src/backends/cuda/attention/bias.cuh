// The operands of a bias expression. Each is a tensor over [batch, head, query, key] that also has these constants:
//
//   kByQuery, kByKey   whether it varies along those axes
//   kKeyStep           its last index is the key divided by this,
//   kKeyPeriod         or unless this is zero, the key modulo this
//
// attention/bias.cpp prints the expressions. Their `Fragments<kKeys>` have one `BiasFragment` for each operand.
#pragma once
#include "operands/four_axes.cuh"

template <class Tensor>
DEVICE int key_index(u32 key) {
  if constexpr (Tensor::kKeyPeriod > 0) return key % Tensor::kKeyPeriod;
  return key / Tensor::kKeyStep;
}

template <class Tensor>
DEVICE auto bias_element(const Tensor& tensor, At at) {
  return widen(*element(tensor, {at.i0, at.i1, at.i2, key_index<Tensor>(at.i3)}));
}

/// A warp's tile of 16 queries. Queries past the end repeat the last.
struct BiasPlace {
  int batch, head, queries[2], first_key, keys;
};

/// What one lane needs of an operand for a tile of 16 queries and `kKeys` keys, laid out as the scores are.
template <class Tensor, int kKeys>
class BiasFragment {
  using Type = typename Tensor::Type;
  using Pair = Vec<Type, 2>;
  static constexpr int kStep = Tensor::kKeyStep, kPeriod = Tensor::kKeyPeriod, kRows = Tensor::kByQuery ? 2 : 1;
  static constexpr bool divides_tiles(int size) {
    return size > 0 && size % 8 == 0 && kKeys % size == 0 && kKeyAlignment % size == 0;
  }
  static constexpr bool kRepeats = Tensor::kByKey && divides_tiles(kPeriod), kHasRuns = divides_tiles(kStep);
  /// The two keys of a lane have one value.
  static constexpr bool kIsSingle = !Tensor::kByKey || kStep % 2 == 0;
  static constexpr int kColumns = !Tensor::kByKey ? 1 : kRepeats ? kPeriod / 8 : kHasRuns ? kKeys / kStep : kKeys / 8;

 public:
  /// It is the same for every tile of keys, so it is loaded once for each tile of queries.
  static constexpr bool kIsFixed = !Tensor::kByKey || kRepeats;

  DEVICE void fetch(const Tensor& tensor, const BiasPlace& at) {
    if (kIsFixed || at.first_key + kKeys <= at.keys) {
      fetch<false>(tensor, at);
    } else {
      fetch<true>(tensor, at);
    }
  }

  DEVICE Wide<Type> operator[](int score) const {
    const int j = score / 4, column = kHasRuns ? j * 8 / kStep : j % kColumns;
    return widen(as<Pair>(words_[score / 2 % kRows][column]).at[kIsSingle ? 0 : score % 2]);
  }

 private:
  template <bool kIsLast>
  DEVICE void fetch(const Tensor& tensor, const BiasPlace& at) {
    const int first = (kIsFixed ? 0 : at.first_key) + (kHasRuns ? 0 : threadIdx.x % 4 * 2);
    UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Type* const start = element(tensor, {at.batch, at.head, at.queries[row], 0});
      UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const int offset = column * (kHasRuns ? kStep : 8), key = first + offset;
        // Sums keep the offsets in the load instructions.
        const auto address = [&](int i) {
          if (kStep == 1 && (kPeriod == 0 || kRepeats))
            return start + first * tensor.stride3 + (offset + i) * tensor.stride3;
          return start + key_index<Tensor>(key + i) * tensor.stride3;
        };
        const auto exists = [&](int i) { return !kIsLast || key + i < at.keys; };
        if (!kIsSingle && Tensor::kWidth > 1 && kStep == 1) {
          words_[row][column] = exists(0) ? *(const Words<Type, 2>*)address(0) : Words<Type, 2>{};
        } else {
          Pair pair = {};
          UNROLL
          for (int i = 0; i < (kIsSingle ? 1 : 2); ++i) {
            if (exists(i)) pair.at[i] = *address(i);
          }
          words_[row][column] = as<Words<Type, 2>>(pair);
        }
      }
    }
  }

  Words<Type, 2> words_[kRows][kColumns];
};
