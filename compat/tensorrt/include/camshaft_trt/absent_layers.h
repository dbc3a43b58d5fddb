// Layers that no network can hold: adding one is an error. They are declared so that programs that name them compile.
#pragma once

#include "camshaft_trt/layer.h"

namespace nvinfer1 {

class TENSORRTAPI IDistCollectiveLayer : public ILayer {};

class TENSORRTAPI IMoELayer : public ILayer {
  CAMSHAFT_TRT_STORED(MoEActType, ActivationType, , )
  CAMSHAFT_TRT_STORED(DataType, QuantizationToType, , )
  CAMSHAFT_TRT_STORED(Dims, QuantizationBlockShape, , )
  CAMSHAFT_TRT_STORED(DataType, DynQOutputScaleType, , )
  CAMSHAFT_TRT_STORED(float, SwigluParamLimit, , )
  CAMSHAFT_TRT_STORED(float, SwigluParamAlpha, , )
  CAMSHAFT_TRT_STORED(float, SwigluParamBeta, , )
  void setGatedWeights(ITensor&, ITensor&, ITensor&, MoEActType) noexcept {}
  void setGatedBiases(ITensor&, ITensor&, ITensor&) noexcept {}
  void setQuantizationStatic(ITensor&, DataType) noexcept {}
  void setQuantizationDynamicDblQ(ITensor&, DataType, Dims const&, DataType) noexcept {}
  void setSwigluParams(float, float, float) noexcept {}
};

}  // namespace nvinfer1
