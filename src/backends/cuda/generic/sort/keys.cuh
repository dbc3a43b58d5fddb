// What is sorted, and the keys that it is sorted by.
#pragma once
#include "operands/grouped_axes.cuh"

struct alignas(16) SortEntry {
  u64 key;
  i64 position;

  DEVICE bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// A key that puts values in order, with NaN above infinity.
template <bool kDescending, class Stored>
DEVICE u64 value_key(Stored stored) {
  using T = Wide<Stored>;
  constexpr u64 kSign = 1ull << 63;
  const T x = widen(stored);
  u64 key = is_signed_integer<T> ? u64(x) ^ kSign : u64(x);
  if constexpr (is_float<T>) {
    const u64 bits = x == 0 ? 0 : as<u64>(f64(x));
    key = x != x ? ~0ull : bits & kSign ? ~bits : bits | kSign;
  }
  return kDescending ? ~key : key;
}

constexpr u64 kNoTarget = 1ull << 63;

/// A key that brings together a scatter's updates of one target: its offset.
template <class Indices>
DEVICE u64 target_key(const Indices& indices, At at) {
  Index offset = 0;
  return indices.add_offset(at, offset) ? u64(i64(offset)) : kNoTarget;
}
