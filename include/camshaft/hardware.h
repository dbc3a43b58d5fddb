#pragma once

#include <string>
#include <vector>

#include "camshaft/error.h"

namespace camshaft {

/// What NVIDIA GPUs of a compute capability (86 for 8.6) do quickly, beside FP32: any of "tf32", "fp16", "bf16",
/// "int8", "fp8", "fp16-tensor-cores", "int8-tensor-cores" and "dla". Camshaft does not use a DLA.
CAMSHAFT_API std::vector<std::string> fast_features(int capability);

}  // namespace camshaft
