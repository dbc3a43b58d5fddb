// Camshaft reads no UFF models. Programs that name the parser compile, and parsing is an error.
#pragma once

#include "NvInfer.h"

namespace nvuffparser {

enum class UffInputOrder : int32_t { kNCHW, kNHWC, kNC };

class IUffParser : public camshaft::trt::Reporter {
 public:
  IUffParser() : Reporter(*::getLogger()) {}
  void destroy() noexcept { delete this; }

  bool registerInput(char const*, nvinfer1::Dims, UffInputOrder) noexcept {
    return refuse("IUffParser::registerInput");
  }
  bool registerOutput(char const*) noexcept { return refuse("IUffParser::registerOutput"); }
  bool parse(char const*, nvinfer1::INetworkDefinition& network, nvinfer1::DataType = {}) noexcept {
    return network.refuse("IUffParser::parse");
  }
  bool parseBuffer(char const*, size_t, nvinfer1::INetworkDefinition& network, nvinfer1::DataType = {}) noexcept {
    return network.refuse("IUffParser::parseBuffer");
  }
  void setPluginNamespace(char const*) noexcept {}
};

inline IUffParser* createUffParser() noexcept { return new IUffParser(); }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvuffparser
