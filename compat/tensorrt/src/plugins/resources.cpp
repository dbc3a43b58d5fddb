// What plugins get from their context, and what they share through the registry.
#include <mutex>

#include "plugins/plugin.h"
#include "support/device.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

thread_local ContextResources* attaching = nullptr;

struct SharedResources {
  struct Entry {
    std::unique_ptr<IPluginResource> resource;
    int64_t users = 0;
  };

  std::recursive_mutex mutex;
  std::map<std::string, Entry> by_key;
};

/// Never destroyed, since plugins release theirs during static destruction.
SharedResources& shared_resources() {
  static auto* const instance = new SharedResources();
  return *instance;
}

}  // namespace

Context ContextResources::make_context(const Engine& engine) {
  attaching = this;
  const std::shared_ptr<void> restore(nullptr, [](void*) { attaching = nullptr; });
  return engine.context();
}

ContextResources& ContextResources::current() {
  static ContextResources defaults;
  return attaching != nullptr ? *attaching : defaults;
}

IGpuAllocator* ContextResources::getGpuAllocator() const noexcept {
  return allocator_ != nullptr ? allocator_ : &default_allocator();
}

}  // namespace camshaft::trt

namespace nvinfer1 {

IPluginResource* IPluginRegistry::acquirePluginResource(const char* key, IPluginResource* resource) noexcept {
  return guarded<IPluginResource*>(*this, "acquirePluginResource", nullptr, [&] {
    const std::string name(require_text(key, "the key"));
    auto& [mutex, by_key] = shared_resources();
    const std::lock_guard lock(mutex);
    if (!by_key.contains(name)) {
      std::unique_ptr<IPluginResource> clone(resource != nullptr ? resource->clone() : nullptr);
      if (!clone) fail("the resource for \"{}\" is null, or its clone is", name);
      by_key[name].resource = std::move(clone);
    }
    ++by_key[name].users;
    return by_key[name].resource.get();
  });
}

int32_t IPluginRegistry::releasePluginResource(const char* key) noexcept {
  return guarded(*this, "releasePluginResource", -1, [&] {
    const std::string name(require_text(key, "the key"));
    auto& [mutex, by_key] = shared_resources();
    const std::lock_guard lock(mutex);
    if (!by_key.contains(name)) fail("no resource has the key \"{}\"", name);
    if (--by_key[name].users > 0) return 0;
    return by_key.extract(name).mapped().resource->release();
  });
}

}  // namespace nvinfer1
