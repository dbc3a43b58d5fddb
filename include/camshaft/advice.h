// Diagnoses of wrongly shaped arrays, for bindings and wrappers that check shapes themselves.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "camshaft/error.h"

namespace camshaft {

/// The likely slip and its fix, such as a missing batch axis or channels on the wrong side, or "" if there is none.
/// A size of -1 in `expected` takes anything.
CAMSHAFT_API std::string shape_advice(std::span<const int64_t> expected, std::span<const int64_t> given);

/// What to tell one who gave a convolution's kernel of this shape in TensorFlow's order.
CAMSHAFT_API std::string kernel_order_advice(std::span<const int64_t> shape);

/// Whether a kernel's shape shows that it is in TensorFlow's order, so that reading it as PyTorch's would scramble it.
/// `window` is the size that the layer states.
CAMSHAFT_API bool is_in_tensorflow_order(std::span<const int64_t> shape, std::span<const int64_t> window);
/// Throws `kernel_order_advice` if so. Call it where a shaped array becomes a bare pointer and a count.
CAMSHAFT_API void require_kernel_order(std::span<const int64_t> shape, std::span<const int64_t> window);

}  // namespace camshaft
