// The layer classes. Each has one list of its fields, which gives its members, accessors and Python properties.
// A row is F(kind, type, Name, python_name, ...), and types.h describes the kinds.
#pragma once

#include <cmath>
#include <map>
#include <tuple>

#include "camshaft_trt/layer.h"

// clang-format off
#define CAMSHAFT_TRT_NO_FIELDS(F)
#define CAMSHAFT_TRT_2D(F, Name, python, Whole) \
  F(DERIVED, DimsHW, Name, python, DimsHW(get##Whole().d[0], get##Whole().d[1]), set##Whole(value))
#define CAMSHAFT_TRT_WINDOW(F) \
  F(STORED, Dims, StrideNd, stride_nd, ) \
  F(STORED, Dims, PrePadding, pre_padding, ) \
  F(STORED, Dims, PostPadding, post_padding, ) \
  F(STORED, PaddingMode, PaddingMode, padding_mode, ) \
  F(DERIVED, Dims, PaddingNd, padding_nd, mPrePadding, mPrePadding = mPostPadding = value) \
  CAMSHAFT_TRT_2D(F, Stride, stride, StrideNd) \
  CAMSHAFT_TRT_2D(F, Padding, padding, PaddingNd)
#define CAMSHAFT_TRT_WEIGHTS(F) \
  F(OVERRIDABLE, Weights, KernelWeights, kernel, 1, mKernelWeights, ) \
  F(OVERRIDABLE, Weights, BiasWeights, bias, 2, mBiasWeights, )
#define CAMSHAFT_TRT_FILTER(F) \
  CAMSHAFT_TRT_WEIGHTS(F) \
  F(STORED, int64_t, NbOutputMaps, num_output_maps, ) \
  F(STORED, int64_t, NbGroups, num_groups, 1) \
  F(STORED, Dims, KernelSizeNd, kernel_size_nd, ) \
  F(STORED, Dims, DilationNd, dilation_nd, ) \
  CAMSHAFT_TRT_2D(F, KernelSize, kernel_size, KernelSizeNd) \
  CAMSHAFT_TRT_2D(F, Dilation, dilation, DilationNd)
#define CAMSHAFT_TRT_POOLING(F) \
  F(STORED, PoolingType, PoolingType, type, ) \
  F(STORED, Dims, WindowSizeNd, window_size_nd, ) \
  F(STORED, float, BlendFactor, blend_factor, ) \
  F(STORED, bool, AverageCountExcludesPadding, average_count_excludes_padding, true) \
  CAMSHAFT_TRT_2D(F, WindowSize, window_size, WindowSizeNd)
#define CAMSHAFT_TRT_FULLY_CONNECTED(F) \
  CAMSHAFT_TRT_WEIGHTS(F) \
  F(STORED, int64_t, NbOutputChannels, num_output_channels, )
#define CAMSHAFT_TRT_ACTIVATION(F) \
  F(STORED, ActivationType, ActivationType, type, ) \
  F(DERIVED, float, Alpha, alpha, std::isnan(mAlpha) ? usual(0) : mAlpha, mAlpha = value) \
  F(DERIVED, float, Beta, beta, std::isnan(mBeta) ? usual(1) : mBeta, mBeta = value)
#define CAMSHAFT_TRT_ELEMENTWISE(F) F(STORED, ElementWiseOperation, Operation, op, )
#define CAMSHAFT_TRT_UNARY(F) F(STORED, UnaryOperation, Operation, op, )
#define CAMSHAFT_TRT_SCALE(F) \
  F(STORED, ScaleMode, Mode, mode, ) \
  F(STORED, Weights, Shift, shift, ) \
  F(STORED, Weights, Scale, scale, ) \
  F(STORED, Weights, Power, power, ) \
  F(DERIVED, int32_t, ChannelAxis, channel_axis, mAxis.orDefault(*this), mAxis.set(value))
#define CAMSHAFT_TRT_SOFTMAX(F) \
  F(DERIVED, uint32_t, Axes, axes, mAxes != 0 ? mAxes : 1U << DefaultAxis().orDefault(*this), mAxes = value)
#define CAMSHAFT_TRT_CONCATENATION(F) F(DERIVED, int32_t, Axis, axis, mAxis.orDefault(*this), mAxis.set(value))
#define CAMSHAFT_TRT_SHUFFLE(F) \
  F(STORED, Permutation, FirstTranspose, first_transpose, {0, 1, 2, 3, 4, 5, 6, 7}) \
  F(STORED, Permutation, SecondTranspose, second_transpose, {0, 1, 2, 3, 4, 5, 6, 7}) \
  F(STORED, bool, ZeroIsPlaceholder, zero_is_placeholder, true) \
  F(OVERRIDABLE, Dims, ReshapeDimensions, reshape_dims, 1, noDims(), noDims())
#define CAMSHAFT_TRT_REGION(F) \
  F(OVERRIDABLE, Dims, Start, start, startInput(), noDims(), ) \
  F(OVERRIDABLE, Dims, Size, shape, startInput() + 1, noDims(), ) \
  F(OVERRIDABLE, Dims, Stride, stride, startInput() + 2, noDims(), )
#define CAMSHAFT_TRT_SLICE(F) \
  F(OVERRIDABLE, Dims, Axes, axes, 5, noDims(), ) \
  F(STORED, SampleMode, Mode, mode, )
#define CAMSHAFT_TRT_CONSTANT(F) \
  F(STORED, Dims, Dimensions, shape, ) \
  F(STORED, Weights, Weights, weights, )
#define CAMSHAFT_TRT_MATRIX_MULTIPLY(F) \
  F(STORED, MatrixOperation, Operation0, op0, ) \
  F(STORED, MatrixOperation, Operation1, op1, )
#define CAMSHAFT_TRT_REDUCE(F) \
  F(STORED, ReduceOperation, Operation, op, ) \
  F(STORED, uint32_t, ReduceAxes, axes, ) \
  F(STORED, bool, KeepDimensions, keep_dims, )
#define CAMSHAFT_TRT_RESIZE(F) \
  F(STORED, InterpolationMode, ResizeMode, resize_mode, ) \
  F(STORED, ResizeCoordinateTransformation, CoordinateTransformation, coordinate_transformation, \
    ResizeCoordinateTransformation::kASYMMETRIC) \
  F(STORED, ResizeRoundMode, NearestRounding, nearest_rounding, ResizeRoundMode::kFLOOR) \
  F(STORED, ResizeSelector, SelectorForSinglePixel, selector_for_single_pixel, ) \
  F(STORED, float, CubicCoeff, cubic_coeff, -0.75F) \
  F(STORED, bool, ExcludeOutside, exclude_outside, ) \
  F(DERIVED, Dims, OutputDimensions, shape, getInput(1) != nullptr ? noDims() : mDims, setTarget(value, {})) \
  F(DERIVED, std::vector<float>, ScaleList, scales, mScales, setTarget(noDims(), value)) \
  F(DERIVED, bool, AlignCorners, align_corners, \
    mCoordinateTransformation == ResizeCoordinateTransformation::kALIGN_CORNERS, \
    mCoordinateTransformation = value ? ResizeCoordinateTransformation::kALIGN_CORNERS \
                                      : ResizeCoordinateTransformation::kASYMMETRIC)
#define CAMSHAFT_TRT_CAST(F) F(STORED, DataType, ToType, to_type, )
#define CAMSHAFT_TRT_GATHER(F) \
  F(STORED, int32_t, GatherAxis, axis, ) \
  F(STORED, GatherMode, Mode, mode, ) \
  F(STORED, int32_t, NbElementWiseDims, num_elementwise_dims, )
#define CAMSHAFT_TRT_INDICES(F) F(STORED_OK, DataType, IndicesType, indices_type, DataType::kINT32)
#define CAMSHAFT_TRT_TOPK(F) \
  F(STORED, TopKOperation, Operation, op, ) \
  F(OVERRIDABLE, int32_t, K, k, 1, -1, ) \
  F(STORED, uint32_t, ReduceAxes, axes, ) \
  CAMSHAFT_TRT_INDICES(F)
#define CAMSHAFT_TRT_PADDING(F) \
  F(STORED, Dims, PrePaddingNd, pre_padding_nd, ) \
  F(STORED, Dims, PostPaddingNd, post_padding_nd, ) \
  CAMSHAFT_TRT_2D(F, PrePadding, pre_padding, PrePaddingNd) \
  CAMSHAFT_TRT_2D(F, PostPadding, post_padding, PostPaddingNd)
#define CAMSHAFT_TRT_NORMALIZATION(F) \
  F(STORED, float, Epsilon, epsilon, 1e-5F) \
  F(STORED, uint32_t, Axes, axes, ) \
  F(STORED, int64_t, NbGroups, num_groups, 1) \
  F(STORED, DataType, ComputePrecision, compute_precision, )
#define CAMSHAFT_TRT_QUANTIZE(F) \
  F(STORED, int32_t, Axis, axis, -1) \
  F(STORED_OK, Dims, BlockShape, block_shape, ) \
  F(STORED, DataType, ToType, to_type, )
#define CAMSHAFT_TRT_DYNAMIC_QUANTIZE(F) \
  F(STORED, int32_t, BlockSize, block_size, ) \
  F(STORED, DataType, ScaleType, scale_type, )
#define CAMSHAFT_TRT_SCATTER(F) \
  F(STORED, ScatterMode, Mode, mode, ) \
  F(STORED, int32_t, Axis, axis, )
#define CAMSHAFT_TRT_FILL(F) \
  F(OVERRIDABLE, Dims, Dimensions, shape, 0, noDims(), ) \
  F(STORED, FillOperation, Operation, operation, ) \
  F(OVERRIDABLE, double, Alpha, alpha, 1, -1, ) \
  F(OVERRIDABLE, double, Beta, beta, 2, -1, 1) \
  F(STORED, DataType, ToType, to_type, )
#define CAMSHAFT_TRT_LRN(F) \
  F(STORED, int64_t, WindowSize, window_size, ) \
  F(STORED, float, Alpha, alpha, ) \
  F(STORED, float, Beta, beta, ) \
  F(STORED, float, K, k, )
#define CAMSHAFT_TRT_EINSUM(F) \
  F(DERIVED_OK, Text, Equation, equation, mText.c_str(), mText = value != nullptr ? value : "")
#define CAMSHAFT_TRT_GRID_SAMPLE(F) \
  F(STORED, InterpolationMode, InterpolationMode, interpolation_mode, InterpolationMode::kLINEAR) \
  F(STORED, bool, AlignCorners, align_corners, ) \
  F(STORED_OK, SampleMode, SampleMode, sample_mode, SampleMode::kFILL)
#define CAMSHAFT_TRT_NMS(F) \
  F(STORED, BoundingBoxFormat, BoundingBoxFormat, bounding_box_format, ) \
  F(STORED, int32_t, TopKBoxLimit, topk_box_limit, 5000) \
  CAMSHAFT_TRT_INDICES(F)
#define CAMSHAFT_TRT_ONE_HOT(F) F(STORED, int32_t, Axis, axis, )
#define CAMSHAFT_TRT_CUMULATIVE(F) \
  F(STORED_OK, CumulativeOperation, Operation, op, ) \
  F(STORED, bool, Exclusive, exclusive, ) \
  F(STORED, bool, Reverse, reverse, )
#define CAMSHAFT_TRT_REVERSE_SEQUENCE(F) \
  F(STORED, int32_t, BatchAxis, batch_axis, 1) \
  F(STORED, int32_t, SequenceAxis, sequence_axis, )
#define CAMSHAFT_TRT_TRIP_LIMIT(F) F(STORED, TripLimit, TripLimit, kind, )
#define CAMSHAFT_TRT_ITERATOR(F) \
  F(STORED, int32_t, Axis, axis, ) \
  F(STORED, bool, Reverse, reverse, )
#define CAMSHAFT_TRT_LOOP_OUTPUT(F) \
  F(STORED, LoopOutput, LoopOutput, kind, ) \
  F(STORED, int32_t, Axis, axis, )
#define CAMSHAFT_TRT_ASSERTION(F) \
  F(DERIVED, Text, Message, message, mText.c_str(), mText = value != nullptr ? value : "")
#define CAMSHAFT_TRT_RNN(F) \
  F(STORED, RNNOperation, Operation, op, ) \
  F(STORED, RNNInputMode, InputMode, input_mode, ) \
  F(STORED, RNNDirection, Direction, direction, ) \
  F(STORED, int32_t, LayerCount, num_layers, ) \
  F(STORED, int32_t, HiddenSize, hidden_size, ) \
  F(STORED, int32_t, MaxSeqLength, max_seq_length, ) \
  F(INPUT, ITensor*, HiddenState, hidden_state, 1) \
  F(INPUT, ITensor*, CellState, cell_state, 2) \
  F(INPUT, ITensor*, SequenceLengths, seq_lengths, 3)
#define CAMSHAFT_TRT_ATTENTION(F) \
  F(STORED_OK, AttentionNormalizationOp, NormalizationOperation, norm_op, ) \
  F(STORED_OK, CausalMaskKind, CausalKind, causal_kind, ) \
  F(DERIVED_OK, bool, Causal, causal, mCausalKind != CausalMaskKind::kNONE, \
    mCausalKind = value ? CausalMaskKind::kUPPER_LEFT : CausalMaskKind::kNONE) \
  F(STORED_OK, bool, Decomposable, decomposable, ) \
  F(STORED_OK, DataType, NormalizationQuantizeToType, normalization_quantize_to_type, ) \
  F(STORED_OK, int32_t, NbRanks, num_ranks, 1) \
  F(STORED_OK, AttentionIOForm, QueryForm, query_form, ) \
  F(STORED_OK, AttentionIOForm, KeyValueForm, key_value_form, ) \
  F(INPUT, ITensor*, Mask, mask, 3) \
  F(INPUT, ITensor*, NormalizationQuantizeScale, normalization_quantize_scale, 4) \
  F(INPUT, ITensor*, QueryLengths, query_lengths, 5) \
  F(INPUT, ITensor*, KeyValueLengths, key_value_lengths, 6)
#define CAMSHAFT_TRT_ROTARY_EMBEDDING(F) \
  F(STORED, bool, Interleaved, interleaved, ) \
  F(STORED_OK, int32_t, RotaryEmbeddingDim, rotary_embedding_dim, )
#define CAMSHAFT_TRT_KV_CACHE_UPDATE(F) \
  F(STORED_OK, KVCacheMode, CacheMode, cache_mode, ) \
  F(STORED_OK, AttentionIOForm, UpdateForm, update_form, ) \
  F(INPUT, ITensor*, UpdateLengths, update_lengths, 3)

// L(Name, LayerType, base class, fields) is the class INameLayer. These have nothing but their fields.
#define CAMSHAFT_TRT_PLAIN_LAYERS(L) \
  L(Convolution, kCONVOLUTION, FilterLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Deconvolution, kDECONVOLUTION, FilterLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Pooling, kPOOLING, WindowLayer, CAMSHAFT_TRT_POOLING) \
  L(FullyConnected, kFULLY_CONNECTED, ILayer, CAMSHAFT_TRT_FULLY_CONNECTED) \
  L(ElementWise, kELEMENTWISE, ILayer, CAMSHAFT_TRT_ELEMENTWISE) \
  L(Unary, kUNARY, ILayer, CAMSHAFT_TRT_UNARY) \
  L(Shuffle, kSHUFFLE, ILayer, CAMSHAFT_TRT_SHUFFLE) \
  L(Slice, kSLICE, RegionLayer, CAMSHAFT_TRT_SLICE) \
  L(SliceAssign, kSLICE_ASSIGN, RegionLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Constant, kCONSTANT, ILayer, CAMSHAFT_TRT_CONSTANT) \
  L(Reduce, kREDUCE, ILayer, CAMSHAFT_TRT_REDUCE) \
  L(Identity, kIDENTITY, ILayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Cast, kCAST, ILayer, CAMSHAFT_TRT_CAST) \
  L(Shape, kSHAPE, ILayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Gather, kGATHER, ILayer, CAMSHAFT_TRT_GATHER) \
  L(TopK, kTOPK, ILayer, CAMSHAFT_TRT_TOPK) \
  L(Padding, kPADDING, ILayer, CAMSHAFT_TRT_PADDING) \
  L(Select, kSELECT, ILayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(ParametricReLU, kPARAMETRIC_RELU, ILayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Quantize, kQUANTIZE, QuantizingLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Dequantize, kDEQUANTIZE, QuantizingLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(DynamicQuantize, kDYNAMIC_QUANTIZE, QuantizingLayer, CAMSHAFT_TRT_DYNAMIC_QUANTIZE) \
  L(Scatter, kSCATTER, ILayer, CAMSHAFT_TRT_SCATTER) \
  L(LRN, kLRN, ILayer, CAMSHAFT_TRT_LRN) \
  L(GridSample, kGRID_SAMPLE, ILayer, CAMSHAFT_TRT_GRID_SAMPLE) \
  L(Squeeze, kSQUEEZE, ILayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Unsqueeze, kUNSQUEEZE, ILayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(NMS, kNMS, ILayer, CAMSHAFT_TRT_NMS) \
  L(NonZero, kNON_ZERO, ILayer, CAMSHAFT_TRT_INDICES) \
  L(OneHot, kONE_HOT, ILayer, CAMSHAFT_TRT_ONE_HOT) \
  L(Cumulative, kCUMULATIVE, ILayer, CAMSHAFT_TRT_CUMULATIVE) \
  L(ReverseSequence, kREVERSE_SEQUENCE, ILayer, CAMSHAFT_TRT_REVERSE_SEQUENCE) \
  L(TripLimit, kTRIP_LIMIT, BoundaryLayer, CAMSHAFT_TRT_TRIP_LIMIT) \
  L(Recurrence, kRECURRENCE, BoundaryLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(Iterator, kITERATOR, BoundaryLayer, CAMSHAFT_TRT_ITERATOR) \
  L(LoopOutput, kLOOP_OUTPUT, BoundaryLayer, CAMSHAFT_TRT_LOOP_OUTPUT) \
  L(Condition, kCONDITION, BoundaryLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(IfConditionalInput, kCONDITIONAL_INPUT, BoundaryLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(IfConditionalOutput, kCONDITIONAL_OUTPUT, BoundaryLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(RotaryEmbedding, kROTARY_EMBEDDING, ILayer, CAMSHAFT_TRT_ROTARY_EMBEDDING) \
  L(KVCacheUpdate, kKVCACHE_UPDATE, ILayer, CAMSHAFT_TRT_KV_CACHE_UPDATE) \
  L(RaggedSoftMax, kRAGGED_SOFTMAX, ILayer, CAMSHAFT_TRT_NO_FIELDS)

#define CAMSHAFT_TRT_LAYERS(L) \
  CAMSHAFT_TRT_PLAIN_LAYERS(L) \
  L(Activation, kACTIVATION, ILayer, CAMSHAFT_TRT_ACTIVATION) \
  L(Scale, kSCALE, ILayer, CAMSHAFT_TRT_SCALE) \
  L(SoftMax, kSOFTMAX, ILayer, CAMSHAFT_TRT_SOFTMAX) \
  L(Concatenation, kCONCATENATION, ILayer, CAMSHAFT_TRT_CONCATENATION) \
  L(MatrixMultiply, kMATRIX_MULTIPLY, ILayer, CAMSHAFT_TRT_MATRIX_MULTIPLY) \
  L(Resize, kRESIZE, ILayer, CAMSHAFT_TRT_RESIZE) \
  L(Einsum, kEINSUM, ILayer, CAMSHAFT_TRT_EINSUM) \
  L(Assertion, kASSERTION, ILayer, CAMSHAFT_TRT_ASSERTION) \
  L(Fill, kFILL, ILayer, CAMSHAFT_TRT_FILL) \
  L(Normalization, kNORMALIZATION, ILayer, CAMSHAFT_TRT_NORMALIZATION) \
  L(RNNv2, kRNN_V2, ILayer, CAMSHAFT_TRT_RNN) \
  L(AttentionOutput, kATTENTION_OUTPUT, ILayer, CAMSHAFT_TRT_ATTENTION) \
  L(PluginV2, kPLUGIN_V2, PluginLayer, CAMSHAFT_TRT_NO_FIELDS) \
  L(PluginV3, kPLUGIN_V3, PluginLayer, CAMSHAFT_TRT_NO_FIELDS)
// clang-format on

namespace camshaft {
namespace trt {
class Plugin;
}
}  // namespace camshaft

namespace nvinfer1 {

class IIfConditional;
class ILoop;
class IPluginV2;
class IPluginV3;
using Text = char const*;

/// An axis that is the third from the end of the layer's first input until it is set.
class TENSORRTAPI DefaultAxis {
 public:
  int32_t orDefault(ILayer const& layer) const noexcept;
  void set(int32_t axis) noexcept {
    mAxis = axis;
    mIsSet = true;
  }

 private:
  int32_t mAxis = 0;
  bool mIsSet = false;
};

class TENSORRTAPI WindowLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_WINDOW)
};
class TENSORRTAPI FilterLayer : public WindowLayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_FILTER)
};
class TENSORRTAPI RegionLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_REGION)
  /// The input that overrides the start. Those for the size and the stride follow it.
  int32_t startInput() const noexcept { return getType() == LayerType::kSLICE_ASSIGN ? 2 : 1; }
};
class TENSORRTAPI QuantizingLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_QUANTIZE)
};
/// What loops and conditionals share. They belong to their network.
class ControlFlow {
 public:
  char const* getName() const noexcept { return name.c_str(); }
  void setName(char const* text) noexcept { name = text != nullptr ? text : ""; }

  INetworkDefinition* network = nullptr;
  std::vector<ILayer*> boundaries;
  std::string name;
};
class TENSORRTAPI BoundaryLayer : public ILayer {
 public:
  ILoop* getLoop() const noexcept;
  IIfConditional* getConditional() const noexcept;

  ControlFlow* owner = nullptr;
};
using ILoopBoundaryLayer = BoundaryLayer;
using IIfConditionalBoundaryLayer = BoundaryLayer;
class TENSORRTAPI PluginLayer : public ILayer {
 public:
  /// The layer's own clone of the caller's plugin.
  std::shared_ptr<camshaft::trt::Plugin> plugin;
  /// How many of its last inputs only shape its outputs.
  int32_t shapeInputs = 0;
};

#define CAMSHAFT_TRT_DECLARE_LAYER(Name, kind, Base, LIST) \
  class TENSORRTAPI I##Name##Layer : public Base {         \
    CAMSHAFT_TRT_FIELDS(LIST)                              \
  };
CAMSHAFT_TRT_PLAIN_LAYERS(CAMSHAFT_TRT_DECLARE_LAYER)
#undef CAMSHAFT_TRT_DECLARE_LAYER

class TENSORRTAPI IActivationLayer : public ILayer {
  /// ONNX's default for alpha (0) or beta (1).
  float usual(int parameter) const noexcept;
  float mAlpha = NAN, mBeta = NAN;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_ACTIVATION)
};

class TENSORRTAPI IScaleLayer : public ILayer {
  DefaultAxis mAxis;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_SCALE)
};

class TENSORRTAPI ISoftMaxLayer : public ILayer {
  uint32_t mAxes = 0;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_SOFTMAX)
};

class TENSORRTAPI IConcatenationLayer : public ILayer {
  DefaultAxis mAxis;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_CONCATENATION)
};

class TENSORRTAPI IMatrixMultiplyLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_MATRIX_MULTIPLY)
  MatrixOperation getOperation(int32_t index) const noexcept { return index == 0 ? mOperation0 : mOperation1; }
  void setOperation(int32_t index, MatrixOperation op) noexcept {
    (index == 0 ? mOperation0 : mOperation1) = op;
    edited();
  }
};

class TENSORRTAPI IResizeLayer : public ILayer {
  /// It is an error, and changes nothing, once input 1 gives the shape.
  void setTarget(Dims const& dims, std::vector<float> scales) noexcept;
  Dims mDims = noDims();
  std::vector<float> mScales;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_RESIZE)
  void setScales(float const* scales, int32_t count) noexcept { setScaleList({scales, scales + count}); }
  int32_t getScales(int32_t size, float* scales) const noexcept;
};

class TENSORRTAPI IEinsumLayer : public ILayer {
  std::string mText;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_EINSUM)
};

class TENSORRTAPI IAssertionLayer : public ILayer {
  std::string mText;
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_ASSERTION)
};

class TENSORRTAPI IFillLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_FILL)
  /// It is an error if a double cannot hold the value.
  void setAlphaInt64(int64_t value) noexcept { setAlpha(exactly(value)); }
  void setBetaInt64(int64_t value) noexcept { setBeta(exactly(value)); }
  int64_t getAlphaInt64() const noexcept { return static_cast<int64_t>(getAlpha()); }
  int64_t getBetaInt64() const noexcept { return static_cast<int64_t>(getBeta()); }
  bool isAlphaBetaInt64() const noexcept { return mIsInt64; }

 private:
  double exactly(int64_t value) noexcept;
  bool mIsInt64 = false;
};

class TENSORRTAPI INormalizationLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_NORMALIZATION)
  bool isV2() const noexcept { return wasAddedAsV2; }
  bool wasAddedAsV2 = false;
};

/// Its outputs are the last layer's at each step, the final hidden states and, for an LSTM, the final cell states.
class TENSORRTAPI IRNNv2Layer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_RNN)
  int32_t getDataLength() const noexcept;
  /// With two directions, `layer` counts each layer's forward half and then its backward one.
  void setWeightsForGate(int32_t layer, RNNGateType gate, bool isW, Weights weights) noexcept {
    store(mWeights, Gate(layer, gate, isW), weights);
  }
  void setBiasForGate(int32_t layer, RNNGateType gate, bool isW, Weights bias) noexcept {
    store(mBiases, Gate(layer, gate, isW), bias);
  }
  Weights getWeightsForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept {
    return find(mWeights, Gate(layer, gate, isW));
  }
  Weights getBiasForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept {
    return find(mBiases, Gate(layer, gate, isW));
  }

 private:
  using Gate = std::tuple<int32_t, RNNGateType, bool>;
  using Table = std::map<Gate, Weights>;
  void store(Table& table, Gate const& gate, Weights weights) noexcept {
    table[gate] = weights;
    edited();
  }
  static Weights find(Table const& table, Gate const& gate) noexcept {
    return table.count(gate) > 0 ? table.at(gate) : Weights{};
  }
  Table mWeights, mBiases;
};

/// One layer stands for the attention and for its boundaries. The scores are not scaled.
class TENSORRTAPI IAttentionOutputLayer : public ILayer {
  CAMSHAFT_TRT_FIELDS(CAMSHAFT_TRT_ATTENTION)
  IAttentionOutputLayer* getAttention() noexcept { return this; }
  bool setInput(int32_t index, ITensor& tensor) noexcept { return setOptionalInput(index, &tensor); }
  bool setName(char const* name) noexcept {
    ILayer::setName(name);
    return true;
  }
  bool setMetadata(char const* text) noexcept {
    ILayer::setMetadata(text);
    return true;
  }
};
using IAttention = IAttentionOutputLayer;
using IAttentionBoundaryLayer = IAttentionOutputLayer;
using IAttentionInputLayer = IAttentionOutputLayer;

class TENSORRTAPI ILoop : public ControlFlow {
 public:
  ITripLimitLayer* addTripLimit(ITensor& limit, TripLimit kind) noexcept;
  /// Its input 1, which must be set, is its value on the next trip.
  IRecurrenceLayer* addRecurrence(ITensor& initial) noexcept;
  IIteratorLayer* addIterator(ITensor& x, int32_t axis = 0, bool reverse = false) noexcept;
  ILoopOutputLayer* addLoopOutput(ITensor& x, LoopOutput kind, int32_t axis = 0) noexcept;
};

class TENSORRTAPI IIfConditional : public ControlFlow {
 public:
  IConditionLayer* setCondition(ITensor& condition) noexcept;
  IIfConditionalInputLayer* addInput(ITensor& x) noexcept;
  IIfConditionalOutputLayer* addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept;
};

class TENSORRTAPI IPluginV2Layer : public PluginLayer {
 public:
  IPluginV2& getPlugin() noexcept;
};

class TENSORRTAPI IPluginV3Layer : public PluginLayer {
 public:
  IPluginV3& getPlugin() noexcept;
};

}  // namespace nvinfer1
