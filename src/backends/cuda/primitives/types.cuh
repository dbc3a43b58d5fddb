// Element types and conversions. A tensor holds a type `T`, and arithmetic is carried in `Wide<T>`.
#pragma once

// CAMSHAFT_ARCH stands for `__CUDA_ARCH__` everywhere. It is lower where a GPU is held to an older chip's instructions.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
/// For loops whose unrolled code would cost more to fetch than it saves.
#define ROLLED _Pragma("unroll 1")

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
// clang-format off
struct boolean { u8 bits; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct f8e4m3 { u8 bits; };
struct f8e5m2 { u8 bits; };

template <class... T> struct List { static constexpr int size = sizeof...(T); };
template <int... I> struct Sequence {};
template <int N, int... I> struct Count : Count<N - 1, N - 1, I...> {};
template <int... I> struct Count<0, I...> { using type = Sequence<I...>; };
/// `Sequence<0, ..., N - 1>`.
template <int N> using Indices = typename Count<N>::type;

template <bool kFirst, class A, class B> struct Choice { using type = A; };
template <class A, class B> struct Choice<false, A, B> { using type = B; };
template <bool kFirst, class A, class B> using Choose = typename Choice<kFirst, A, B>::type;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T, class... Any> constexpr bool is_one_of = (is_same<T, Any> || ...);
template <class T> constexpr bool is_narrow_float = is_one_of<T, f16, bf16, f8e4m3, f8e5m2>;
template <class T> constexpr bool is_float = is_narrow_float<T> || is_one_of<T, f32, f64>;
template <class T> constexpr bool is_signed_integer = is_one_of<T, i8, i16, i32, i64>;

template <class T> using Wide = Choose<is_narrow_float<T>, f32, Choose<is_same<T, boolean>, bool, T>>;
/// The unsigned integer of `T`'s width.
template <class T> using Bits = Choose<sizeof(T) == 1, u8, Choose<sizeof(T) == 2, u16, Choose<sizeof(T) == 4, u32, u64>>>;
// clang-format on

/// The same bits as another type.
template <class To, class From>
DEVICE To as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// `N` neighbouring elements, a power of two, moved by the widest instructions.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T at[N];
};

/// Copying a `Vec` of small structs moves them one by one, so these go through whole words.
template <class T, int N>
using Words = Choose<sizeof(T) * N % 4 == 0, Vec<u32, (sizeof(T) * N + 3) / 4>, Choose<sizeof(T) * N == 2, u16, u8>>;
template <int N, class T>
DEVICE Vec<T, N> load_vector(const T* from) {
  const Words<T, N> words = *reinterpret_cast<const Words<T, N>*>(from);
  return as<Vec<T, N>>(words);
}
template <class T, int N>
DEVICE void store_vector(T* to, const Vec<T, N>& vector) {
  *reinterpret_cast<Words<T, N>*>(to) = as<Words<T, N>>(vector);
}

/// The ends of a wide type's range: infinities for floats.
template <class T>
DEVICE T highest() {
  if constexpr (is_float<T>) {
    return T(as<f32>(0x7f800000u));
  } else {
    return T(Bits<T>(~0ull) >> is_signed_integer<T>);
  }
}
template <class T>
DEVICE T lowest() {
  if constexpr (is_float<T>) {
    return -highest<T>();
  } else {
    return is_signed_integer<T> ? T(~Bits<T>(highest<T>())) : T(0);
  }
}

template <class T>
DEVICE T widen(T x) {
  return x;
}
DEVICE bool widen(boolean x) { return x.bits != 0; }
DEVICE f32 widen(f16 x) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
DEVICE f32 widen(bf16 x) { return as<f32>(u32(x.bits) << 16); }
DEVICE f32 widen(f8e5m2 x) { return widen(f16{u16(x.bits << 8)}); }
DEVICE f32 widen(f8e4m3 x) {
  const f32 scaled = widen(f16{u16((x.bits & 0x80) << 8 | (x.bits & 0x7f) << 7)});
  return (x.bits & 0x7f) == 0x7f ? as<f32>(0x7fc00000u) : scaled * 256.f;
}

/// Rounds to an 8-bit float, saturating. `kLargest` is the code of the largest finite value.
template <int kMantissa, int kBias, int kLargest>
DEVICE u8 round_to_8_bits(f32 x) {
  if (x != x) return 0x7f;
  const u32 bits = as<u32>(fabsf(x)), dropped = 23 - kMantissa;
  const u32 normal =
      ((bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped) - ((127 - kBias) << kMantissa);
  const u32 subnormal = __float2uint_rn(fabsf(x) * f32(1 << (kBias - 1 + kMantissa)));
  return u8(min(bits >> 23 > 127 - kBias ? normal : subnormal, u32(kLargest)) | (as<u32>(x) >> 24 & 0x80));
}

/// Rounds to nearest, ties to even.
template <class T>
DEVICE T narrow(Wide<T> x) {
  if constexpr (is_same<T, f16>) {
    f16 y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
  } else if constexpr (is_same<T, bf16>) {
    bf16 y;
#if CAMSHAFT_ARCH >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
#else
    y.bits = x != x ? 0x7fff : (as<u32>(x) + 0x7fff + (as<u32>(x) >> 16 & 1)) >> 16;
#endif
    return y;
  } else if constexpr (is_same<T, f8e4m3>) {
#if CAMSHAFT_ARCH >= 890
    u16 pair;
    // The other half must be zero: where results are packed into words, the compiler does not mask it off.
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(x));
    return {u8(pair)};
#else
    return {round_to_8_bits<3, 7, 0x7e>(x)};
#endif
  } else if constexpr (is_same<T, f8e5m2>) {
    return {round_to_8_bits<2, 15, 0x7b>(x)};
  } else {
    return T{x};
  }
}

/// Two 16-bit floats in a register, `low` first in memory.
template <class T>
DEVICE u32 narrow_pair(f32 low, f32 high) {
#if CAMSHAFT_ARCH >= 800
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 16;
#endif
}

/// `x` as FP32, with the last bit set if it is inexact, so that rounding it again is the same as rounding once.
DEVICE f32 round_to_odd(f64 x) {
  const f32 truncated = __double2float_rz(x);
  return as<f32>(as<u32>(truncated) | u32(f64(truncated) != x));
}

/// The `cast` opcode, from any wide type.
template <class To, class From>
DEVICE Wide<To> cast(From x) {
  if constexpr (is_same<To, boolean>) {
    return x != From(0);
  } else if constexpr (is_narrow_float<To> && sizeof(From) >= 4 && !is_same<From, f32>) {
    return widen(narrow<To>(round_to_odd(f64(x))));
  } else if constexpr (is_narrow_float<To>) {
    return widen(narrow<To>(f32(x)));
  } else if constexpr (is_float<From> && !is_float<To>) {
    if (x != x) return 0;
    return x >= From(highest<To>()) ? highest<To>() : x <= From(lowest<To>()) ? lowest<To>() : To(x);
  } else {
    return To(x);
  }
}
