// Camshaft reads no Caffe models. Programs that name the parser compile, and parsing is an error.
#pragma once

#include "NvInfer.h"

namespace nvcaffeparser1 {

class IBlobNameToTensor {
 public:
  virtual ~IBlobNameToTensor() = default;
  virtual nvinfer1::ITensor* find(char const* name) const noexcept = 0;
};

class IBinaryProtoBlob {
 public:
  virtual ~IBinaryProtoBlob() = default;
  virtual void const* getData() noexcept = 0;
  virtual nvinfer1::Dims4 getDimensions() noexcept = 0;
  virtual nvinfer1::DataType getDataType() noexcept = 0;
  virtual void destroy() noexcept = 0;
};

class IPluginFactoryV2 {
 public:
  virtual ~IPluginFactoryV2() = default;
  virtual bool isPluginV2(char const* layer) noexcept = 0;
  virtual nvinfer1::IPluginV2* createPlugin(char const* layer, nvinfer1::Weights const* weights, int32_t count,
                                            char const* space = "") noexcept = 0;
};

class ICaffeParser : public camshaft::trt::Reporter {
 public:
  ICaffeParser() : Reporter(*::getLogger()) {}
  void destroy() noexcept { delete this; }

  IBlobNameToTensor const* parse(char const*, char const*, nvinfer1::INetworkDefinition& network,
                                 nvinfer1::DataType) noexcept {
    network.refuse("ICaffeParser::parse");
    return nullptr;
  }
  IBlobNameToTensor const* parseBuffers(void const*, size_t, void const*, size_t, nvinfer1::INetworkDefinition& network,
                                        nvinfer1::DataType) noexcept {
    network.refuse("ICaffeParser::parseBuffers");
    return nullptr;
  }
  IBinaryProtoBlob* parseBinaryProto(char const*) noexcept {
    refuse("ICaffeParser::parseBinaryProto");
    return nullptr;
  }
  void setProtobufBufferSize(size_t) noexcept {}
  void setPluginFactoryV2(IPluginFactoryV2*) noexcept {}
  void setPluginNamespace(char const*) noexcept {}
};

inline ICaffeParser* createCaffeParser() noexcept { return new ICaffeParser(); }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvcaffeparser1
