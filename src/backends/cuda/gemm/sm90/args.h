// The wgmma kernels' parameters, for the host.
#pragma once

#include "backends/cuda/driver/launch.h"
#include "backends/cuda/driver/tensor_map.h"

namespace camshaft::core::cuda::wgmma {
#include "backends/cuda/gemm/sm90/args.cuh"
}  // namespace camshaft::core::cuda::wgmma
