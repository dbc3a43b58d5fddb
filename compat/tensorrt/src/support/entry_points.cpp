// The factories under the names that programs look up with dlsym.
#include "NvOnnxParser.h"

using namespace nvinfer1;

void* createInferBuilder_INTERNAL(void* logger, int32_t /*version*/) noexcept {
  return createInferBuilder(*static_cast<ILogger*>(logger));
}

void* createInferRuntime_INTERNAL(void* logger, int32_t /*version*/) noexcept {
  return createInferRuntime(*static_cast<ILogger*>(logger));
}

void* createInferRefitter_INTERNAL(void* engine, void* logger, int32_t /*version*/) noexcept {
  return createInferRefitter(*static_cast<ICudaEngine*>(engine), *static_cast<ILogger*>(logger));
}

void* createNvOnnxParser_INTERNAL(void* network, void* logger, int32_t /*version*/) noexcept {
  return nvonnxparser::createParser(*static_cast<INetworkDefinition*>(network), *static_cast<ILogger*>(logger));
}
