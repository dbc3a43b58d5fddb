#include "camshaft/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/memory.h"
#include "base/numeric.h"

namespace camshaft {
namespace core {
namespace {

struct Axis {
  int64_t size = 1, from = 0, to = 0;  // Strides in bytes.
};

template <size_t width>
void copy_plane(const Axis& outer, const Axis& inner, const char* source, char* target) {
  if (inner.from == width && inner.to == width) {
    for (int64_t i = 0; i < outer.size; ++i) {
      std::memcpy(target + i * outer.to, source + i * outer.from, inner.size * width);
    }
    return;
  }
  constexpr int64_t kStrip = 32;  // Keeps a transposing copy's source lines in cache.
  for (int64_t first = 0; first < inner.size; first += kStrip) {
    const int64_t last = std::min(first + kStrip, inner.size);
    for (int64_t i = 0; i < outer.size; ++i) {
      for (int64_t j = first; j < last; ++j) {
        std::memcpy(target + i * outer.to + j * inner.to, source + i * outer.from + j * inner.from, width);
      }
    }
  }
}

void copy_axes(std::span<const Axis> axes, size_t width, const char* source, char* target) {
  if (axes.size() == 2) {
    const auto copy = width == 1   ? copy_plane<1>
                      : width == 2 ? copy_plane<2>
                      : width == 4 ? copy_plane<4>
                                   : copy_plane<8>;
    return copy(axes[0], axes[1], source, target);
  }
  for (int64_t i = 0; i < axes[0].size; ++i) {
    copy_axes(axes.subspan(1), width, source + i * axes[0].from, target + i * axes[0].to);
  }
}

}  // namespace

int64_t product(std::span<const int64_t> shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", to_string(shape));
    empty = empty || size == 0;
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kMostElements)) {
      fail("the shape {} has too many elements to address", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Ints dense_strides(std::span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

bool advance(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t i = index.size(); i-- > 0;) {
    if (++index[i] < shape[i]) return true;
    index[i] = 0;
  }
  return false;
}

void copy_strided(std::span<const int64_t> shape, size_t width, const void* source,
                  std::span<const int64_t> source_strides, void* target, std::span<const int64_t> target_strides) {
  std::array<Axis, 64> axes;  // `product` bounds the number of sizes above 1.
  size_t end = 2;
  if (product(shape) == 0) return;
  const auto step = static_cast<int64_t>(width);
  for (size_t i = 0; i < shape.size(); ++i) {
    const Axis axis{shape[i], source_strides[i] * step, target_strides[i] * step};
    if (axis.size == 1) continue;
    Axis& last = axes[end - 1];
    if (end > 2 && last.from == axis.from * axis.size && last.to == axis.to * axis.size) {
      last = {last.size * axis.size, axis.from, axis.to};
    } else {
      axes[end++] = axis;
    }
  }
  const size_t first = std::min<size_t>(2, end - 2);
  copy_axes(std::span(axes).subspan(first, end - first), width, static_cast<const char*>(source),
            static_cast<char*>(target));
}

}  // namespace core

Tensor::Tensor(DType dtype, std::vector<int64_t> shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_ = core::allocate_host(bytes());
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> data, Memory memory)
    : dtype_(dtype), memory_(memory), size_(core::product(shape)), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor Tensor::copy_of(const TensorView& view) {
  if (view.memory != Memory::host) core::fail("this tensor must be in host memory, but is on the device");
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    core::fail("the strides {} do not match the shape {}", core::to_string(view.strides), core::to_string(view.shape));
  }
  Tensor tensor(view.dtype, view.shape);
  if (view.data == nullptr && tensor.size() > 0) core::fail("the tensor's address is null");
  const core::Ints dense = core::dense_strides(view.shape);
  core::copy_strided(view.shape, size_of(view.dtype), view.data, view.strides.empty() ? dense : view.strides,
                     tensor.data(), dense);
  return tensor;
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  if (core::product(shape) != size_) {
    core::fail("cannot reshape {} to {}: the sizes differ", core::to_string(shape_), core::to_string(shape));
  }
  return {dtype_, std::move(shape), data_, memory_};
}

void Tensor::require_width(size_t width) const {
  if (width != size_of(dtype_)) core::fail("{} elements cannot be read as a type of {} bytes", name_of(dtype_), width);
}

}  // namespace camshaft
