#pragma once

#include "camshaft_trt/runtime.h"

namespace nvinfer1 {

/// Gives other weights to an engine that was built with kREFIT. Its contexts use them from their next run.
/// The lists return their full length, and write at most `size` items.
class TENSORRTAPI IRefitter : public camshaft::trt::Reporter {
 public:
  IRefitter(ICudaEngine const& engine, ILogger& logger);
  ~IRefitter();
  void destroy() noexcept { delete this; }

  int32_t getAllWeights(int32_t size, char const** names) const noexcept;
  int32_t getAll(int32_t size, char const** layers, WeightsRole* roles) const noexcept;
  /// None, since the engine keeps all its weights.
  int32_t getMissingWeights(int32_t, char const**) const noexcept { return 0; }
  int32_t getMissing(int32_t, char const**, WeightsRole*) const noexcept { return 0; }

  /// These copy the values, whose type and count must be as they were.
  bool setNamedWeights(char const* name, Weights weights, TensorLocation location = TensorLocation::kHOST) noexcept;
  bool setWeights(char const* layer, WeightsRole role, Weights weights) noexcept;
  bool unsetNamedWeights(char const* name) noexcept;
  /// Empty unless they have been set.
  Weights getNamedWeights(char const* name) const noexcept;
  /// The type and count. For an unknown name the count is -1.
  Weights getWeightsPrototype(char const* name) const noexcept;

  /// Where the refitter's copy is.
  TensorLocation getWeightsLocation(char const*) const noexcept { return TensorLocation::kHOST; }

  // An engine keeps the ranges that it was built with.
  bool setDynamicRange(char const*, float, float) noexcept { return refuse("IRefitter::setDynamicRange"); }
  float getDynamicRangeMin(char const*) const noexcept { return refuse("IRefitter::getDynamicRangeMin"); }
  float getDynamicRangeMax(char const*) const noexcept { return refuse("IRefitter::getDynamicRangeMax"); }
  int32_t getTensorsWithDynamicRange(int32_t, char const**) const noexcept { return 0; }

  /// If it fails, the engine is as it was.
  bool refitCudaEngine() noexcept;
  /// It waits for the result.
  bool refitCudaEngineAsync(cudaStream_t) noexcept { return refitCudaEngine(); }
  CAMSHAFT_TRT_IGNORED(int32_t, MaxThreads, max_threads, 1)
  CAMSHAFT_TRT_IGNORED(bool, WeightsValidation, weights_validation, true)

 private:
  struct State;
  std::unique_ptr<State> mState;
};

inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return new IRefitter(engine, logger);
}

}  // namespace nvinfer1
