// Plugins written in C++, on the CPU, where their kernels can be plain loops.
#include "camshaft/plugin.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "NvInfer.h"
#include "camshaft/engine.h"

namespace {

using namespace nvinfer1;
using Floats = std::vector<float>;

int live_plugins = 0;

struct Counted {
  Counted() { ++live_plugins; }
  Counted(const Counted&) : Counted() {}
  ~Counted() { --live_plugins; }
};

/// Sums `width` neighbours. It has static shapes, as most plugins written for TensorRT 8 do.
struct RowSum final : IPluginV2IOExt, Counted {
  int64_t width = 0, rows = 0;

  const char* getPluginType() const noexcept override { return "RowSum"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(const char*) noexcept override {}
  int32_t getNbOutputs() const noexcept override { return 1; }
  Dims getOutputDimensions(int32_t, const Dims* in, int32_t) noexcept override { return {1, {in->d[0]}}; }
  DataType getOutputDataType(int32_t, const DataType*, int32_t) const noexcept override { return DataType::kFLOAT; }
  bool supportsFormatCombination(int32_t i, const PluginTensorDesc* all, int32_t, int32_t) const noexcept override {
    return all[i].type == DataType::kFLOAT && all[i].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const PluginTensorDesc* in, int32_t, const PluginTensorDesc*, int32_t) noexcept override {
    rows = in->dims.d[0];
    width = in->dims.d[1];
  }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getWorkspaceSize(int32_t batch) const noexcept override { return batch * rows * sizeof(float); }
  int32_t enqueue(int32_t batch, const void* const* in, void* const* out, void* workspace,
                  cudaStream_t) noexcept override {
    auto* sums = static_cast<float*>(workspace);
    std::fill_n(sums, batch * rows, 0);
    for (int64_t i = 0; i < batch * rows * width; ++i) sums[i / width] += static_cast<const float*>(in[0])[i];
    std::copy_n(sums, batch * rows, static_cast<float*>(out[0]));
    return 0;
  }
  size_t getSerializationSize() const noexcept override { return 2 * sizeof(int64_t); }
  void serialize(void* buffer) const noexcept override {
    std::memcpy(buffer, std::array{width, rows}.data(), getSerializationSize());
  }
  void destroy() noexcept override { delete this; }
  IPluginV2Ext* clone() const noexcept override { return new RowSum(*this); }
};

struct RowSumCreator final : IPluginCreator {
  const char* getPluginName() const noexcept override { return "RowSum"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(const char*) noexcept override {}
  const PluginFieldCollection* getFieldNames() noexcept override { return nullptr; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection*) noexcept override { return new RowSum(); }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t) noexcept override {
    auto* plugin = new RowSum();
    plugin->width = static_cast<const int64_t*>(data)[0];
    plugin->rows = static_cast<const int64_t*>(data)[1];
    return plugin;
  }
};

/// Adds its field and its tactic to a vector.
struct Offset final : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime, Counted {
  explicit Offset(float amount) : amount(amount) {}
  float amount;
  int32_t tactic = 0;
  PluginField field{"amount", &amount, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields{1, &field};

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    return static_cast<IPluginV3OneRuntime*>(this);
  }
  IPluginV3* clone() noexcept override { return new Offset(amount); }
  IPluginV3* attachToContext(IPluginResourceContext* resources) noexcept override {
    IGpuAllocator& allocator = *resources->getGpuAllocator();
    void* memory = allocator.allocate(16, 256, 0);
    return memory != nullptr && allocator.deallocate(memory) ? clone() : nullptr;
  }
  const char* getPluginName() const noexcept override { return "Offset"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t getOutputDataTypes(DataType* out, int32_t, const DataType* in, int32_t) const noexcept override {
    *out = *in;
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* in, int32_t, const DimsExprs*, int32_t, DimsExprs* out, int32_t,
                          IExprBuilder&) noexcept override {
    *out = *in;
    return 0;
  }
  bool supportsFormatCombination(int32_t, const DynamicPluginTensorDesc*, int32_t, int32_t) noexcept override {
    return true;
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc* in, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    return in->desc.dims.d[0] == -1 && in->min.d[0] == 1 && in->max.d[0] == 8 ? 0 : 1;
  }
  int32_t getNbTactics() noexcept override { return 1; }
  int32_t getValidTactics(int32_t* tactics, int32_t) noexcept override {
    *tactics = 100;
    return 0;
  }
  int32_t setTactic(int32_t chosen) noexcept override {
    tactic = chosen;
    return 0;
  }
  int32_t onShapeChange(const PluginTensorDesc*, int32_t, const PluginTensorDesc*, int32_t) noexcept override {
    return 0;
  }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields; }
  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc*, const void* const* x, void* const* y, void*,
                  cudaStream_t) noexcept override {
    for (int64_t i = 0; i < in->dims.d[0]; ++i)
      static_cast<float*>(y[0])[i] = static_cast<const float*>(x[0])[i] + amount + tactic;
    return 0;
  }
};

struct OffsetCreator final : IPluginCreatorV3One {
  const char* getPluginName() const noexcept override { return "Offset"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return nullptr; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given, TensorRTPhase) noexcept override {
    return new Offset(*static_cast<const float*>(given->fields[0].data));
  }
};

REGISTER_TENSORRT_PLUGIN(RowSumCreator);
REGISTER_TENSORRT_PLUGIN(OffsetCreator);

class Plugins : public testing::Test {
 protected:
  Plugins() { setenv("CAMSHAFT_DEVICE", "cpu", 1); }

  /// Builds, drops the network and the plan's bytes, and gives a context that has outlived its engine.
  std::unique_ptr<IExecutionContext> context_for(ILayer* last) {
    network->markOutput(*last->getOutput(0));
    const std::unique_ptr<IHostMemory> plan(builder.buildSerializedNetwork(*network, config));
    network.reset();
    if (!plan) return nullptr;
    const std::unique_ptr<ICudaEngine> engine(IRuntime(*getLogger()).deserializeCudaEngine(plan->data(), plan->size()));
    return std::unique_ptr<IExecutionContext>(engine ? engine->createExecutionContext() : nullptr);
  }

  void TearDown() override { EXPECT_EQ(live_plugins, 0); }

  IBuilder builder{*getLogger()};
  IBuilderConfig config{*getLogger()};
  std::unique_ptr<INetworkDefinition> network{builder.createNetworkV2(0)};
};

TEST_F(Plugins, AStaticPluginSeesNoBatchAxisAndGetsItsWorkspace) {
  ITensor* input = network->addInput("x", DataType::kFLOAT, Dims2{2, 3});
  RowSum plugin;
  ILayer* layer = network->addPluginV2(&input, 1, plugin);
  EXPECT_EQ(layer->getOutput(0)->getDimensions().nbDims, 1);
  builder.setMaxBatchSize(3);
  const auto context = context_for(layer);
  ASSERT_TRUE(context);
  Floats x = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, y(4);
  ASSERT_TRUE(context->execute(2, std::array<void*, 2>{x.data(), y.data()}.data()));
  EXPECT_EQ(y, (Floats{6, 15, 24, 33}));
}

TEST_F(Plugins, AThirdGenerationPluginKeepsItsFieldsAndTactic) {
  ITensor* input = network->addInput("x", DataType::kFLOAT, {1, {-1}});
  IOptimizationProfile* profile = builder.createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, {1, {1}});
  profile->setDimensions("x", OptProfileSelector::kOPT, {1, {2}});
  profile->setDimensions("x", OptProfileSelector::kMAX, {1, {8}});
  config.addOptimizationProfile(profile);
  Offset plugin(0.5F);
  const auto context = context_for(network->addPluginV3(&input, 1, nullptr, 0, plugin));
  ASSERT_TRUE(context);
  Floats x = {1, 2, 3}, y(3);
  ASSERT_TRUE(context->setInputShape("x", {1, {3}}));
  ASSERT_TRUE(context->executeV2(std::array<void*, 2>{x.data(), y.data()}.data()));
  EXPECT_EQ(y, (Floats{101.5, 102.5, 103.5}));
}

TEST_F(Plugins, ANativePluginNeedsOnlyAShapeAndAKernel) {
  using namespace camshaft;
  struct Reverse final : PluginKernel {
    void run(const PluginCall& call) override {
      const auto* x = static_cast<const float*>(call.inputs[0].data);
      std::reverse_copy(x, x + call.inputs[0].shape[0], static_cast<float*>(call.outputs[0].data));
    }
  };
  Graph graph;
  const Value odd = graph.index(graph.input("x", DType::f32, {"n"}), {Slice{1, {}, 2}});
  graph.output("y", add_plugin(graph, "Reverse", "", {odd}, {{DType::f32, graph.op("Shape", {odd})[0]}})[0]);
  EXPECT_THROW(build(graph), Error);

  register_plugin("Reverse", [](std::string_view) { return std::make_unique<Reverse>(); });
  Floats x = {0, 1, 2, 3, 4, 5};
  const Tensor y = build(graph).run({{"x", {DType::f32, {6}, x.data()}}})[0].second;
  EXPECT_EQ(Floats(y.as<float>().begin(), y.as<float>().end()), (Floats{5, 3, 1}));
}

TEST_F(Plugins, ANativePluginHearsOfEachContextsBeginningAndEnd) {
  using namespace camshaft;
  static std::set<const void*> attached;
  static const void* last_run = nullptr;
  struct Watcher final : PluginKernel {
    void attach(const void* context) override { EXPECT_TRUE(attached.insert(context).second); }
    void detach(const void* context) noexcept override { EXPECT_EQ(attached.erase(context), 1U); }
    void run(const PluginCall& call) override { last_run = call.context; }
  };
  register_plugin("Watcher", [](std::string_view) { return std::make_unique<Watcher>(); });
  Graph graph;
  const Value input = graph.input("x", DType::f32, {1});
  graph.output("y", add_plugin(graph, "Watcher", "", {input}, {{DType::f32, graph.op("Shape", {input})[0]}})[0]);
  const Engine engine = build(graph);
  float x = 0;
  for (int i = 0; i < 25; ++i) {
    EXPECT_TRUE(attached.empty());
    Context context = engine.context();
    EXPECT_EQ(attached.size(), 1U);
    context.run({{"x", {DType::f32, {1}, &x}}});
    EXPECT_TRUE(attached.contains(last_run));
  }
}

}  // namespace
