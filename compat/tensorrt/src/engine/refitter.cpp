#include <algorithm>

#include "camshaft/transfer.h"
#include "engine/plan.h"

using namespace camshaft::trt;

namespace nvinfer1 {

struct IRefitter::State {
  /// Throws an error that gives a few of the names.
  const NamedWeights& find(const char* name) const {
    const std::string wanted(require_text(name, "the name"));
    if (const auto found = table.find(wanted); found != table.end()) return found->second;
    require_refittable();
    constexpr size_t kMostListed = 8;
    std::vector<std::string> names;
    for (auto entry = table.begin(); entry != table.end() && names.size() < kMostListed; ++entry)
      names.push_back(entry->first);
    fail(R"(the engine has no refittable weights "{}". It has {}, such as "{}")", wanted, table.size(),
         joined(names, R"(", ")"));
  }

  void require_refittable() const {
    if (!engine.isRefittable()) fail("the engine cannot be refitted. Build it with the flag REFIT");
  }

  ICudaEngine engine;
  /// For its names, types and counts, which never change.
  WeightsTable table = {};
  std::map<std::string, camshaft::Tensor> given = {};
};

IRefitter::IRefitter(const ICudaEngine& engine, ILogger& logger)
    : Reporter(logger), mState(std::make_unique<State>(State{engine})) {
  succeeds(*this, "createInferRefitter", [&] {
    mState->require_refittable();
    mState->table = engine.plan().state()->refit_source->weights;
  });
}

IRefitter::~IRefitter() = default;

int32_t IRefitter::getAllWeights(int32_t size, const char** names) const noexcept {
  int32_t count = 0;
  for (const auto& entry : mState->table) {
    if (count < size && names != nullptr) names[count] = entry.first.c_str();
    ++count;
  }
  return count;
}

int32_t IRefitter::getAll(int32_t size, const char** layers, WeightsRole* roles) const noexcept {
  int32_t count = 0;
  for (const auto& entry : mState->table) {
    for (const auto& [layer, role] : entry.second.uses) {
      if (count < size && layers != nullptr) layers[count] = layer.c_str();
      if (count < size && roles != nullptr) roles[count] = role;
      ++count;
    }
  }
  return count;
}

bool IRefitter::setNamedWeights(const char* name, Weights weights, TensorLocation location) noexcept {
  return succeeds(*this, "setNamedWeights", [&] {
    const camshaft::Tensor& old = mState->find(name).values;
    if (weights.type != to_data_type(old.dtype()) || weights.count != old.size()) {
      fail("\"{}\" is {} values of {}, but is given {} of {}", name, old.size(),
           name_of_enum(to_data_type(old.dtype())), weights.count, name_of_enum(weights.type));
    }
    if (weights.values == nullptr) fail("the address for \"{}\" is null", name);
    const bool on_host = location == TensorLocation::kHOST;
    const camshaft::TensorView view{old.dtype(), old.shape(), const_cast<void*>(weights.values),
                                    on_host ? camshaft::Memory::host : camshaft::Memory::device};
    mState->given[name] = on_host ? camshaft::Tensor::copy_of(view)
                                  : camshaft::copy_to_host(mState->engine.plan().engine().device().id, view);
  });
}

bool IRefitter::setWeights(const char* layer, WeightsRole role, Weights weights) noexcept {
  return guarded(*this, "setWeights", false, [&] {
    mState->require_refittable();
    const std::pair use(std::string(require_text(layer, "the layer's name")), role);
    for (const auto& [name, entry] : mState->table) {
      if (std::count(entry.uses.begin(), entry.uses.end(), use) > 0) return setNamedWeights(name.c_str(), weights);
    }
    fail("no layer \"{}\" has refittable weights in the role {}", layer, name_of_enum(role));
  });
}

bool IRefitter::unsetNamedWeights(const char* name) noexcept {
  return name != nullptr && mState->given.erase(name) > 0;
}

Weights IRefitter::getNamedWeights(const char* name) const noexcept {
  const auto found = name != nullptr ? mState->given.find(name) : mState->given.end();
  if (found == mState->given.end()) return {};
  return {to_data_type(found->second.dtype()), found->second.data(), found->second.size()};
}

Weights IRefitter::getWeightsPrototype(const char* name) const noexcept {
  return guarded(*this, "getWeightsPrototype", Weights{DataType::kFLOAT, nullptr, -1}, [&] {
    const camshaft::Tensor& values = mState->find(name).values;
    return Weights{to_data_type(values.dtype()), nullptr, values.size()};
  });
}

bool IRefitter::refitCudaEngine() noexcept {
  return succeeds(*this, "refitCudaEngine", [&] {
    mState->require_refittable();
    if (mState->given.empty()) return;
    mState->engine.plan().refit(mState->given, load_options(*this, mState->engine.allocator()));
    for (const auto& [name, values] : mState->given) mState->table.at(name).values = values;
  });
}

}  // namespace nvinfer1
