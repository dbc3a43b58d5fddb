// One network with .wts weights, in the styles of TensorRT 8, 10 and 11. Usage: three_styles tiny.wts
#include <fstream>
#include <map>
#include <numeric>

#include "support.h"

using namespace nvinfer1;
using Wts = std::map<std::string, std::vector<uint32_t>>;

Wts read_wts(char const* path) {
  std::ifstream file(path);
  Wts all;
  int entries = 0;
  for (file >> entries; entries > 0; --entries) {
    std::string name;
    size_t count = 0;
    file >> name >> std::dec >> count;
    all[name].resize(count);
    for (uint32_t& bits : all[name]) file >> std::hex >> bits;
  }
  return all;
}

void add_layers(INetworkDefinition& network, Dims const& shape, Wts& wts) {
  auto const weights = [&](char const* name) {
    return Weights{DataType::kFLOAT, wts[name].data(), static_cast<int64_t>(wts[name].size())};
  };
  ITensor* x = network.addInput("x", DataType::kFLOAT, shape);
  ILayer* conv = network.addConvolutionNd(*x, 2, DimsHW{2, 2}, weights("conv.weight"), weights("conv.bias"));
  ITensor* y = network.addActivation(*conv->getOutput(0), ActivationType::kRELU)->getOutput(0);
  y->setName("y");
  network.markOutput(*y);
}

// An implicit batch, bindings by index, and destroy().
void run_as_8(ILogger& logger, Wts& wts, float* x, float* y) {
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetworkV2(0U);
  IBuilderConfig* config = builder->createBuilderConfig();
  add_layers(*network, Dims3{1, 3, 3}, wts);
  builder->setMaxBatchSize(4);
  config->setMaxWorkspaceSize(1 << 20);
  ICudaEngine* engine = require(builder->buildEngineWithConfig(*network, *config));
  network->destroy();
  config->destroy();
  builder->destroy();

  IExecutionContext* context = engine->createExecutionContext();
  void* bindings[2];
  bindings[engine->getBindingIndex("x")] = x;
  bindings[engine->getBindingIndex("y")] = y;
  require(context->enqueue(1, bindings, nullptr, nullptr));
  wait_for_device();
  engine->destroy();
  context->destroy();
}

// Tensors by name. 10 permits precisions with flags, and 11 takes them from the tensors.
void run_as_10_or_11(bool strongly_typed, ILogger& logger, Wts& wts, float* x, float* y) {
  std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  uint32_t const flags = strongly_typed ? 1U << static_cast<int>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED) : 0;
  std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(flags));
  std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  add_layers(*network, Dims4{1, 1, 3, 3}, wts);
  if (!strongly_typed && builder->platformHasFastFp16()) config->setFlag(BuilderFlag::kFP16);
  std::unique_ptr<IHostMemory> plan(require(builder->buildSerializedNetwork(*network, *config)));

  std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  std::unique_ptr<ICudaEngine> engine(require(runtime->deserializeCudaEngine(plan->data(), plan->size())));
  std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  context->setTensorAddress("x", x);
  context->setTensorAddress("y", y);
  require(context->enqueueV3(nullptr));
  wait_for_device();
}

int main(int count, char** arguments) {
  Logger logger(ILogger::Severity::kWARNING);
  Wts wts = read_wts(count > 1 ? arguments[1] : "tiny.wts");
  for (int const style : {8, 10, 11}) {
    std::shared_ptr<float> const x = shared_floats(9), y = shared_floats(8);
    std::iota(x.get(), x.get() + 9, 0.0F);
    if (style == 8) {
      run_as_8(logger, wts, x.get(), y.get());
    } else {
      run_as_10_or_11(style == 11, logger, wts, x.get(), y.get());
    }
    std::cout << style << ":";
    for (int i = 0; i < 8; ++i) std::cout << " " << y.get()[i];
    std::cout << "\n";
  }
}
