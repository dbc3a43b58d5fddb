// The network's `add` calls. They only record: a layer is checked when its shape is asked for, and by the build.
#include <algorithm>

#include "network/network_state.h"
#include "plugins/plugin.h"

using namespace camshaft::trt;

namespace nvinfer1 {
namespace {

template <class Layer>
constexpr LayerType kTypeOf{};
#define CAMSHAFT_TRT_TYPE_OF(Name, kind, ...) \
  template <>                                 \
  constexpr LayerType kTypeOf<I##Name##Layer> = LayerType::kind;
CAMSHAFT_TRT_LAYERS(CAMSHAFT_TRT_TYPE_OF)
#undef CAMSHAFT_TRT_TYPE_OF

ILayer* adopt(INetworkDefinition& network, ILayer* made, LayerType type, std::span<ITensor* const> inputs,
              size_t outputs) {
  std::unique_ptr<ILayer> layer(made);
  return guarded<ILayer*>(network, "adding a layer of type " + name_of_enum(type), nullptr, [&] {
    if (std::count(inputs.begin(), inputs.end(), nullptr) > 0) fail("one of its inputs is null");
    if (inputs.empty() && (type == LayerType::kCONCATENATION || type == LayerType::kEINSUM)) fail("it has no inputs");
    return &network.state().add(network, std::move(layer), type, {inputs.begin(), inputs.end()}, outputs);
  });
}

/// Adds a layer, whose fields `fill` sets.
template <class Layer, size_t kOutputs = 1, class Fill = void (*)(Layer&)>
Layer* add(
    INetworkDefinition* network, const Tensors& inputs, Fill fill = [](Layer&) {}) {
  auto* layer = new Layer();
  fill(*layer);
  return static_cast<Layer*>(adopt(*network, layer, kTypeOf<Layer>, inputs, kOutputs));
}

template <class Layer, size_t kOutputs = 1, class Fill = void (*)(Layer&)>
Layer* add_boundary(
    ControlFlow* owner, const Tensors& inputs, Fill fill = [](Layer&) {}) {
  Layer* layer = add<Layer, kOutputs>(owner->network, inputs, fill);
  if (layer == nullptr) return nullptr;
  layer->owner = owner;
  owner->boundaries.push_back(layer);
  owner->network->state().forget(nullptr);
  return layer;
}

template <class Flow>
Flow* add_flow(INetworkDefinition* network, std::deque<Flow>& flows) {
  flows.emplace_back().network = network;
  return &flows.back();
}

bool is_of_conditional(const ILayer& layer) {
  return layer.getType() >= LayerType::kCONDITION && layer.getType() <= LayerType::kCONDITIONAL_OUTPUT;
}

Tensors listed(ITensor* const* inputs, int32_t count) {
  return inputs != nullptr && count > 0 ? Tensors(inputs, inputs + count) : Tensors();
}

void set_window(WindowLayer& layer, const Dims& size) {
  layer.setStrideNd(filled(size.nbDims, 1));
  layer.setPaddingNd(filled(size.nbDims, 0));
}

template <class Layer>
Layer* add_filter(INetworkDefinition* network, ITensor& x, int64_t maps, const Dims& size, Weights kernel,
                  Weights bias) {
  return add<Layer>(network, {&x}, [&](FilterLayer& l) {
    set_window(l, size);
    l.setKernelSizeNd(size);
    l.setDilationNd(filled(size.nbDims, 1));
    l.setNbOutputMaps(maps);
    l.setKernelWeights(kernel);
    l.setBiasWeights(bias);
  });
}

auto with_region(const Dims& start, const Dims& size, const Dims& stride) {
  return [&](RegionLayer& l) {
    l.setStart(start);
    l.setSize(size);
    l.setStride(stride);
  };
}

template <class Layer, class Original>
Layer* add_plugin_layer(INetworkDefinition* network, Tensors inputs, Original& original, const Tensors& shapes) {
  return guarded<Layer*>(*network, "adding a plugin", nullptr, [&] {
    inputs.insert(inputs.end(), shapes.begin(), shapes.end());
    const std::shared_ptr<Plugin> plugin = Plugin::clone_of(original);
    auto* layer = new Layer();
    layer->plugin = plugin;
    layer->shapeInputs = static_cast<int32_t>(shapes.size());
    return static_cast<Layer*>(adopt(*network, layer, kTypeOf<Layer>, inputs, plugin->output_count()));
  });
}

}  // namespace

using Network = INetworkDefinition;

IActivationLayer* Network::addActivation(ITensor& x, ActivationType type) noexcept {
  return add<IActivationLayer>(this, {&x}, [&](auto& l) { l.setActivationType(type); });
}
IAssertionLayer* Network::addAssertion(ITensor& condition, const char* message) noexcept {
  return add<IAssertionLayer, 0>(this, {&condition}, [&](auto& l) { l.setMessage(message); });
}
IAttention* Network::addAttentionV2(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp op,
                                    CausalMaskKind causal) noexcept {
  return add<IAttention>(this, {&query, &key, &value}, [&](auto& l) {
    l.setNormalizationOperation(op);
    l.setCausalKind(causal);
  });
}
ICastLayer* Network::addCast(ITensor& x, DataType to) noexcept {
  return add<ICastLayer>(this, {&x}, [&](auto& l) { l.setToType(to); });
}
IConcatenationLayer* Network::addConcatenation(ITensor* const* inputs, int32_t count) noexcept {
  return add<IConcatenationLayer>(this, listed(inputs, count));
}
IConstantLayer* Network::addConstant(const Dims& dims, Weights weights) noexcept {
  return add<IConstantLayer>(this, {}, [&](auto& l) {
    l.setDimensions(dims);
    l.setWeights(weights);
  });
}
IConvolutionLayer* Network::addConvolutionNd(ITensor& x, int64_t maps, const Dims& size, Weights kernel,
                                             Weights bias) noexcept {
  return add_filter<IConvolutionLayer>(this, x, maps, size, kernel, bias);
}
ICumulativeLayer* Network::addCumulative(ITensor& x, ITensor& axis, CumulativeOperation op, bool exclusive,
                                         bool reverse) noexcept {
  return add<ICumulativeLayer>(this, {&x, &axis}, [&](auto& l) {
    l.setOperation(op);
    l.setExclusive(exclusive);
    l.setReverse(reverse);
  });
}
IDeconvolutionLayer* Network::addDeconvolutionNd(ITensor& x, int64_t maps, const Dims& size, Weights kernel,
                                                 Weights bias) noexcept {
  return add_filter<IDeconvolutionLayer>(this, x, maps, size, kernel, bias);
}
IDequantizeLayer* Network::addDequantize(ITensor& x, ITensor& scale, DataType to) noexcept {
  return add<IDequantizeLayer>(this, {&x, &scale}, [&](auto& l) { l.setToType(to); });
}
IDynamicQuantizeLayer* Network::addDynamicQuantize(ITensor& x, int32_t axis, int32_t blockSize, DataType to,
                                                   DataType scaleType) noexcept {
  return add<IDynamicQuantizeLayer, 2>(this, {&x}, [&](auto& l) {
    l.setAxis(axis);
    l.setBlockSize(blockSize);
    l.setToType(to);
    l.setScaleType(scaleType);
  });
}
IDynamicQuantizeLayer* Network::addDynamicQuantizeV2(ITensor& x, const Dims& block, DataType to,
                                                     DataType scaleType) noexcept {
  IDynamicQuantizeLayer* layer = addDynamicQuantize(x, -1, 0, to, scaleType);
  if (layer != nullptr) layer->setBlockShape(block);
  return layer;
}
IEinsumLayer* Network::addEinsum(ITensor* const* inputs, int32_t count, const char* equation) noexcept {
  return add<IEinsumLayer>(this, listed(inputs, count), [&](auto& l) { l.setEquation(equation); });
}
IElementWiseLayer* Network::addElementWise(ITensor& a, ITensor& b, ElementWiseOperation op) noexcept {
  return add<IElementWiseLayer>(this, {&a, &b}, [&](auto& l) { l.setOperation(op); });
}
IFillLayer* Network::addFill(const Dims& dims, FillOperation op, DataType to) noexcept {
  return add<IFillLayer>(this, {}, [&](auto& l) {
    l.setDimensions(dims);
    l.setOperation(op);
    l.setToType(to);
  });
}
IFullyConnectedLayer* Network::addFullyConnected(ITensor& x, int64_t outputs, Weights kernel, Weights bias) noexcept {
  return add<IFullyConnectedLayer>(this, {&x}, [&](auto& l) {
    l.setNbOutputChannels(outputs);
    l.setKernelWeights(kernel);
    l.setBiasWeights(bias);
  });
}
IGatherLayer* Network::addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept {
  return add<IGatherLayer>(this, {&data, &indices}, [&](auto& l) { l.setGatherAxis(axis); });
}
IGatherLayer* Network::addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept {
  return add<IGatherLayer>(this, {&data, &indices}, [&](auto& l) { l.setMode(mode); });
}
IGridSampleLayer* Network::addGridSample(ITensor& x, ITensor& grid) noexcept {
  return add<IGridSampleLayer>(this, {&x, &grid});
}
IIdentityLayer* Network::addIdentity(ITensor& x) noexcept { return add<IIdentityLayer>(this, {&x}); }
IKVCacheUpdateLayer* Network::addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& positions,
                                               KVCacheMode mode) noexcept {
  return add<IKVCacheUpdateLayer>(this, {&cache, &update, &positions}, [&](auto& l) { l.setCacheMode(mode); });
}
ILRNLayer* Network::addLRN(ITensor& x, int64_t window, float alpha, float beta, float k) noexcept {
  return add<ILRNLayer>(this, {&x}, [&](auto& l) {
    l.setWindowSize(window);
    l.setAlpha(alpha);
    l.setBeta(beta);
    l.setK(k);
  });
}
IMatrixMultiplyLayer* Network::addMatrixMultiply(ITensor& a, MatrixOperation op0, ITensor& b,
                                                 MatrixOperation op1) noexcept {
  return add<IMatrixMultiplyLayer>(this, {&a, &b}, [&](auto& l) {
    l.setOperation0(op0);
    l.setOperation1(op1);
  });
}
INMSLayer* Network::addNMS(ITensor& boxes, ITensor& scores, ITensor& mostPerClass, DataType indicesType) noexcept {
  return add<INMSLayer, 2>(this, {&boxes, &scores, &mostPerClass}, [&](auto& l) { l.setIndicesType(indicesType); });
}
INonZeroLayer* Network::addNonZero(ITensor& x, DataType indicesType) noexcept {
  return add<INonZeroLayer>(this, {&x}, [&](auto& l) { l.setIndicesType(indicesType); });
}
INormalizationLayer* Network::addNormalization(ITensor& x, ITensor& scale, ITensor& bias, uint32_t axes) noexcept {
  return add<INormalizationLayer>(this, {&x, &scale, &bias}, [&](auto& l) { l.setAxes(axes); });
}
IOneHotLayer* Network::addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept {
  return add<IOneHotLayer>(this, {&indices, &values, &depth}, [&](auto& l) { l.setAxis(axis); });
}
IPaddingLayer* Network::addPaddingNd(ITensor& x, const Dims& before, const Dims& after) noexcept {
  return add<IPaddingLayer>(this, {&x}, [&](auto& l) {
    l.setPrePaddingNd(before);
    l.setPostPaddingNd(after);
  });
}
IParametricReLULayer* Network::addParametricReLU(ITensor& x, ITensor& slopes) noexcept {
  return add<IParametricReLULayer>(this, {&x, &slopes});
}
IPluginV2Layer* Network::addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin,
                                     ITensor* const* shapeInputs, int32_t shapeCount) noexcept {
  return add_plugin_layer<IPluginV2Layer>(this, listed(inputs, count), plugin, listed(shapeInputs, shapeCount));
}
IPluginV3Layer* Network::addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs,
                                     int32_t shapeCount, IPluginV3& plugin) noexcept {
  return add_plugin_layer<IPluginV3Layer>(this, listed(inputs, count), plugin, listed(shapeInputs, shapeCount));
}
IPoolingLayer* Network::addPoolingNd(ITensor& x, PoolingType type, const Dims& window) noexcept {
  return add<IPoolingLayer>(this, {&x}, [&](auto& l) {
    set_window(l, window);
    l.setPoolingType(type);
    l.setWindowSizeNd(window);
  });
}
IQuantizeLayer* Network::addQuantize(ITensor& x, ITensor& scale, DataType to) noexcept {
  return add<IQuantizeLayer>(this, {&x, &scale}, [&](auto& l) { l.setToType(to); });
}
IRaggedSoftMaxLayer* Network::addRaggedSoftMax(ITensor& x, ITensor& bounds) noexcept {
  return add<IRaggedSoftMaxLayer>(this, {&x, &bounds});
}
IReduceLayer* Network::addReduce(ITensor& x, ReduceOperation op, uint32_t axes, bool keepDimensions) noexcept {
  return add<IReduceLayer>(this, {&x}, [&](auto& l) {
    l.setOperation(op);
    l.setReduceAxes(axes);
    l.setKeepDimensions(keepDimensions);
  });
}
IResizeLayer* Network::addResize(ITensor& x) noexcept { return add<IResizeLayer>(this, {&x}); }
IReverseSequenceLayer* Network::addReverseSequence(ITensor& x, ITensor& lengths) noexcept {
  return add<IReverseSequenceLayer>(this, {&x, &lengths});
}
IRNNv2Layer* Network::addRNNv2(ITensor& x, int32_t layers, int32_t hiddenSize, int32_t maxLength,
                               RNNOperation op) noexcept {
  const auto fill = [&](IRNNv2Layer& l) {
    l.setLayerCount(layers);
    l.setHiddenSize(hiddenSize);
    l.setMaxSeqLength(maxLength);
    l.setOperation(op);
  };
  return op == RNNOperation::kLSTM ? add<IRNNv2Layer, 3>(this, {&x}, fill) : add<IRNNv2Layer, 2>(this, {&x}, fill);
}
IRotaryEmbeddingLayer* Network::addRotaryEmbedding(ITensor& x, ITensor& cosines, ITensor& sines, bool interleaved,
                                                   int32_t rotatedSize) noexcept {
  return add<IRotaryEmbeddingLayer>(this, {&x, &cosines, &sines}, [&](auto& l) {
    l.setInterleaved(interleaved);
    l.setRotaryEmbeddingDim(rotatedSize);
  });
}
IScaleLayer* Network::addScale(ITensor& x, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept {
  return add<IScaleLayer>(this, {&x}, [&](auto& l) {
    l.setMode(mode);
    l.setShift(shift);
    l.setScale(scale);
    l.setPower(power);
  });
}
IScaleLayer* Network::addScaleNd(ITensor& x, ScaleMode mode, Weights shift, Weights scale, Weights power,
                                 int32_t channelAxis) noexcept {
  IScaleLayer* layer = addScale(x, mode, shift, scale, power);
  if (layer != nullptr) layer->setChannelAxis(channelAxis);
  return layer;
}
IScatterLayer* Network::addScatter(ITensor& data, ITensor& indices, ITensor& updates, ScatterMode mode) noexcept {
  return add<IScatterLayer>(this, {&data, &indices, &updates}, [&](auto& l) { l.setMode(mode); });
}
ISelectLayer* Network::addSelect(ITensor& condition, ITensor& ifTrue, ITensor& ifFalse) noexcept {
  return add<ISelectLayer>(this, {&condition, &ifTrue, &ifFalse});
}
IShapeLayer* Network::addShape(ITensor& x) noexcept { return add<IShapeLayer>(this, {&x}); }
IShuffleLayer* Network::addShuffle(ITensor& x) noexcept { return add<IShuffleLayer>(this, {&x}); }
ISliceLayer* Network::addSlice(ITensor& x, const Dims& start, const Dims& size, const Dims& stride) noexcept {
  return add<ISliceLayer>(this, {&x}, with_region(start, size, stride));
}
ISliceAssignLayer* Network::addSliceAssign(ITensor& x, const Dims& start, const Dims& size, const Dims& stride,
                                           ITensor& value) noexcept {
  return add<ISliceAssignLayer>(this, {&x, &value}, with_region(start, size, stride));
}
ISoftMaxLayer* Network::addSoftMax(ITensor& x) noexcept { return add<ISoftMaxLayer>(this, {&x}); }
ISqueezeLayer* Network::addSqueeze(ITensor& x, ITensor& axes) noexcept { return add<ISqueezeLayer>(this, {&x, &axes}); }
ITopKLayer* Network::addTopK(ITensor& x, TopKOperation op, int32_t k, uint32_t axes, DataType indicesType) noexcept {
  return add<ITopKLayer, 2>(this, {&x}, [&](auto& l) {
    l.setOperation(op);
    l.setK(k);
    l.setReduceAxes(axes);
    l.setIndicesType(indicesType);
  });
}
IUnaryLayer* Network::addUnary(ITensor& x, UnaryOperation op) noexcept {
  return add<IUnaryLayer>(this, {&x}, [&](auto& l) { l.setOperation(op); });
}
IUnsqueezeLayer* Network::addUnsqueeze(ITensor& x, ITensor& axes) noexcept {
  return add<IUnsqueezeLayer>(this, {&x, &axes});
}

ILoop* Network::addLoop() noexcept { return add_flow(this, mState->loops); }
ITripLimitLayer* ILoop::addTripLimit(ITensor& limit, TripLimit kind) noexcept {
  return add_boundary<ITripLimitLayer, 0>(this, {&limit}, [&](auto& l) { l.setTripLimit(kind); });
}
IRecurrenceLayer* ILoop::addRecurrence(ITensor& initial) noexcept {
  return add_boundary<IRecurrenceLayer>(this, {&initial});
}
IIteratorLayer* ILoop::addIterator(ITensor& x, int32_t axis, bool reverse) noexcept {
  return add_boundary<IIteratorLayer>(this, {&x}, [&](auto& l) {
    l.setAxis(axis);
    l.setReverse(reverse);
  });
}
ILoopOutputLayer* ILoop::addLoopOutput(ITensor& x, LoopOutput kind, int32_t axis) noexcept {
  return add_boundary<ILoopOutputLayer>(this, {&x}, [&](auto& l) {
    l.setLoopOutput(kind);
    l.setAxis(axis);
  });
}

IIfConditional* Network::addIfConditional() noexcept { return add_flow(this, mState->conditionals); }
IConditionLayer* IIfConditional::setCondition(ITensor& condition) noexcept {
  return add_boundary<IConditionLayer, 0>(this, {&condition});
}
IIfConditionalInputLayer* IIfConditional::addInput(ITensor& x) noexcept {
  return add_boundary<IIfConditionalInputLayer>(this, {&x});
}
IIfConditionalOutputLayer* IIfConditional::addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept {
  return add_boundary<IIfConditionalOutputLayer>(this, {&ifTrue, &ifFalse});
}

ILoop* BoundaryLayer::getLoop() const noexcept {
  return is_of_conditional(*this) ? nullptr : static_cast<ILoop*>(owner);
}
IIfConditional* BoundaryLayer::getConditional() const noexcept {
  return is_of_conditional(*this) ? static_cast<IIfConditional*>(owner) : nullptr;
}

}  // namespace nvinfer1
