// The size of the channel blocks in a file that ONNX Runtime saved at its highest optimisation level.
#pragma once

#include "import/onnx/scope.h"

namespace camshaft::core::onnx {

/// 8 or 16. The file does not record it, and the wrong one gives wrong results. So this throws unless the file's
/// shapes or weights show it, $CAMSHAFT_NCHWC_BLOCK states it, or no result depends on it.
int64_t find_block_size(Import& import);

}  // namespace camshaft::core::onnx
