#pragma once

#include <deque>
#include <variant>

#include "device.h"

namespace trtexec {

/// An input or output, on the host and on the device. An output grows when the context asks it to.
class Buffer final : public IOutputAllocator {
 public:
  Buffer(const Device& device, IExecutionContext& context, std::string name);

  /// Fills an input from a file of raw bytes, or with random values.
  void fill(const std::optional<std::string>& file);
  void transfer() const;
  using Number = std::variant<int64_t, float>;
  std::vector<Number> values() const;

  void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override;
  void notifyShape(const char*, const Dims& shape) noexcept override { dims = shape; }

  const std::string name;
  const bool is_input;
  Dims dims;

 private:
  void reserve(size_t bytes);
  size_t bytes() const;

  const Device& device_;
  const ICudaEngine& engine_;
  DataType type_;
  void *host_ = nullptr, *on_device_ = nullptr;
  size_t capacity_ = 0;
};

/// Gives the context its shapes and buffers.
std::deque<Buffer> bind_buffers(const Device& device, IExecutionContext& context, const Arguments& arguments);

}  // namespace trtexec
