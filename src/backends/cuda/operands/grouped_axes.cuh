// How the general kernels reach tensors of any rank and strides. operands/tensors.h generates the structs.
//
// A kernel sorts a tensor's axes into at most three groups, such as batch, row and column, and numbers the positions
// in each group. `Index`, which is defined before this file, is wide enough for those numbers. A thread takes a
// tensor's `kWidth` neighbouring positions of group `kAlong` at a time. Expressions are as in four_axes.cuh.
#pragma once
#include "primitives/common.cuh"

/// A position in each group.
struct At {
  Index in[3];

  DEVICE At plus(int group, Index steps) const {
    At moved = *this;
    moved.in[group] += steps;
    return moved;
  }
};

template <class Tensor>
DEVICE auto* element(const Tensor& tensor, At at, Index extra = 0) {
  return tensor.data + (tensor.offset0(at.in[0]) + tensor.offset1(at.in[1]) + tensor.offset2(at.in[2]) + extra);
}

template <int N = 1, class Tensor>
DEVICE auto load(const Tensor& tensor, At at, Index extra = 0) {
  static_assert(N == Tensor::kWidth);
  Vec<typename Tensor::Type, N> loaded;
  if constexpr (Tensor::kContiguous) {
    loaded = load_vector<N>(element(tensor, at, extra));
  } else {
    UNROLL
    for (int i = 0; i < N; ++i)
      loaded.at[i] = *element(tensor, at.plus(Tensor::kAlong, Tensor::kUniform ? 0 : i), extra);
  }
  return loaded;
}

template <class Tensor>
DEVICE void store(const Tensor& tensor, At at, const Vec<typename Tensor::Type, Tensor::kWidth>& values) {
  if constexpr (Tensor::kContiguous) {
    store_vector(element(tensor, at), values);
  } else {
    UNROLL
    for (int i = 0; i < Tensor::kWidth; ++i) *element(tensor, at.plus(Tensor::kAlong, i)) = values.at[i];
  }
}

/// An expression's results, given its `acc` for each.
template <int N, class Expression, class Acc = int>
DEVICE auto evaluate(const Expression& expression, At at, const Vec<Acc, N>& acc = {}) {
  typename Expression::template Values<N> values;
  expression.load_late(values, at);
  Vec<typename Expression::Result, N> results;
  UNROLL
  for (int i = 0; i < N; ++i) results.at[i] = expression.apply(acc.at[i], values, i);
  return results;
}

/// What `p.epilogue` makes of `acc`, in the type of `p.out`.
template <class Arguments, class Acc, int N>
DEVICE auto finish(const Arguments& p, At at, const Vec<Acc, N>& acc) {
  using Stored = typename Arguments::out_type::Type;
  const auto wide = evaluate(p.epilogue, at, acc);
  Vec<Stored, N> results;
  UNROLL
  for (int i = 0; i < N; ++i) results.at[i] = narrow<Stored>(wide.at[i]);
  return results;
}

template <class Arguments, class Acc, int N>
DEVICE void store_result(const Arguments& p, At at, const Vec<Acc, N>& acc) {
  store(p.out, at, finish(p, at, acc));
}

/// The thread's number in the grid.
DEVICE Index thread_number() { return Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x); }

/// `value` as the warp's lane `lane` holds it. Every lane takes part.
template <class T>
DEVICE T from_lane(const T& value, int lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  UNROLL
  for (u32& word : words) word = __shfl_sync(~0u, word, lane);
  T result;
  memcpy(&result, words, sizeof(T));
  return result;
}
