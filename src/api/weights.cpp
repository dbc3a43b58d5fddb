#include "camshaft/weights.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/numeric.h"

namespace camshaft::weights {
namespace {

using core::fail;
using core::Ints;
using core::to_string;

void require_rank(std::string_view what, const TensorView& array, size_t least, bool exactly) {
  if (array.shape.size() == least || (array.shape.size() > least && !exactly)) return;
  fail("{} must have {}{} axes, but its shape is {}", what, exactly ? "" : "at least ", least, to_string(array.shape));
}

void require_kernel(const TensorView& kernel, Kernel kind) {
  const bool is_dense = kind == Kernel::dense;
  require_rank(is_dense ? "a dense kernel" : "a convolution's kernel", kernel, is_dense ? 2 : 3, is_dense);
}

void check_bias(const std::optional<TensorView>& bias, const TensorView& kernel, int64_t outputs,
                std::string_view order) {
  if (!bias || bias->shape == Ints{outputs}) return;
  fail(
      "the bias has shape {}, but in {}'s order a kernel of shape {} has {} output channels; check the kernel's kind, "
      "and that it has not been converted already",
      to_string(bias->shape), order, to_string(kernel.shape), outputs);
}

/// `view` with axis `from` moved to the place `to`.
TensorView moved(TensorView view, size_t from, size_t to) {
  if (view.strides.empty()) view.strides = core::dense_strides(view.shape);
  if (view.strides.size() != view.shape.size())
    fail("an array has {} strides for {} axes", view.strides.size(), view.shape.size());
  for (Ints* values : {&view.shape, &view.strides}) {
    const int64_t value = (*values)[from];
    values->erase(values->begin() + static_cast<ptrdiff_t>(from));
    values->insert(values->begin() + static_cast<ptrdiff_t>(to), value);
  }
  return view;
}

/// [height and width together, channels] of what a dense layer of `features` inputs reads.
Ints flattened(const Ints& shape, int64_t features) {
  if (shape.empty() || features == 0 || core::product(shape) != features)
    fail("the kernel takes {} features, but shape {} holds {}", features, to_string(shape), core::product(shape));
  return {features / shape.back(), shape.back()};
}

/// Turns each of PyTorch's four arrays, [gates * units, ...], from one order of gates to the other.
void reorder_gates(Cell cell, const TorchCell& arrays) {
  const int64_t gates = cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1;
  const int64_t rows = gates * arrays.weight_hh.shape()[1];
  for (const Tensor& array : {arrays.weight_ih, arrays.weight_hh, arrays.bias_ih, arrays.bias_hh}) {
    if (array.shape()[0] != rows)
      fail("each array of this layer must have {} gate entries, but one has {}", rows, array.shape()[0]);
    if (cell != Cell::gru) continue;
    // Keras has the update gate first, and PyTorch the reset gate.
    auto* const first = static_cast<char*>(array.data());
    std::swap_ranges(first, first + array.bytes() / 3, first + array.bytes() / 3);
  }
}

Tensor row_of(const Tensor& matrix, size_t row) {
  return Tensor::copy_of(
      {matrix.dtype(), {matrix.shape()[1]}, static_cast<char*>(matrix.data()) + row * matrix.bytes() / 2});
}

Tensor stacked(const Tensor& first, const Tensor& second) {
  Tensor both(first.dtype(), {2, first.size()});
  auto* const to = static_cast<char*>(both.data());
  std::copy_n(static_cast<const char*>(first.data()), first.bytes(), to);
  std::copy_n(static_cast<const char*>(second.data()), first.bytes(), to + first.bytes());
  return both;
}

Tensor summed(const Tensor& first, const Tensor& second) {
  std::vector<double> sums = core::to_doubles(first);
  const std::vector<double> more = core::to_doubles(second);
  std::transform(sums.begin(), sums.end(), more.begin(), sums.begin(), std::plus());
  return core::tensor_of_doubles(first.dtype(), first.shape(), sums);
}

size_t channel_place(const TensorView& images, std::optional<bool> is_batch) {
  require_rank("images", images, 2, false);
  return is_batch.value_or(images.shape.size() > 3) ? 1 : 0;
}

}  // namespace

Tensor to_torch(const TensorView& kernel, Kernel kind, const std::optional<TensorView>& bias) {
  require_kernel(kernel, kind);
  const size_t last = kernel.shape.size() - 1;
  const int64_t inner = kernel.shape[last], outer = kernel.shape[last - 1];
  const int64_t outputs = kind == Kernel::depthwise ? outer * inner : kind == Kernel::transposed ? outer : inner;
  check_bias(bias, kernel, outputs, "TensorFlow");
  if (kind != Kernel::depthwise) return Tensor::copy_of(moved(moved(kernel, last, 0), last, 1));
  const Tensor split = Tensor::copy_of(moved(moved(kernel, last, 0), last, 0));
  Ints shape = split.shape();
  shape[0] = outputs;
  shape[1] = 1;
  return split.reshaped(shape);
}

Tensor to_tensorflow(const TensorView& kernel, Kernel kind, const std::optional<TensorView>& bias, int64_t multiplier) {
  require_kernel(kernel, kind);
  const size_t last = kernel.shape.size() - 1;
  check_bias(bias, kernel, kernel.shape[kind == Kernel::transposed ? 1 : 0], "PyTorch");
  const Tensor converted = Tensor::copy_of(moved(moved(kernel, 1, last), 0, last));
  if (kind != Kernel::depthwise) return converted;
  if (multiplier < 1 || kernel.shape[1] != 1 || kernel.shape[0] % multiplier != 0)
    fail("a depthwise kernel must be [channels * {}, 1, size...], but it is {}", multiplier, to_string(kernel.shape));
  Ints shape = converted.shape();
  shape[last - 1] = kernel.shape[0] / multiplier;
  shape[last] = multiplier;
  return converted.reshaped(shape);
}

Tensor flat_dense_to_torch(const TensorView& kernel, const Ints& shape) {
  require_kernel(kernel, Kernel::dense);
  const int64_t features = kernel.shape[0], outputs = kernel.shape[1];
  const Ints image = flattened(shape, features);
  return to_torch(Tensor::copy_of(kernel).reshaped({image[0], image[1], outputs}).view()).reshaped({outputs, features});
}

Tensor flat_dense_to_tensorflow(const TensorView& kernel, const Ints& shape) {
  require_kernel(kernel, Kernel::dense);
  const int64_t features = kernel.shape[1], outputs = kernel.shape[0];
  const Ints image = flattened(shape, features);
  return to_tensorflow(Tensor::copy_of(kernel).reshaped({outputs, image[1], image[0]}).view())
      .reshaped({features, outputs});
}

TorchCell recurrent_to_torch(Cell cell, const TensorView& kernel, const TensorView& recurrent_kernel,
                             const std::optional<TensorView>& bias) {
  TorchCell arrays{to_torch(kernel, Kernel::dense), to_torch(recurrent_kernel, Kernel::dense), {}, {}};
  const Tensor biases = bias ? Tensor::copy_of(*bias) : Tensor(recurrent_kernel.dtype, {2, recurrent_kernel.shape[1]});
  const Ints& shape = biases.shape();
  if (shape.size() == 1 && cell == Cell::gru) {
    fail(
        "a GRU bias of one row means reset_after=False, which torch.nn.GRU does not compute; camshaft.keras.to_torch "
        "converts such a layer");
  }
  if (shape.size() != 1 && (shape.size() != 2 || shape[0] != 2))
    fail("the bias must have one row or two, but its shape is {}", to_string(shape));
  arrays.bias_ih = shape.size() == 1 ? biases : row_of(biases, 0);
  arrays.bias_hh = shape.size() == 1 ? Tensor(biases.dtype(), shape) : row_of(biases, 1);
  reorder_gates(cell, arrays);
  return arrays;
}

KerasCell recurrent_to_tensorflow(Cell cell, const TensorView& weight_ih, const TensorView& weight_hh,
                                  const TensorView& bias_ih, const TensorView& bias_hh) {
  require_rank("weight_ih", weight_ih, 2, true);
  require_rank("weight_hh", weight_hh, 2, true);
  require_rank("bias_ih", bias_ih, 1, true);
  require_rank("bias_hh", bias_hh, 1, true);
  if (bias_ih.dtype != bias_hh.dtype)
    fail("the biases must have one type, but are {} and {}", name_of(bias_ih.dtype), name_of(bias_hh.dtype));
  const TorchCell arrays{Tensor::copy_of(weight_ih), Tensor::copy_of(weight_hh), Tensor::copy_of(bias_ih),
                         Tensor::copy_of(bias_hh)};
  reorder_gates(cell, arrays);
  return {to_tensorflow(arrays.weight_ih.view(), Kernel::dense), to_tensorflow(arrays.weight_hh.view(), Kernel::dense),
          (cell == Cell::gru ? stacked : summed)(arrays.bias_ih, arrays.bias_hh)};
}

Tensor channels_first(const TensorView& images, std::optional<bool> is_batch) {
  const size_t place = channel_place(images, is_batch);
  return Tensor::copy_of(moved(images, images.shape.size() - 1, place));
}

Tensor channels_last(const TensorView& images, std::optional<bool> is_batch) {
  const size_t place = channel_place(images, is_batch);
  return Tensor::copy_of(moved(images, place, images.shape.size() - 1));
}

}  // namespace camshaft::weights
