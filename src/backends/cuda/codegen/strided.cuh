// How the general kernels reach tensors of any rank and strides. codegen/step.h builds these structs on the host.
//
// A kernel sorts a tensor's axes into at most three groups, such as batch, row and column, and numbers the positions
// in each group. The source that includes this file defines `Index`, an integer wide enough for those numbers.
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

/// Turns a position in a group of `kRank` axes into an offset.
template <int kRank>
struct Walk {
  Divisor size;
  i64 stride;
  Walk<kRank - 1> outer;

  DEVICE Index operator()(Index position) const {
    const Index inner = size.split(position);
    return inner * Index(stride) + outer(position);
  }
};
template <>
struct Walk<1> {
  i64 stride;
  DEVICE Index operator()(Index position) const { return position * Index(stride); }
};
template <>
struct Walk<0> {
  i64 stride;
  DEVICE Index operator()(Index) const { return 0; }
};

/// How `kWidth` neighbouring positions lie in memory.
enum Access { kScattered, kContiguous, kUniform };

/// It moves `kWidth` elements at a time, at neighbouring positions of group `kAlong`.
template <class T, int kWidth, int kAlong, Access kAccess, int kRank0, int kRank1, int kRank2>
struct Strided {
  using Element = T;
  using Elements = Vec<T, kWidth>;
  static constexpr int width = kWidth;

  T* data;
  Walk<kRank0> walk0;
  Walk<kRank1> walk1;
  Walk<kRank2> walk2;

  DEVICE T* find(At at, Index extra = 0) const {
    return data + (walk0(at.in[0]) + walk1(at.in[1]) + walk2(at.in[2]) + extra);
  }

  DEVICE Elements load(At at, Index extra = 0) const {
    Elements loaded;
    if constexpr (kAccess == kContiguous) {
      loaded = load_vector<kWidth>(find(at, extra));
    } else {
      UNROLL
      for (int e = 0; e < kWidth; ++e) loaded.at[e] = *find(at.plus(kAlong, kAccess == kUniform ? 0 : e), extra);
    }
    return loaded;
  }

  DEVICE void store(At at, const Elements& elements) const {
    if constexpr (kAccess == kContiguous) {
      store_vector(find(at), elements);
    } else {
      UNROLL
      for (int e = 0; e < kWidth; ++e) *find(at.plus(kAlong, e)) = elements.at[e];
    }
  }
};

/// A printed `Expr` with the operands that it loads.
template <class Function, class... Operands>
struct Formula {
  using Result = Wide<typename Function::Result>;
  i64 unused;

  template <class Acc, int kWidth, class... Loaded>
  DEVICE Vec<Result, kWidth> operator()(At, const Vec<Acc, kWidth>& acc, const Loaded&... loaded) const {
    Vec<Result, kWidth> result;
    UNROLL
    for (int e = 0; e < kWidth; ++e) result.at[e] = Function::apply(acc.at[e], widen(loaded.at[e])...);
    return result;
  }
};
template <class Function, class First, class... Rest>
struct Formula<Function, First, Rest...> {
  using Result = Wide<typename Function::Result>;
  First first;
  Formula<Function, Rest...> rest;

  template <class Acc, class... Loaded>
  DEVICE auto operator()(At at, const Acc& acc, const Loaded&... loaded) const {
    return rest(at, acc, loaded..., first.load(at));
  }
};

/// An epilogue with the tensor that it writes.
template <class Epilogue, class Output>
struct Sink {
  static constexpr int width = Output::width;
  using Elements = typename Output::Elements;
  Epilogue epilogue;
  Output output;

  template <class Acc>
  DEVICE Elements finish(At at, const Vec<Acc, width>& acc) const {
    const auto wide = epilogue(at, acc);
    Elements result;
    UNROLL
    for (int e = 0; e < width; ++e) result.at[e] = narrow<typename Output::Element>(wide.at[e]);
    return result;
  }

  template <class Acc>
  DEVICE void store(At at, const Vec<Acc, width>& acc) const {
    output.store(at, finish(at, acc));
  }
};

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
