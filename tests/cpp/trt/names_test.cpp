// The rarer parts of TensorRT's C++ interface compile as programs spell them, and work or name themselves.
#include <gtest/gtest.h>

#include "NvCaffeParser.h"
#include "NvInferPlugin.h"
#include "NvOnnxParser.h"
#include "NvUffParser.h"
#include "NvUtils.h"

namespace {

using namespace nvinfer1;

/// Naming a member that is missing, or whose signature has changed, fails to compile.
template <class Result, class Class, class... Arguments>
constexpr bool returns(Result (Class::*)(Arguments...) noexcept) {
  return true;
}
template <class Result, class Class, class... Arguments>
constexpr bool returns(Result (Class::*)(Arguments...) const noexcept) {
  return true;
}

static_assert(returns<bool>(&ICudaEngine::setWeightStreamingBudgetV2) &&
              returns<int64_t>(&ICudaEngine::getWeightStreamingAutomaticBudget) &&
              returns<const char*>(&ICudaEngine::getAliasedInputTensor) && returns<bool>(&ICudaEngine::isDebugTensor) &&
              returns<int64_t>(&ICudaEngine::getEngineStat) &&
              returns<IRuntimeConfig*>(&ICudaEngine::createRuntimeConfig));
static_assert(returns<bool>(&IExecutionContext::setDebugListener) &&
              returns<bool>(&IExecutionContext::setUnfusedTensorsDebugState) &&
              returns<bool>(&IExecutionContext::setCommunicator) && returns<IRuntime*>(&IRuntime::loadRuntime));
static_assert(returns<bool>(&INetworkDefinition::markDebug) &&
              returns<bool>(&INetworkDefinition::markOutputForShapes) &&
              returns<IBuilder&>(&INetworkDefinition::getBuilder) &&
              returns<IRNNv2Layer*>(&INetworkDefinition::addRNNv2) &&
              returns<IAttention*>(&INetworkDefinition::addAttentionV2) && returns<bool>(&IEinsumLayer::setEquation) &&
              returns<bool>(&IQuantizeLayer::setBlockShape) && returns<void>(&IFillLayer::setAlphaInt64));
static_assert(returns<bool>(&IBuilderConfig::setTilingOptimizationLevel) &&
              returns<const char*>(&IBuilderConfig::getPluginToSerialize) &&
              returns<bool>(&ISerializationConfig::setFlag) && returns<TimingCacheValue>(&ITimingCache::query) &&
              returns<void>(&IPluginRegistry::deregisterLibrary) &&
              returns<TensorLocation>(&IRefitter::getWeightsLocation) &&
              returns<bool>(&nvonnxparser::IParser::supportsModelV2) &&
              returns<bool>(&nvonnxparser::IParser::loadInitializer));
static_assert(sizeof(TimingCacheKey) == 16 && plugin::DetectionOutputParameters{}.isBatchAgnostic &&
              plugin::NMSParameters{true, -1}.backgroundLabelId == -1);
static_assert(std::is_same_v<v_1_0::IProfiler, IProfiler>);

/// TensorRT declares these two without `noexcept`.
struct Overrides final : IOutputAllocator, IDebugListener {
  void* reallocateOutputAsync(const char*, void*, uint64_t, uint64_t, cudaStream_t) override { return nullptr; }
  bool processDebugTensor(const void*, TensorLocation, DataType, const Dims&, const char*, cudaStream_t) override {
    return true;
  }
  void notifyShape(const char*, const Dims&) noexcept override {}
};
static_assert(!std::is_abstract_v<Overrides>);

struct Log final : ILogger {
  void log(Severity, const char* message) noexcept override { text += message; }
  std::string text;
};

TEST(Names, WhatIsAbsentNamesItself) {
  Log log;
  IBuilder builder(log);
  const std::unique_ptr<INetworkDefinition> network(builder.createNetworkV2(0));
  ITensor& x = *network->addInput("x", DataType::kFLOAT, Dims2{1, 1});
  EXPECT_EQ(network->addMoE(x, x, x), nullptr);
  EXPECT_EQ(nvcaffeparser1::ICaffeParser().parse("a", "b", *network, DataType::kFLOAT), nullptr);
  EXPECT_FALSE(nvuffparser::IUffParser().parse("a", *network));
  for (const char* name : {"addMoE", "ICaffeParser::parse", "IUffParser::parse"})
    EXPECT_NE(log.text.find(name), std::string::npos) << name;
}

TEST(Names, APluginResourceIsClonedOnceAndReleasedByItsLastUser) {
  static int released = 0;
  struct Table final : IPluginResource {
    int32_t release() noexcept override {
      ++released;
      return 0;
    }
    IPluginResource* clone() noexcept override { return new Table(); }
  } table;
  IPluginRegistry& registry = *getPluginRegistry();
  IPluginResource* shared = registry.acquirePluginResource("table", &table);
  EXPECT_NE(shared, &table);
  EXPECT_EQ(registry.acquirePluginResource("table", &table), shared);
  for (const int expected : {0, 1}) {
    EXPECT_EQ(registry.releasePluginResource("table"), 0);
    EXPECT_EQ(released, expected);
  }
}

}  // namespace
