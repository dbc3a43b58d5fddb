// The wgmma kernels' parameters, for the host.
#pragma once

#include "backends/cuda/launch.h"
#include "backends/cuda/tensor_map.h"

namespace camshaft::core::cuda::wgmma {
#include "backends/cuda/kernels/wgmma_args.cuh"
}  // namespace camshaft::core::cuda::wgmma
