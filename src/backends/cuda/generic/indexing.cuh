// Gather and Scatter.
#pragma once
#include "generic/sort.cuh"

/// The index inputs, each with the size and stride of the axis that it addresses.
template <class... Operands>
struct IndexList {
  FaultReport report;
  DEVICE bool add_offset(At, Index&) const { return true; }
  DEVICE const FaultReport& faults() const { return report; }
};
template <class First, class... Rest>
struct IndexList<First, Rest...> {
  First first;
  i64 size, stride;
  IndexList<Rest...> rest;

  /// False if an axis is empty, so that there is nothing to clamp to.
  DEVICE bool add_offset(At at, Index& offset) const {
    offset += faults().template checked<Index>(first.load(at).at[0], size) * Index(stride);
    return rest.add_offset(at, offset) && size > 0;
  }
  DEVICE const FaultReport& faults() const { return rest.faults(); }
};

/// `Data` has the result's axes, and the strides of those data axes that follow them.
template <class Data, class Indexes, class Out>
struct Gather {
  Data data;
  Indexes indexes;
  Out out;
  i64 count;

  DEVICE void run() const {
    const At at = {thread_number() * Out::width};
    if (at.in[0] >= Index(count)) return;
    Index offset = 0;
    typename Out::Elements loaded = {};
    if (indexes.add_offset(at, offset)) loaded = data.load(at, offset);
    out.store(at, loaded);
  }
};

/// Sort keys that bring together the updates of one target: its offset.
template <class Indexes>
struct TargetKeys {
  static constexpr u64 kNowhere = 1ull << 63;
  Indexes indexes;

  DEVICE u64 operator()(At at) const {
    Index offset = 0;
    return indexes.add_offset(at, offset) ? u64(i64(offset)) : kNowhere;
  }
};

enum Combine { kReplace, kAdd, kMultiply, kSmallest, kLargest };

/// Updates are (row, rival, slice). Only rivals can share a target, and indices are the same across a slice.
/// With each row's rivals sorted, one thread applies all the updates of a target, in their order.
template <class Updates, class Out, Combine kCombine>
struct Scatter {
  SortEntry* sorted;
  Updates updates;
  Out out;
  i64 count;
  Divisor slice, rivals;

  template <class T>
  static DEVICE T combine(T x, T y) {
    if (kCombine == kAdd) return op_add(x, y);
    if (kCombine == kMultiply) return op_mul(x, y);
    return kCombine == kSmallest ? op_min(x, y) : op_max(x, y);
  }

  DEVICE void run() const {
    Index row = thread_number();
    if (row >= Index(count)) return;
    const Index element = slice.split(row), last = rivals.value - 1;
    Index rank = rivals.split(row);
    const SortEntry* entries = sorted + row * rivals.value;
    const u64 key = entries[rank].key;
    if (key == TargetKeys<int>::kNowhere) return;
    auto* target = out.find({row, 0, element}, Index(key));
    const auto update = [&] { return updates.load({row, Index(entries[rank].position), element}).at[0]; };
    if constexpr (kCombine == kReplace) {
      if (rank == last || entries[rank + 1].key != key) *target = update();
    } else if (rank == 0 || entries[rank - 1].key != key) {
      auto value = widen(*target);
      for (; rank <= last && entries[rank].key == key; ++rank) value = combine(value, widen(update()));
      *target = narrow<typename Out::Element>(value);
    }
  }
};
