#include "backends/cpu/simd/simd.h"

#include <vector>

namespace camshaft::core::cpu {

#define CAMSHAFT_DECLARE_LOOPS(isa)                \
  namespace isa {                                  \
  extern const ElementwiseLoops elementwise_loops; \
  extern const TileLoops tile_loops;               \
  extern const WindowLoops window_loops;           \
  extern const IntegerLoops integer_loops;         \
  extern const WinogradLoops winograd_loops;       \
  }
#define CAMSHAFT_SIMD(isa) \
  Simd { #isa, isa::elementwise_loops, isa::tile_loops, isa::window_loops, isa::winograd_loops, isa::integer_loops }

CAMSHAFT_DECLARE_LOOPS(avx512)
CAMSHAFT_DECLARE_LOOPS(avx2)
CAMSHAFT_DECLARE_LOOPS(portable)

std::span<const Simd> supported_simd() {
  static const std::vector<Simd> supported = [] {
    std::vector<Simd> found;
#if defined(__x86_64__)
    const bool has_avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      found.push_back(CAMSHAFT_SIMD(avx512));
      if (!__builtin_cpu_supports("avx512vnni")) found.back().integers = {found.back().integers.pairs};
    }
    if (has_avx2) found.push_back(CAMSHAFT_SIMD(avx2));
    if (!__builtin_cpu_supports("ssse3")) return found;
#endif
    found.push_back(CAMSHAFT_SIMD(portable));
    return found;
  }();
  return supported;
}

}  // namespace camshaft::core::cpu
