#pragma once

#include "NvInfer.h"

namespace nvonnxparser {

#define CAMSHAFT_TRT_PARSER_ERROR_CODES                                                                      \
  kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE, kINVALID_GRAPH,   \
      kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR, kUNSUPPORTED_NODE_INPUT, \
      kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC, kUNSUPPORTED_NODE_SHAPE, kREFIT_FAILED
#define CAMSHAFT_TRT_PARSER_FLAGS                                                              \
  kNATIVE_INSTANCENORM, kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA, kREPORT_CAPABILITY_DLA, \
      kENABLE_PLUGIN_OVERRIDE, kADJUST_FOR_DLA

enum class ErrorCode : int32_t { CAMSHAFT_TRT_PARSER_ERROR_CODES };
enum class OnnxParserFlag : int32_t { CAMSHAFT_TRT_PARSER_FLAGS };
using OnnxParserFlags = uint32_t;

class IParserError {
 public:
  IParserError(ErrorCode code, std::string description, int node, std::string name, std::string type)
      : mCode(code),
        mDescription(std::move(description)),
        mNode(node),
        mName(std::move(name)),
        mType(std::move(type)) {}

  ErrorCode code() const noexcept { return mCode; }
  char const* desc() const noexcept { return mDescription.c_str(); }
  char const* file() const noexcept { return ""; }
  int line() const noexcept { return 0; }
  char const* func() const noexcept { return "parse"; }
  int node() const noexcept { return mNode; }
  char const* nodeName() const noexcept { return mName.c_str(); }
  char const* nodeOperator() const noexcept { return mType.c_str(); }

 private:
  ErrorCode mCode;
  std::string mDescription;
  int mNode;
  std::string mName, mType;
};

class ErrorList {
 public:
  int getNbErrors() const noexcept { return static_cast<int>(mErrors.size()); }
  IParserError const* getError(int i) const noexcept { return i >= 0 && i < getNbErrors() ? &mErrors[i] : nullptr; }
  void clearErrors() noexcept { mErrors.clear(); }

 protected:
  std::vector<IParserError> mErrors;
};

/// Adds a layer to the network for each node and weight of a model.
class TENSORRTAPI IParser : public ErrorList {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) : mNetwork(network), mLogger(logger) {}
  void destroy() noexcept { delete this; }

  /// Copies the bytes. External weights are looked for beside `path`.
  bool parse(void const* model, size_t size, char const* path = nullptr) noexcept;
  bool parseFromFile(char const* path, int verbosity) noexcept;
  bool supportsOperator(char const* type) const noexcept;
  /// An output of the node of that name, or null.
  nvinfer1::ITensor const* getLayerOutputTensor(char const* node, int64_t index) const noexcept;
  CAMSHAFT_TRT_FLAGS(OnnxParserFlag, Flag, 1U)

 private:
  nvinfer1::INetworkDefinition& mNetwork;
  nvinfer1::ILogger& mLogger;
};

/// Gives a refitter a model's weights. The model must be the engine's in all else, and hold all its weights.
class TENSORRTAPI IParserRefitter : public ErrorList {
 public:
  IParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) : mRefitter(refitter), mLogger(logger) {}

  bool refitFromBytes(void const* model, size_t size, char const* path = nullptr) noexcept;
  bool refitFromFile(char const* path) noexcept;

 private:
  nvinfer1::IRefitter& mRefitter;
  nvinfer1::ILogger& mLogger;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept {
  return new IParser(network, logger);
}

inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept {
  return new IParserRefitter(refitter, logger);
}

}  // namespace nvonnxparser
