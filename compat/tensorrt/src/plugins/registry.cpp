#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "plugins/plugin.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

struct Entry {
  PluginId id;
  IPluginCreatorInterface* creator;
};

struct Entries {
  std::recursive_mutex mutex;
  std::vector<Entry> all;
  /// What each library registered as it was loaded. Its static initialisers will not run a second time.
  std::map<void*, std::vector<Entry>> by_library;
};

/// Never destroyed, since creators leave it during static destruction.
Entries& entries() {
  static auto* const instance = new Entries();
  return *instance;
}

std::string or_empty(const char* text) { return text != nullptr ? text : ""; }

template <class Creator>
Creator* const* creators_of_kind(int32_t* count) {
  thread_local std::vector<Creator*> list;
  const std::lock_guard lock(entries().mutex);
  list.clear();
  for (const Entry& entry : entries().all) {
    if (auto* creator = dynamic_cast<Creator*>(entry.creator)) list.push_back(creator);
  }
  if (count != nullptr) *count = static_cast<int32_t>(list.size());
  return list.data();
}

struct LoggerFinder final : ILoggerFinder {
  ILogger* findLogger() override { return ::getLogger(); }
};

template <class Creator>
void register_listed(void* library, const char* symbol) {
  const auto list = reinterpret_cast<Creator* const* (*)(int32_t&)>(dlsym(library, symbol));
  int32_t count = 0;
  Creator* const* creators = list != nullptr ? list(count) : nullptr;
  for (int32_t i = 0; creators != nullptr && i < count; ++i) {
    getPluginRegistry()->registerCreator(*creators[i], creators[i]->getPluginNamespace());
  }
}

}  // namespace

std::string PluginId::str() const {
  return fmt::format(R"("{}" of version "{}" in namespace "{}")", name, version, space);
}

IPluginCreatorInterface& creator_for(const PluginId& id) {
  if (auto* creator = getPluginRegistry()->getCreator(id.name.c_str(), id.version.c_str(), id.space.c_str()))
    return *creator;
  const std::lock_guard lock(entries().mutex);
  std::vector<std::string> near;
  for (const Entry& entry : entries().all) {
    if (entry.id.name == id.name) near.push_back(entry.id.str());
  }
  fail("no plugin {} is registered{}. Load its library, or register its creator, first", id.str(),
       near.empty() ? "" : ", only " + joined(near, " and "));
}

std::shared_ptr<Plugin> Plugin::deserialize(const PluginId& id, const std::string& layer, ByteReader in) {
  IPluginCreatorInterface& creator = creator_for(id);
  if (auto* v2 = dynamic_cast<IPluginCreator*>(&creator)) return deserialize_v2(*v2, layer, in);
  return deserialize_v3(dynamic_cast<IPluginCreatorV3One&>(creator), layer, in);
}

std::vector<PluginTensorDesc> TensorDescs::plain() const {
  std::vector<PluginTensorDesc> descs;
  for (const DynamicPluginTensorDesc& tensor : all) descs.push_back(tensor.desc);
  return descs;
}

}  // namespace camshaft::trt

namespace nvinfer1 {

bool IPluginRegistry::registerCreator(IPluginCreatorInterface& creator, const char* space) noexcept {
  const std::lock_guard lock(entries().mutex);
  if (getCreator(creator.getPluginName(), creator.getPluginVersion(), space) != nullptr) return false;
  entries().all.push_back(
      {{or_empty(creator.getPluginName()), or_empty(creator.getPluginVersion()), or_empty(space)}, &creator});
  return true;
}

bool IPluginRegistry::deregisterCreator(const IPluginCreatorInterface& creator) noexcept {
  const std::lock_guard lock(entries().mutex);
  return std::erase_if(entries().all, [&](const Entry& entry) { return entry.creator == &creator; }) > 0;
}

IPluginCreatorInterface* IPluginRegistry::getCreator(const char* name, const char* version,
                                                     const char* space) noexcept {
  const std::lock_guard lock(entries().mutex);
  for (const auto& [id, creator] : entries().all) {
    if (id.name == or_empty(name) && id.version == or_empty(version) && id.space == or_empty(space)) return creator;
  }
  return nullptr;
}

IPluginCreator* IPluginRegistry::getPluginCreator(const char* name, const char* version, const char* space) noexcept {
  return dynamic_cast<IPluginCreator*>(getCreator(name, version, space));
}

IPluginCreatorInterface* const* IPluginRegistry::getAllCreators(int32_t* count) const noexcept {
  return creators_of_kind<IPluginCreatorInterface>(count);
}

IPluginCreator* const* IPluginRegistry::getPluginCreatorList(int32_t* count) const noexcept {
  return creators_of_kind<IPluginCreator>(count);
}

void* IPluginRegistry::loadLibrary(const char* path) noexcept {
  return guarded<void*>(*this, "loadLibrary", nullptr, [&] {
    const std::lock_guard lock(entries().mutex);
    const auto earlier = std::ssize(entries().all);
    void* library = dlopen(require_text(path, "the path").data(), RTLD_NOW | RTLD_NODELETE);
    if (library == nullptr) fail("{}", dlerror());
    static LoggerFinder finder;
    if (const auto set = reinterpret_cast<void (*)(ILoggerFinder*)>(dlsym(library, "setLoggerFinder"))) set(&finder);
    register_listed<IPluginCreatorInterface>(library, "getCreators");
    register_listed<IPluginCreator>(library, "getPluginCreators");
    const std::vector<Entry>& all = entries().all;
    const auto added = all.begin() + std::min(earlier, std::ssize(all));
    for (const auto& [id, creator] : entries().by_library.try_emplace(library, added, all.end()).first->second)
      registerCreator(*creator, id.space.c_str());
    return library;
  });
}

void IPluginRegistry::deregisterLibrary(PluginLibraryHandle library) noexcept {
  succeeds(*this, "deregisterLibrary", [&] {
    const std::lock_guard lock(entries().mutex);
    if (!entries().by_library.contains(library)) fail("the handle is not one that loadLibrary gave");
    for (const Entry& entry : entries().by_library[library]) deregisterCreator(*entry.creator);
  });
}

}  // namespace nvinfer1

nvinfer1::IPluginRegistry* getPluginRegistry() noexcept {
  static nvinfer1::IPluginRegistry registry(*getLogger());
  return &registry;
}

bool initLibNvInferPlugins(void* /*logger*/, const char* space) noexcept {
  const std::lock_guard lock(entries().mutex);
  register_builtin_plugins(or_empty(space));
  return true;
}
