// TensorRT's tensor formats and INT8 scales, which exist only at a network's edges and round plugins.
// The core sees a formatted buffer as a dense tensor of the logical shape, with the channels rounded up.
#pragma once

#include "lowering/ops.h"

namespace camshaft::trt {

struct Format {
  /// The channels are rounded up to a multiple of this.
  int64_t width = 1;
  /// The number of axes after the channels. Zero for LINEAR.
  int64_t spatial = 0;
  bool channels_last = false;
  const char* description = nullptr;

  /// Throws for the formats of the DLA.
  static const Format& of(TensorFormat format);
  int64_t channel_axis(int64_t rank) const { return rank - spatial - 1; }
  /// Whether a tensor has the axes that the format needs, and a static number of channels.
  bool fits(const Ints& dims) const;
  /// The shape that the core sees.
  Ints padded(Ints dims) const;
  /// Counted in vectors.
  Ints strides(const Ints& dims) const;
};

/// The formats, the cheapest first.
std::span<const TensorFormat> all_formats();

/// How a tensor is stored.
struct Storage {
  DType dtype = DType::f32;
  TensorFormat format = TensorFormat::kLINEAR;
  /// What a step of an INT8 element is worth. Zero where integers stand for themselves.
  float scale = 0;
};

/// The scale that a tensor's dynamic range gives it, or zero.
float scale_of(const ITensor& tensor);

Value store(const Ops& ops, Value x, const Storage& storage);
/// Undoes `store`. `dims` is the logical shape, of which only the channels need be known.
Value restore(const Ops& ops, Value stored, const Storage& storage, const Ints& dims, DType dtype);

}  // namespace camshaft::trt
