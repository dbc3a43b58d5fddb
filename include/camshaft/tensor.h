#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "camshaft/error.h"

namespace camshaft {

/// Element types. Plans store these numbers, so new types go at the end.
enum class DType : uint8_t { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2 };

CAMSHAFT_API size_t size_of(DType dtype);
/// NumPy's name, such as "float32".
CAMSHAFT_API std::string_view name_of(DType dtype);
CAMSHAFT_API DType dtype_named(std::string_view name);

/// Where an address points. On the CPU back end the two are the same memory.
enum class Memory : uint8_t { host, device };

/// An array that somebody else owns.
struct TensorView {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  void* data = nullptr;
  Memory memory = Memory::host;
  std::vector<int64_t> strides = {};  ///< In elements, of any sign. Empty means dense and row-major.
};

/// A dense, row-major array. Copies share their elements.
class CAMSHAFT_API Tensor {
 public:
  Tensor() = default;
  /// Allocates zeroed host memory.
  Tensor(DType dtype, std::vector<int64_t> shape);
  /// Uses `data`, and keeps its owner alive.
  Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> data, Memory memory = Memory::host);
  /// A dense copy of host memory.
  static Tensor copy_of(const TensorView& view);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  Memory memory() const { return memory_; }
  int64_t size() const { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * size_of(dtype_); }
  void* data() const { return data_.get(); }
  const std::shared_ptr<void>& storage() const { return data_; }
  TensorView view() const { return {dtype_, shape_, data_.get(), memory_}; }
  /// The same elements under another shape of the same size.
  Tensor reshaped(std::vector<int64_t> shape) const;

  /// The elements. `T` must have the element type's width.
  template <class T>
  std::span<T> as() const {
    require_width(sizeof(T));
    return {static_cast<T*>(data_.get()), static_cast<size_t>(size_)};
  }

 private:
  void require_width(size_t width) const;

  DType dtype_ = DType::f32;
  Memory memory_ = Memory::host;
  int64_t size_ = 0;
  std::vector<int64_t> shape_;
  std::shared_ptr<void> data_;
};

}  // namespace camshaft
