// TensorRT's own plugins that models commonly name. They are written as layers, which fuse and run on any device.
#pragma once

#include "lowering/lowering.h"

namespace camshaft::trt {

/// The fields that a plugin was made with, copied.
class Settings {
 public:
  explicit Settings(const PluginFieldCollection& given) {
    for (const PluginField& field : std::span(given.fields, given.nbFields)) {
      if (field.name == nullptr || field.data == nullptr || field.length <= 0) continue;
      const DType dtype = field.type == PluginFieldType::kFLOAT16   ? DType::f16
                          : field.type == PluginFieldType::kFLOAT32 ? DType::f32
                          : field.type == PluginFieldType::kINT64   ? DType::i64
                          : field.type == PluginFieldType::kINT32   ? DType::i32
                                                                    : DType::u8;
      values_[field.name] = Tensor::copy_of({dtype, {field.length}, const_cast<void*>(field.data)});
    }
  }

  bool has(const std::string& name) const { return values_.contains(name); }
  Value vector(const Ops& ops, const std::string& name) const {
    const Tensor& tensor = values_.at(name);
    if (!is_float(tensor.dtype())) fail("its field \"{}\" must be FLOAT32 or FLOAT16", name);
    return ops.cast(ops.graph.constant(tensor.view()), DType::f32);
  }
  double number(const std::string& name, double otherwise) const {
    if (!has(name)) return otherwise;
    const Tensor& tensor = values_.at(name);
    if (tensor.dtype() == DType::f32) return tensor.as<float>()[0];
    if (tensor.dtype() == DType::i32) return tensor.as<int32_t>()[0];
    if (tensor.dtype() != DType::i64) fail("its field \"{}\" must be FLOAT32, INT32 or INT64", name);
    return static_cast<double>(tensor.as<int64_t>()[0]);
  }

 private:
  std::map<std::string, Tensor> values_;
};

/// On [S, B, E, 1, 1]. It computes in FP32 whatever its `type_id`.
Values skip_layer_norm(const LayerContext& s, const Settings& settings);
/// On [1, E, S, 1]. The second result is the sum before it is normalised.
Values interleaved_skip_layer_norm(const LayerContext& s, const Settings& settings);

Values efficient_nms(const LayerContext& s, const Settings& settings);

}  // namespace camshaft::trt
