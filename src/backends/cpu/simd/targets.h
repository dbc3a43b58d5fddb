// Chooses Highway's targets. It comes before any of Highway's headers.
#pragma once

#if defined(__x86_64__)
// The portable code needs SSSE3, the least that Highway has vectors for.
#define HWY_BASELINE_TARGETS HWY_SSSE3
#define CAMSHAFT_SIMD_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSSE3)
#define HWY_DISABLED_TARGETS (~CAMSHAFT_SIMD_TARGETS)
#else
// The loops keep vectors in arrays, which scalable ones do not allow, and need at least four lanes.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#define HWY_BROKEN_EMU128 0
#define HWY_COMPILE_ONLY_STATIC
#endif
