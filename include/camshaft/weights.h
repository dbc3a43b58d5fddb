// Weights and images between TensorFlow's order and that of PyTorch and TensorRT.
// Arguments are on the host, of any type and strides. Results are dense copies.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft::weights {

enum class Kernel : uint8_t {
  conv,        ///< [size..., in / groups, out] in TensorFlow, and [out, in / groups, size...] in PyTorch.
  transposed,  ///< [size..., out, in] and [in, out, size...].
  depthwise,   ///< [size..., in, multiplier] and [in * multiplier, 1, size...].
  dense,       ///< [in, out] and [out, in].
};

/// A bias needs no conversion. One given here is checked against the kernel's output channels.
CAMSHAFT_API Tensor to_torch(const TensorView& kernel, Kernel kind = Kernel::conv,
                             const std::optional<TensorView>& bias = {});
/// `multiplier` is a depthwise kernel's outputs for each input channel.
CAMSHAFT_API Tensor to_tensorflow(const TensorView& kernel, Kernel kind = Kernel::conv,
                                  const std::optional<TensorView>& bias = {}, int64_t multiplier = 1);

/// The kernel of a Dense after a Flatten of `shape`, which is [size..., channels], for a channels-first flatten.
CAMSHAFT_API Tensor flat_dense_to_torch(const TensorView& kernel, const std::vector<int64_t>& shape);
/// The inverse, with the same channels-last `shape`.
CAMSHAFT_API Tensor flat_dense_to_tensorflow(const TensorView& kernel, const std::vector<int64_t>& shape);

enum class Cell : uint8_t { rnn, gru, lstm };

struct TorchCell {
  Tensor weight_ih, weight_hh, bias_ih, bias_hh;
};
struct KerasCell {
  Tensor kernel, recurrent_kernel, bias;
};

/// PyTorch's GRU is Keras's with reset_after=True, whose bias has two rows. A GRU's bias of one row is refused.
CAMSHAFT_API TorchCell recurrent_to_torch(Cell cell, const TensorView& kernel, const TensorView& recurrent_kernel,
                                          const std::optional<TensorView>& bias = {});
CAMSHAFT_API KerasCell recurrent_to_tensorflow(Cell cell, const TensorView& weight_ih, const TensorView& weight_hh,
                                               const TensorView& bias_ih, const TensorView& bias_hh);

/// [H, W, C] as [C, H, W], or [N, size..., C] as [N, C, size...]. Three axes are one image unless `is_batch` is set.
CAMSHAFT_API Tensor channels_first(const TensorView& images, std::optional<bool> is_batch = {});
CAMSHAFT_API Tensor channels_last(const TensorView& images, std::optional<bool> is_batch = {});

}  // namespace camshaft::weights
