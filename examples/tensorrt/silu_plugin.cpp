// ReLU, a SiLU plugin with float and half kernels, and ReLU. Usage: silu_plugin build|run PLAN
#include <cmath>
#include <fstream>
#include <iterator>

#include "support.h"

using namespace nvinfer1;

#ifdef __CUDACC__
#include <cuda_fp16.h>

template <class Real>
__global__ void silu_kernel(Real const* x, Real* y, int64_t count) {
  int64_t const i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < count) y[i] = Real(float(x[i]) / (1 + expf(-float(x[i]))));
}

template <class Real>
void silu(void const* x, void* y, int64_t count, cudaStream_t stream) {
  silu_kernel<<<(count + 255) / 256, 256, 0, stream>>>(static_cast<Real const*>(x), static_cast<Real*>(y), count);
}
#else
using half = _Float16;

template <class Real>
void silu(void const* x, void* y, int64_t count, cudaStream_t) {
  for (int64_t i = 0; i < count; ++i) {
    auto const value = static_cast<float>(static_cast<Real const*>(x)[i]);
    static_cast<Real*>(y)[i] = static_cast<Real>(value / (1 + std::exp(-value)));
  }
}
#endif

class Silu : public IPluginV2DynamicExt {
 public:
  char const* getPluginType() const noexcept override { return "Silu"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  IPluginV2DynamicExt* clone() const noexcept override { return new Silu(); }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  void destroy() noexcept override { delete this; }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}

  int32_t getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int32_t, DataType const* in, int32_t) const noexcept override { return in[0]; }
  DimsExprs getOutputDimensions(int32_t, DimsExprs const* in, int32_t, IExprBuilder&) noexcept override {
    return in[0];
  }
  bool supportsFormatCombination(int32_t position, PluginTensorDesc const* all, int32_t, int32_t) noexcept override {
    return all[position].format == TensorFormat::kLINEAR && all[position].type == all[0].type &&
           (all[0].type == DataType::kFLOAT || all[0].type == DataType::kHALF);
  }
  void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                       int32_t) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) const noexcept override {
    return 0;
  }

  int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* x, void* const* y, void*,
                  cudaStream_t stream) noexcept override {
    int64_t const count = in->dims.d[0] * in->dims.d[1] * in->dims.d[2];
    if (in->type == DataType::kHALF) {
      silu<half>(x[0], y[0], count, stream);
    } else {
      silu<float>(x[0], y[0], count, stream);
    }
    return 0;
  }
};

class SiluCreator : public IPluginCreator {
 public:
  char const* getPluginName() const noexcept override { return "Silu"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  PluginFieldCollection const* getFieldNames() noexcept override { return &mFields; }
  IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override { return new Silu(); }
  IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override { return new Silu(); }

 private:
  PluginFieldCollection mFields{};
};

REGISTER_TENSORRT_PLUGIN(SiluCreator);

void build(ILogger& logger, char const* path) {
  std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims3{-1, -1, 64});
  x = network->addActivation(*x, ActivationType::kRELU)->getOutput(0);
  Silu plugin;
  x = network->addPluginV2(&x, 1, plugin)->getOutput(0);
  network->markOutput(*network->addActivation(*x, ActivationType::kRELU)->getOutput(0));

  std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, Dims3{1, 1, 64});
  profile->setDimensions("x", OptProfileSelector::kOPT, Dims3{4, 16, 64});
  profile->setDimensions("x", OptProfileSelector::kMAX, Dims3{8, 32, 64});
  config->addOptimizationProfile(profile);
  config->setFlag(BuilderFlag::kFP16);
  std::unique_ptr<IHostMemory> plan(require(builder->buildSerializedNetwork(*network, *config)));
  std::ofstream(path, std::ios::binary).write(static_cast<char const*>(plan->data()), plan->size());
}

void run(ILogger& logger, char const* path) {
  std::ifstream file(path, std::ios::binary);
  std::string const plan(std::istreambuf_iterator<char>(file), {});
  std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  std::unique_ptr<ICudaEngine> engine(require(runtime->deserializeCudaEngine(plan.data(), plan.size())));
  std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  for (int const length : {5, 32}) {
    int const count = 2 * length * 64;
    std::shared_ptr<float> const x = shared_floats(count), y = shared_floats(count);
    for (int i = 0; i < count; ++i) x.get()[i] = 2 * std::sin(static_cast<float>(i));
    void* bindings[] = {x.get(), y.get()};
    require(context->setInputShape("x", Dims3{2, length, 64}) && context->executeV2(bindings));
    for (int i = 0; i < count; ++i) {
      float const positive = std::fmax(x.get()[i], 0.0F);
      require(std::fabs(y.get()[i] - positive / (1 + std::exp(-positive))) < 2e-3F);
    }
    std::cout << count << " values agree\n";
  }
}

int main(int count, char** arguments) {
  require(count == 3);
  Logger logger(ILogger::Severity::kVERBOSE);
  if (std::string(arguments[1]) == "build") {
    build(logger, arguments[2]);
  } else {
    run(logger, arguments[2]);
  }
}
