#include "camshaft/transfer.h"

#include "api/backends.h"
#include "api/state.h"

namespace camshaft {

void copy_to_device(const Engine& engine, const TensorView& source, void* target) {
  using Direction = core::Queue::Direction;
  const size_t bytes = core::product(source.shape) * size_of(source.dtype);
  if (bytes == 0) return;
  const std::unique_ptr<core::Queue> queue = engine.impl().compiled->backends.device->queue();
  const core::QueueScope scope(*queue);
  queue->copy(target, source.data, bytes, source.memory == Memory::host ? Direction::to_device : Direction::on_device);
  queue->synchronize();
}

Tensor copy_to_host(const std::string& device, const TensorView& source) {
  const LoadOptions options{.device = device, .threads = 1};
  core::Monitor monitor(options);
  const std::shared_ptr<const core::Backend> backend = core::open_backends(options, monitor).device;
  const std::unique_ptr<core::Queue> queue = backend->queue();
  const core::QueueScope scope(*queue, std::optional<void*>(nullptr));
  return core::download(*backend, *queue, source);
}

}  // namespace camshaft
