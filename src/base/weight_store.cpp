#include "base/weight_store.h"

#include <atomic>
#include <map>
#include <mutex>

#include "base/file.h"
#include "base/huge_pages.h"
#include "base/memory.h"
#include "base/settings.h"

namespace camshaft::core {
namespace {

/// A smaller tensor is not worth a file.
constexpr size_t kLeastSpilledBytes = size_t{1} << 20;

std::atomic<size_t> held_bytes = 0;

/// The deleter of a stored tensor on the heap.
struct Held {
  Tensor tensor;

  void operator()(void* /*data*/) {
    held_bytes -= tensor.bytes();
    tensor = {};  // A deleter lives on for as long as any weak pointer does.
  }
};

Tensor store(const Tensor& tensor, size_t most_held_bytes) {
  const Blob* blob = blob_of(tensor);
  if ((blob != nullptr && blob->is_temporary()) || std::get_deleter<Held>(tensor.storage()) != nullptr) return tensor;
  if (tensor.bytes() >= kLeastSpilledBytes && held_bytes + tensor.bytes() > most_held_bytes) {
    if (const std::optional<Blob> copy = Blob::temporary(bytes_of(tensor))) {
      evict(tensor);
      return copy->tensor(tensor.dtype(), tensor.shape(), copy->bytes());
    }
  }
  const Tensor own = on_huge_pages(tensor);
  held_bytes += own.bytes();
  return {own.dtype(), own.shape(), {own.data(), Held{own}}};
}

}  // namespace

size_t large_model_bytes() { return size_setting("CAMSHAFT_LARGE_MODEL_MIB", 1024); }

Tensor stored(const Tensor& tensor) { return store(tensor, large_model_bytes()); }
Tensor spilled(const Tensor& tensor) { return store(tensor, 0); }

std::shared_ptr<void> shared_layout(const Tensor& constant, const std::string& layout,
                                    const std::function<std::shared_ptr<void>()>& make) {
  // A weak pointer tells the constant from a later one at the same address.
  using Layouts = std::map<std::weak_ptr<void>, std::map<std::string, std::weak_ptr<void>>, std::owner_less<>>;
  static auto* const layouts = new Layouts;
  static std::mutex mutex;
  static size_t held_at_last_sweep = 0;
  const std::string key = fmt::format("{} {} {}", constant.data(), constant.bytes(), layout);
  std::unique_lock lock(mutex);
  if (std::shared_ptr<void> known = (*layouts)[constant.storage()][key].lock()) return known;
  lock.unlock();
  std::shared_ptr<void> made = make();
  lock.lock();
  if (layouts->size() > 2 * held_at_last_sweep) {
    std::erase_if(*layouts, [](const auto& entry) { return entry.first.expired(); });
    held_at_last_sweep = layouts->size();
  }
  std::weak_ptr<void>& entry = (*layouts)[constant.storage()][key];
  if (std::shared_ptr<void> quicker = entry.lock()) return quicker;
  entry = made;
  return made;
}

}  // namespace camshaft::core
