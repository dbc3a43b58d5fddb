// A transposed convolution as ordinary ones: its outputs at each phase of the stride are a convolution of the input
// with some of the taps.
#pragma once

#include "runtime/problem.h"

namespace camshaft::core::cuda::wgmma {

/// Empty unless `problem` is a transposed convolution that splits so.
std::vector<Problem> phases_of(const Problem& problem);

}  // namespace camshaft::core::cuda::wgmma
