#include "backends/cpu/simd/simd.h"

#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace camshaft::core::cpu {

#define CAMSHAFT_DECLARE_LOOPS(isa)                  \
  namespace isa {                                    \
  extern const ElementwiseLoops elementwise_loops;   \
  extern const TileLoops tile_loops;                 \
  extern const WindowLoops window_loops;             \
  extern const QuantizationLoops quantization_loops; \
  extern const DotLoops dot_loops;                   \
  extern const WinogradLoops winograd_loops;         \
  }
#define CAMSHAFT_SIMD(isa)                                                                                          \
  Simd {                                                                                                            \
#isa, isa::elementwise_loops, isa::tile_loops, isa::window_loops, isa::winograd_loops, isa::quantization_loops, \
        isa::dot_loops                                                                                              \
  }

CAMSHAFT_DECLARE_LOOPS(avx512)
CAMSHAFT_DECLARE_LOOPS(avx2)
CAMSHAFT_DECLARE_LOOPS(portable)

namespace {

#if defined(__x86_64__)
struct Cpuid {
  unsigned a = 0, b = 0, c = 0, d = 0;

  Cpuid(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &a, &b, &c, &d); }
};

bool has_avx_vnni() { return (Cpuid(7, 1).a & (1U << 4)) != 0; }

/// Linux keeps the matrix registers only for a process that has asked.
bool may_use_amx() {
  constexpr unsigned kBf16TileAndInt8 = (1U << 22) | (1U << 24) | (1U << 25);
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return (Cpuid(7, 0).d & kBf16TileAndInt8) == kBf16TileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

/// Adds the instruction sets of one vector width, best first: each extension that the processor has, and then the base.
void add_levels(std::vector<Simd>& found, Simd simd, std::string_view vnni, bool has_vnni, bool has_bf16 = false) {
  const auto add = [&](std::string_view name) { found.emplace_back(simd).name = name; };
  simd.dots.halves_speed = __builtin_cpu_is("intel") ? 0.55 : 1.5;
  simd.dots.speed_without_vnni = __builtin_cpu_is("intel") ? 1 : 1.4;
  if (has_vnni && has_bf16 && may_use_amx()) add("avx512_amx");
  simd.dots.amx = {};
  simd.dots.amx_halves = nullptr;
  if (has_vnni && has_bf16) add("avx512_bf16");
  simd.dots.halves = nullptr;
  if (has_vnni) add(vnni);
  simd.dots.vnni = {};
  simd.dots.vnni_pairs = nullptr;
  simd.dots.vnni_gathered = nullptr;
  add(simd.name);
}
#endif

}  // namespace

std::span<const Simd> supported_simd() {
  static const std::vector<Simd> supported = [] {
    std::vector<Simd> found;
#if defined(__x86_64__)
    const bool has_avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      add_levels(found, CAMSHAFT_SIMD(avx512), "avx512_vnni", __builtin_cpu_supports("avx512vnni"),
                 __builtin_cpu_supports("avx512bf16"));
    }
    if (has_avx2) add_levels(found, CAMSHAFT_SIMD(avx2), "avx2_vnni", has_avx_vnni());
    if (!__builtin_cpu_supports("ssse3")) return found;
#endif
    found.push_back(CAMSHAFT_SIMD(portable));
    return found;
  }();
  return supported;
}

}  // namespace camshaft::core::cpu
