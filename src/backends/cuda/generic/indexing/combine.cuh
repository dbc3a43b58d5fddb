// How a Scatter joins an update to what is there.
#pragma once

/// As `ops::Scatter::Combine`.
enum Combine { kReplace, kAdd, kMultiply, kSmallest, kLargest };

template <class T>
DEVICE T combine(T x, T y) {
  if (kCombine == kAdd) return op_add(x, y);
  if (kCombine == kMultiply) return op_mul(x, y);
  return kCombine == kSmallest ? op_min(x, y) : op_max(x, y);
}
