// The algorithm selector and the timing cache.
#pragma once

#include "camshaft_trt/types.h"

namespace camshaft {
class TimingCache;
}

namespace nvinfer1 {

/// A fused layer's operand, with its axes in the layer's own order: convolutions and pooling are channels-last.
class IAlgorithmIOInfo {
 public:
  IAlgorithmIOInfo(DataType type, Dims const& strides) : mType(type), mStrides(strides) {}

  DataType getDataType() const noexcept { return mType; }
  Dims getStrides() const noexcept { return mStrides; }
  TensorFormat getTensorFormat() const noexcept { return TensorFormat::kLINEAR; }
  int64_t getVectorizedDim() const noexcept { return -1; }
  int64_t getComponentsPerElement() const noexcept { return 1; }

 private:
  DataType mType;
  Dims mStrides;
};

class IAlgorithmVariant {
 public:
  IAlgorithmVariant(int64_t implementation, int64_t tactic) : mImplementation(implementation), mTactic(tactic) {}

  int64_t getImplementation() const noexcept { return mImplementation; }
  int64_t getTactic() const noexcept { return mTactic; }

 private:
  int64_t mImplementation, mTactic;
};

/// Tensor indices here and in `IAlgorithm` count the inputs, then the outputs.
class IAlgorithmContext {
 public:
  /// `shapes` has the least, optimum and greatest of each tensor in turn.
  IAlgorithmContext(std::string name, int32_t inputs, std::vector<Dims> shapes)
      : mName(std::move(name)), mInputs(inputs), mShapes(std::move(shapes)) {}

  char const* getName() const noexcept { return mName.c_str(); }
  int32_t getNbInputs() const noexcept { return mInputs; }
  int32_t getNbOutputs() const noexcept { return static_cast<int32_t>(mShapes.size() / 3) - mInputs; }
  Dims getDimensions(int32_t index, OptProfileSelector which) const noexcept {
    bool const exists = index >= 0 && index < mInputs + getNbOutputs();
    return exists ? mShapes[3 * index + static_cast<int32_t>(which)] : Dims{-1, {}};
  }

 private:
  std::string mName;
  int32_t mInputs;
  std::vector<Dims> mShapes;
};

class IAlgorithm {
 public:
  IAlgorithm(IAlgorithmVariant variant, float milliseconds, size_t workspace, std::vector<IAlgorithmIOInfo> tensors)
      : mVariant(variant), mMilliseconds(milliseconds), mWorkspace(workspace), mTensors(std::move(tensors)) {}

  IAlgorithmVariant const& getAlgorithmVariant() const noexcept { return mVariant; }
  float getTimingMSec() const noexcept { return mMilliseconds; }
  size_t getWorkspaceSize() const noexcept { return mWorkspace; }
  IAlgorithmIOInfo const& getAlgorithmIOInfo(int32_t index) const noexcept { return mTensors.at(index); }
  IAlgorithmIOInfo const* getAlgorithmIOInfoByIndex(int32_t index) const noexcept {
    return static_cast<size_t>(index) < mTensors.size() ? &mTensors[index] : nullptr;
  }

 private:
  IAlgorithmVariant mVariant;
  float mMilliseconds;
  size_t mWorkspace;
  std::vector<IAlgorithmIOInfo> mTensors;
};

class IAlgorithmSelector : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IAlgorithmSelector")
  /// Writes the positions of the choices that may be used, and returns their number. None means any.
  virtual int32_t selectAlgorithms(IAlgorithmContext const& context, IAlgorithm const* const* choices,
                                   int32_t nbChoices, int32_t* selection) noexcept = 0;
  virtual void reportAlgorithms(IAlgorithmContext const* const* contexts, IAlgorithm const* const* choices,
                                int32_t count) noexcept = 0;
};

struct TimingCacheKey {
  uint8_t data[16];
};

struct TimingCacheValue {
  uint64_t tacticHash;
  float timingMSec;
  static constexpr uint64_t kINVALID_TACTIC_HASH = UINT64_MAX;
};

/// Its entries name their device, so caches from different devices never clash.
class TENSORRTAPI ITimingCache {
 public:
  explicit ITimingCache(std::shared_ptr<camshaft::TimingCache> entries) : entries(std::move(entries)) {}

  IHostMemory* serialize() const noexcept;
  bool combine(ITimingCache const& other, bool ignoreMismatch) noexcept;
  bool reset() noexcept;

  /// The entries that builds with kEDITABLE_TIMING_CACHE have made. It writes at most `capacity`, and counts all.
  int64_t queryKeys(TimingCacheKey* keys, int64_t capacity) const noexcept;
  TimingCacheValue query(TimingCacheKey const& key) const noexcept;
  /// False unless the key is there, and the tactic is one that the verbose log listed for it.
  bool update(TimingCacheKey const& key, TimingCacheValue const& value) noexcept;

  std::shared_ptr<camshaft::TimingCache> entries;
};

}  // namespace nvinfer1
