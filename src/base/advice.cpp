#include "camshaft/advice.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"

namespace camshaft {
namespace {

using core::Ints;

bool fits(std::span<const int64_t> expected, const Ints& shape) {
  return std::equal(expected.begin(), expected.end(), shape.begin(), shape.end(),
                    [](int64_t size, int64_t given) { return size < 0 || size == given; });
}

Ints in_order(size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::string transpose_call(const Ints& order) {
  std::vector<std::string> axes;
  for (const int64_t axis : order) axes.push_back(std::to_string(axis));
  return fmt::format("transpose({})", core::join(axes));
}

/// For an array `x` of the right rank, whose channels belong on axis `first` or the last.
std::string layout_advice(std::span<const int64_t> expected, const Ints& shape, std::string_view x, ptrdiff_t first) {
  for (const bool is_last : {true, false}) {
    Ints order = in_order(shape.size()), moved;
    std::rotate(order.begin() + first, is_last ? order.end() - 1 : order.begin() + first + 1, order.end());
    for (const int64_t axis : order) moved.push_back(shape[axis]);
    if (!fits(expected, moved)) continue;
    // A swap of two axes is both, and channels are usually the fewer.
    if (is_last && std::ssize(shape) == first + 2 && shape[first] < shape.back()) continue;
    return fmt::format("It seems to be {}: pass {}.{}{}", is_last ? "channels-last (NHWC)" : "channels-first (NCHW)", x,
                       transpose_call(order),
                       first == 0 ? "" : fmt::format(", or build with the input layout {}", is_last ? "nhwc" : "nchw"));
  }
  return "";
}

}  // namespace

std::string shape_advice(std::span<const int64_t> expected, std::span<const int64_t> given) {
  const Ints shape(given.begin(), given.end());
  const auto with_axis = [&](size_t axis) {
    Ints longer = shape;
    longer.insert(longer.begin() + static_cast<ptrdiff_t>(axis), 1);
    return longer;
  };
  if (shape.size() + 1 == expected.size()) {
    const bool is_image = shape.size() >= 3;
    if (fits(expected, with_axis(0))) return "It seems to lack the batch axis: pass x[None]";
    if (is_image && expected.back() == 1 && fits(expected, with_axis(shape.size())))
      return "It seems to lack the channel axis: pass x[..., None]";
    if (is_image && expected[1] == 1 && fits(expected, with_axis(1)))
      return "It seems to lack the channel axis: pass x[:, None]";
    return is_image ? layout_advice(expected, with_axis(0), "x[None]", 1) : "";
  }
  if (shape.size() == expected.size() + 1 && shape[0] == 1 && fits(expected, Ints(shape.begin() + 1, shape.end())))
    return "It seems to have a batch axis, which the model lacks: pass x[0]";
  if (shape.size() != expected.size() || shape.size() < 3 || fits(expected, shape)) return "";
  const std::string batched = layout_advice(expected, shape, "x", 1);
  return batched.empty() && shape.size() == 3 ? layout_advice(expected, shape, "x", 0) : batched;
}

std::string kernel_order_advice(std::span<const int64_t> shape) {
  Ints order = in_order(shape.size());
  if (shape.size() > 2) {
    std::rotate(order.begin(), order.end() - 2, order.end());
    std::swap(order[0], order[1]);
  }
  return fmt::format(
      "the kernel of shape {} seems to be in TensorFlow's order; pass np.ascontiguousarray(kernel.{}), or convert it "
      "with camshaft.weights.to_torch (camshaft::weights::to_torch in C++), which a depthwise kernel needs",
      core::to_string(shape), transpose_call(order));
}

bool is_in_tensorflow_order(std::span<const int64_t> shape, std::span<const int64_t> window) {
  if (window.empty() || shape.size() != window.size() + 2) return false;
  const auto is_window = [&](std::span<const int64_t> part) {
    return std::equal(part.begin(), part.end(), window.begin());
  };
  const Ints parts = {core::product(shape.first(window.size())), shape[shape.size() - 2], shape.back()};
  // With one long part, both orders have the same bytes.
  const bool moves = std::count_if(parts.begin(), parts.end(), [](int64_t size) { return size > 1; }) > 1;
  return moves && is_window(shape.first(window.size())) && !is_window(shape.subspan(2));
}

void require_kernel_order(std::span<const int64_t> shape, std::span<const int64_t> window) {
  if (is_in_tensorflow_order(shape, window)) throw Error(kernel_order_advice(shape));
}

}  // namespace camshaft
