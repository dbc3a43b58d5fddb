#pragma once

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0

constexpr int32_t NV_ONNX_PARSER_VERSION =
    NV_ONNX_PARSER_MAJOR * 10000 + NV_ONNX_PARSER_MINOR * 100 + NV_ONNX_PARSER_PATCH;
extern "C" inline int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }

extern "C" TENSORRTAPI void* createNvOnnxParser_INTERNAL(void* network, void* logger, int32_t version) noexcept;

/// The indices of consecutive nodes, and whether they are supported.
using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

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

template <class Enum>
constexpr int32_t EnumMax() noexcept;
template <>
constexpr int32_t EnumMax<ErrorCode>() noexcept {
  return static_cast<int32_t>(ErrorCode::kREFIT_FAILED) + 1;
}
template <>
constexpr int32_t EnumMax<OnnxParserFlag>() noexcept {
  return static_cast<int32_t>(OnnxParserFlag::kADJUST_FOR_DLA) + 1;
}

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
  /// An error inside a model's function is given for the node that calls it.
  char const* const* localFunctionStack() const noexcept { return nullptr; }
  int32_t localFunctionStackSize() const noexcept { return 0; }

 private:
  ErrorCode mCode;
  std::string mDescription;
  int mNode;
  std::string mName, mType;
};

/// What the parser and the parser's refitter share: their errors, and loading a model in steps.
class ModelReader {
 public:
  /// Copies the bytes, and forgets any initialisers that were loaded.
  bool loadModelProto(void const* model, size_t size, char const* path = nullptr) noexcept {
    if (model == nullptr) return false;
    mModel.assign(static_cast<char const*>(model), size);
    mPath = path != nullptr ? path : "";
    mInitializers.clear();
    return true;
  }
  /// Gives other values, of the same size, to one of the loaded model's initialisers. They are not copied.
  bool loadInitializer(char const* name, void const* data, size_t size) noexcept {
    if (name == nullptr || data == nullptr || mModel.empty()) return false;
    mInitializers[name] = {data, size};
    return true;
  }
  using Initializers = std::map<std::string, std::pair<void const*, size_t>>;

  int getNbErrors() const noexcept { return static_cast<int>(mErrors.size()); }
  IParserError const* getError(int i) const noexcept { return i >= 0 && i < getNbErrors() ? &mErrors[i] : nullptr; }
  void clearErrors() noexcept { mErrors.clear(); }

 protected:
  std::vector<IParserError> mErrors;
  std::string mModel, mPath;
  Initializers mInitializers;
};

/// Adds a layer to the network for each node and weight of a model.
class TENSORRTAPI IParser : public ModelReader {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) : mNetwork(network), mLogger(logger) {}
  void destroy() noexcept { delete this; }

  /// Copies the bytes. External weights are looked for beside `path`.
  bool parse(void const* model, size_t size, char const* path = nullptr) noexcept;
  bool parseFromFile(char const* path, int verbosity) noexcept;
  bool parseWithWeightDescriptors(void const* model, size_t size) noexcept { return parse(model, size); }
  bool parseModelProto() noexcept;
  /// The DLA is all that the configuration would decide.
  bool setBuilderConfig(nvinfer1::IBuilderConfig const*) noexcept { return true; }
  /// A plan holds no code, so it needs none.
  char const* const* getUsedVCPluginLibraries(int64_t& count) const noexcept {
    count = 0;
    return nullptr;
  }

  bool supportsOperator(char const* type) const noexcept;
  /// Parses, and lists the runs of nodes between those that fail. Nodes that no output needs are not counted.
  bool supportsModelV2(void const* model, size_t size, char const* path = nullptr) noexcept;
  bool supportsModel(void const* model, size_t size, SubGraphCollection_t& runs, char const* path = nullptr) noexcept;
  int64_t getNbSubgraphs() noexcept { return static_cast<int64_t>(mSubgraphs.size()); }
  bool isSubgraphSupported(int64_t index) noexcept { return index >= 0 && index < getNbSubgraphs(); }
  int64_t* getSubgraphNodes(int64_t index, int64_t& count) noexcept {
    count = isSubgraphSupported(index) ? static_cast<int64_t>(mSubgraphs[index].size()) : 0;
    return count > 0 ? mSubgraphs[index].data() : nullptr;
  }
  /// An output of the node of that name, or null.
  nvinfer1::ITensor const* getLayerOutputTensor(char const* node, int64_t index) const noexcept;
  CAMSHAFT_TRT_FLAGS(void, OnnxParserFlag, Flag, 1U)

 private:
  nvinfer1::INetworkDefinition& mNetwork;
  nvinfer1::ILogger& mLogger;
  std::vector<std::vector<int64_t>> mSubgraphs;
};

/// Gives a refitter a model's weights. The model must be the engine's in all else, and hold all its weights.
class TENSORRTAPI IParserRefitter : public ModelReader {
 public:
  IParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) : mRefitter(refitter), mLogger(logger) {}

  bool refitFromBytes(void const* model, size_t size, char const* path = nullptr) noexcept;
  bool refitFromFile(char const* path) noexcept;
  bool refitModelProto() noexcept;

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
