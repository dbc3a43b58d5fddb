#pragma once

#include "camshaft_trt/absent_layers.h"
#include "camshaft_trt/callbacks.h"
#include "camshaft_trt/layers.h"

namespace nvinfer1 {

class IBuilder;

class TENSORRTAPI INetworkDefinition : public camshaft::trt::Reporter {
 public:
  INetworkDefinition(IBuilder& builder, NetworkDefinitionCreationFlags flags);
  ~INetworkDefinition();
  void destroy() noexcept { delete this; }

  IBuilder& getBuilder() const noexcept { return mBuilder; }
  char const* getName() const noexcept { return mName.c_str(); }
  void setName(char const* name) noexcept { mName = name != nullptr ? name : ""; }
  NetworkDefinitionCreationFlags getFlags() const noexcept { return mFlags; }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept { return (mFlags & camshaft::trt::bit(flag)) != 0; }
  /// True once the builder's maximum batch size is set, unless the network has kEXPLICIT_BATCH or was parsed.
  bool hasImplicitBatchDimension() const noexcept;

  ITensor* addInput(char const* name, DataType type, Dims const& dims) noexcept;
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  /// Makes an output on the host of a small tensor of integers, none negative, that follows from the inputs' shapes.
  bool markOutputForShapes(ITensor& tensor) noexcept;
  bool unmarkOutputForShapes(ITensor& tensor) noexcept;
  /// Only an input that no layer reads can be removed.
  void removeTensor(ITensor& tensor) noexcept;
  /// A debug tensor is stored, so the layers round it are not fused across it.
  bool markDebug(ITensor& tensor) noexcept;
  bool unmarkDebug(ITensor& tensor) noexcept;
  bool isDebugTensor(ITensor const& tensor) const noexcept { return tensor.record.is_debug; }
  bool markUnfusedTensorsAsDebugTensors() noexcept { return refuse("markUnfusedTensorsAsDebugTensors"); }
  bool unmarkUnfusedTensorsAsDebugTensors() noexcept { return true; }
  int32_t getNbInputs() const noexcept;
  int32_t getNbOutputs() const noexcept;
  int32_t getNbLayers() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;

  /// For refitting. Weights with no name are called after their layer and role, as "conv1 KERNEL".
  bool setWeightsName(Weights weights, char const* name) noexcept;
  /// These count under the flag kREFIT_INDIVIDUAL.
  bool markWeightsRefittable(char const* name) noexcept;
  bool unmarkWeightsRefittable(char const* name) noexcept;
  bool areWeightsMarkedRefittable(char const* name) const noexcept;
  bool hasExplicitPrecision() const noexcept { return getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_PRECISION); }

  // clang-format off
  IActivationLayer* addActivation(ITensor& x, ActivationType type) noexcept;
  IAssertionLayer* addAssertion(ITensor& condition, char const* message) noexcept;
  IAttention* addAttentionV2(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp op,
                             CausalMaskKind causal) noexcept;
  ILoop* addLoop() noexcept;
  IIfConditional* addIfConditional() noexcept;
  ICastLayer* addCast(ITensor& x, DataType to) noexcept;
  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) noexcept;
  IConstantLayer* addConstant(Dims const& dims, Weights weights) noexcept;
  IConvolutionLayer* addConvolutionNd(ITensor& x, int64_t maps, Dims const& size, Weights kernel,
                                      Weights bias) noexcept;
  ICumulativeLayer* addCumulative(ITensor& x, ITensor& axis, CumulativeOperation op, bool exclusive,
                                  bool reverse) noexcept;
  IDeconvolutionLayer* addDeconvolutionNd(ITensor& x, int64_t maps, Dims const& size, Weights kernel,
                                          Weights bias) noexcept;
  IDequantizeLayer* addDequantize(ITensor& x, ITensor& scale, DataType to = DataType::kFLOAT) noexcept;
  /// Its outputs are the quantised tensor and a scale for each block. Input 1 may give a scale for those scales.
  IDynamicQuantizeLayer* addDynamicQuantize(ITensor& x, int32_t axis, int32_t blockSize, DataType to,
                                            DataType scaleType) noexcept;
  IDynamicQuantizeLayer* addDynamicQuantizeV2(ITensor& x, Dims const& block, DataType to, DataType scaleType) noexcept;
  IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t count, char const* equation) noexcept;
  IElementWiseLayer* addElementWise(ITensor& a, ITensor& b, ElementWiseOperation op) noexcept;
  IFillLayer* addFill(Dims const& dims, FillOperation op, DataType to = DataType::kFLOAT) noexcept;
  IFullyConnectedLayer* addFullyConnected(ITensor& x, int64_t outputs, Weights kernel, Weights bias) noexcept;
  IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept;
  IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept;
  IGridSampleLayer* addGridSample(ITensor& x, ITensor& grid) noexcept;
  IIdentityLayer* addIdentity(ITensor& x) noexcept;
  IKVCacheUpdateLayer* addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& positions, KVCacheMode mode) noexcept;
  ILRNLayer* addLRN(ITensor& x, int64_t window, float alpha, float beta, float k) noexcept;
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, MatrixOperation op0, ITensor& b, MatrixOperation op1) noexcept;
  INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& mostPerClass,
                    DataType indicesType = DataType::kINT32) noexcept;
  INonZeroLayer* addNonZero(ITensor& x, DataType indicesType = DataType::kINT32) noexcept;
  INormalizationLayer* addNormalization(ITensor& x, ITensor& scale, ITensor& bias, uint32_t axes) noexcept;
  IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept;
  IPaddingLayer* addPaddingNd(ITensor& x, Dims const& before, Dims const& after) noexcept;
  IParametricReLULayer* addParametricReLU(ITensor& x, ITensor& slopes) noexcept;
  /// Shape inputs are Camshaft's own, for a plugin that is also an `ITakesShapeInputs`.
  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin,
                              ITensor* const* shapeInputs = nullptr, int32_t shapeCount = 0) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs, int32_t shapeCount,
                              IPluginV3& plugin) noexcept;
  IPoolingLayer* addPoolingNd(ITensor& x, PoolingType type, Dims const& window) noexcept;
  IQuantizeLayer* addQuantize(ITensor& x, ITensor& scale, DataType to = DataType::kINT8) noexcept;
  IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& x, ITensor& bounds) noexcept;
  IReduceLayer* addReduce(ITensor& x, ReduceOperation op, uint32_t axes, bool keepDimensions) noexcept;
  IResizeLayer* addResize(ITensor& x) noexcept;
  IReverseSequenceLayer* addReverseSequence(ITensor& x, ITensor& lengths) noexcept;
  IRNNv2Layer* addRNNv2(ITensor& x, int32_t layers, int32_t hiddenSize, int32_t maxLength, RNNOperation op) noexcept;
  /// Input 3 may give each token's position in the two tables.
  IRotaryEmbeddingLayer* addRotaryEmbedding(ITensor& x, ITensor& cosines, ITensor& sines, bool interleaved,
                                            int32_t rotatedSize) noexcept;
  IScaleLayer* addScale(ITensor& x, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept;
  IScaleLayer* addScaleNd(ITensor& x, ScaleMode mode, Weights shift, Weights scale, Weights power,
                          int32_t channelAxis) noexcept;
  IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates, ScatterMode mode) noexcept;
  ISelectLayer* addSelect(ITensor& condition, ITensor& ifTrue, ITensor& ifFalse) noexcept;
  IShapeLayer* addShape(ITensor& x) noexcept;
  IShuffleLayer* addShuffle(ITensor& x) noexcept;
  ISliceLayer* addSlice(ITensor& x, Dims const& start, Dims const& size, Dims const& stride) noexcept;
  /// Camshaft's own: the whole of `x`, with `value` broadcast into the region that `addSlice` would read.
  ISliceAssignLayer* addSliceAssign(ITensor& x, Dims const& start, Dims const& size, Dims const& stride,
                                    ITensor& value) noexcept;
  ISoftMaxLayer* addSoftMax(ITensor& x) noexcept;
  ISqueezeLayer* addSqueeze(ITensor& x, ITensor& axes) noexcept;
  ITopKLayer* addTopK(ITensor& x, TopKOperation op, int32_t k, uint32_t axes,
                      DataType indicesType = DataType::kINT32) noexcept;
  IUnaryLayer* addUnary(ITensor& x, UnaryOperation op) noexcept;
  IUnsqueezeLayer* addUnsqueeze(ITensor& x, ITensor& axes) noexcept;
  // clang-format on

  IConvolutionLayer* addConvolution(ITensor& x, int64_t maps, DimsHW size, Weights kernel, Weights bias) noexcept {
    return addConvolutionNd(x, maps, size, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& x, int64_t maps, DimsHW size, Weights kernel, Weights bias) noexcept {
    return addDeconvolutionNd(x, maps, size, kernel, bias);
  }
  IPoolingLayer* addPooling(ITensor& x, PoolingType type, DimsHW size) noexcept { return addPoolingNd(x, type, size); }
  IPaddingLayer* addPadding(ITensor& x, DimsHW before, DimsHW after) noexcept { return addPaddingNd(x, before, after); }
  /// The scale's shape tells whether it is by group or by channel, so the two calls are one.
  INormalizationLayer* addNormalizationV2(ITensor& x, ITensor& scale, ITensor& bias, uint32_t axes) noexcept {
    INormalizationLayer* layer = addNormalization(x, scale, bias, axes);
    if (layer != nullptr) layer->wasAddedAsV2 = true;
    return layer;
  }
  IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp op,
                           bool causal) noexcept {
    return addAttentionV2(query, key, value, op, causal ? CausalMaskKind::kUPPER_LEFT : CausalMaskKind::kNONE);
  }
  IMoELayer* addMoE(ITensor&, ITensor&, ITensor&) noexcept {
    refuse("addMoE");
    return nullptr;
  }
  IDistCollectiveLayer* addDistCollective(ITensor&, CollectiveOperation, ReduceOperation, int64_t, int64_t*,
                                          int64_t) noexcept {
    refuse("addDistCollective");
    return nullptr;
  }

  struct State;
  State& state() const noexcept { return *mState; }

 private:
  IBuilder& mBuilder;
  std::string mName = "Unnamed Network 0";
  NetworkDefinitionCreationFlags mFlags;
  std::unique_ptr<State> mState;
};

}  // namespace nvinfer1
