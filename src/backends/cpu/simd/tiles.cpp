// The FP32 GEMM microkernels, which also serve convolution and attention.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {

extern const TileLoops tile_loops = kTileLoops<Reals>;

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
