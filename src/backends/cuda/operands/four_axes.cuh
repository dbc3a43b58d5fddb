// Tensor access and elementwise maths for the kernels that have their layer's sizes compiled in. operands/tensors.h
// generates the structs.
//
// A tensor has `Type`, `data`, `stride0` to `stride3`, and `kWidth`: how many neighbours on its last axis can be moved
// as one piece. One with fewer than four axes takes the last indices.
//
// An expression works on N neighbours on the last axis. It has `Values<N>`, which `load_early` fills with the constants
// that vary along that axis alone, and `load_late` with its other operands. `apply(acc, values, i)` is result `i`.
// An operand that is a link's result is not loaded: the kernel works it out, and calls `give(values, i, x)`.
#pragma once
#include "primitives/common.cuh"

struct At {
  int i0, i1, i2, i3;
};

template <class Tensor>
DEVICE auto* element(const Tensor& tensor, At at) {
  return tensor.data +
         (at.i0 * tensor.stride0 + at.i1 * tensor.stride1 + at.i2 * tensor.stride2 + at.i3 * tensor.stride3);
}

/// The elements that one instruction moves, when `N` are wanted.
template <int N, class Tensor>
constexpr int kPiece = N < Tensor::kWidth ? N : Tensor::kWidth;

/// `at.i3` is a multiple of `N`.
template <int N, class Tensor>
DEVICE auto load(const Tensor& tensor, At at) {
  using Type = typename Tensor::Type;
  constexpr int kStep = kPiece<N, Tensor>;
  using Piece = Words<Type, kStep>;
  const Type* const first = element(tensor, at);
  Vec<Piece, N / kStep> pieces;
  UNROLL
  for (int i = 0; i < N / kStep; ++i) pieces.at[i] = *(const Piece*)(first + i * kStep * tensor.stride3);
  return as<Vec<Type, N>>(pieces);
}

/// In assembly, because the compiler would store words that it has just computed one by one.
template <class Piece>
DEVICE void store_piece(void* to, const Piece& piece) {
  if constexpr (sizeof(Piece) == 16) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(piece.at[0]), "r"(piece.at[1]),
                 "r"(piece.at[2]), "r"(piece.at[3]));
  } else if constexpr (sizeof(Piece) == 8) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(piece.at[0]), "r"(piece.at[1]));
  } else {
    *(Piece*)to = piece;
  }
}

template <int N, class Tensor>
DEVICE void store(const Tensor& tensor, At at, const Vec<typename Tensor::Type, N>& values) {
  constexpr int kStep = kPiece<N, Tensor>;
  using Piece = Words<typename Tensor::Type, kStep>;
  auto* const first = element(tensor, at);
  const auto pieces = as<Vec<Piece, N / kStep>>(values);
  UNROLL
  for (int i = 0; i < N / kStep; ++i) store_piece(first + i * kStep * tensor.stride3, pieces.at[i]);
}

template <class Type, int N, class Value>
DEVICE Vec<Type, N> narrow_all(const Value (&values)[N]) {
  if constexpr (is_one_of<Type, f16, bf16> && N > 1) {
    Vec<u32, N / 2> pairs;
    UNROLL
    for (int i = 0; i < N / 2; ++i) pairs.at[i] = narrow_pair<Type>(values[2 * i], values[2 * i + 1]);
    return as<Vec<Type, N>>(pairs);
  } else {
    Vec<Type, N> narrowed;
    UNROLL
    for (int i = 0; i < N; ++i) narrowed.at[i] = narrow<Type>(values[i]);
    return narrowed;
  }
}

/// Stores `epilogue` of `acc`, given all of its operands.
template <int N, class Epilogue, class Values, class Tensor, class Acc>
DEVICE void store_result(const Epilogue& epilogue, const Values& values, const Tensor& out, At at,
                         const Acc (&acc)[N]) {
  Wide<typename Tensor::Type> results[N];
  UNROLL
  for (int i = 0; i < N; ++i) results[i] = epilogue.apply(acc[i], values, i);
  store<N>(out, at, narrow_all<typename Tensor::Type>(results));
}

/// Stores a layer's results, and those of the elementwise layer fused after it, its tail. See operands/post_op.h.
template <int N, class Arguments, class Type>
DEVICE void store_with_tail(const Arguments& p, At at, const Vec<Type, N>& values) {
  if constexpr (Arguments::stores_head) store<N>(p.out, at, values);
  if constexpr (Arguments::has_tail) {
    Wide<Type> acc[N];
    UNROLL
    for (int i = 0; i < N; ++i) acc[i] = widen(values.at[i]);
    store_result(p.tail, typename decltype(p.tail)::template Values<N>{}, p.tail_out, at, acc);
  }
}

/// Prefetches the next layer's weights, and waits for the previous kernel. Only constants may be read before it.
template <class Arguments>
DEVICE void await_inputs(const Arguments& p) {
  if (threadIdx.x == 0) prefetch_to_l2(p.next_weights, blockIdx.x, gridDim.x);
  begin_kernel();
}

constexpr DEVICE int tiles_of(int size, int tile) { return (size + tile - 1) / tile; }

/// Divides `index` in place, and gives the remainder.
DEVICE int take_index(u32& index, u32 size) {
  const u32 remainder = index % size;
  index /= size;
  return int(remainder);
}

/// Combines `x` over each aligned group of `kLanes` lanes. All of them get the same bits.
template <int kLanes, class Combine>
DEVICE f32 across_lanes(f32 x, Combine combine) {
  UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
  return x;
}

struct Sum {
  DEVICE f32 operator()(f32 x, f32 y) const { return x + y; }
};
/// It ignores NaN.
struct Largest {
  DEVICE f32 operator()(f32 x, f32 y) const { return fmaxf(x, y); }
};
