// ONNX Runtime's mixtures of experts.
#pragma once

#include "import/onnx/call.h"

namespace camshaft::core::onnx {

Results mixture_of_experts(Call& c);
Results quantized_mixture_of_experts(Call& c);

}  // namespace camshaft::core::onnx
