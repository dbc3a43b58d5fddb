// Sharing what is made from equal bytes, for as long as someone holds it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "base/hash.h"

namespace camshaft::core {

class WeakCache {
 public:
  /// What an earlier call made of `bytes`, if that is still held, or else `make()`, which runs outside the lock.
  template <class Make>
  std::shared_ptr<void> get(std::string_view bytes, Make make) {
    const Digest digest = digest_of(bytes);
    std::unique_lock lock(mutex_);
    if (auto known = entries_[digest].lock()) return known;
    lock.unlock();
    const std::shared_ptr<void> made = make();
    lock.lock();
    std::shared_ptr<void> kept = entries_[digest].lock();  // Another thread may have been quicker.
    if (!kept) {
      kept = made;
      entries_[digest] = made;
    }
    if (entries_.size() > 2 * held_at_last_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      held_at_last_sweep_ = entries_.size();
    }
    lock.unlock();
    return kept;
  }

 private:
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<void>> entries_;
  size_t held_at_last_sweep_ = 0;
};

}  // namespace camshaft::core
