// How the general GEMM reads its A or B operand, a factor, as a matrix of (batch, row, K). `row` does the part of the
// addressing that does not depend on K, and `load` gives false in a convolution's padding.
#pragma once
#include "operands/grouped_axes.cuh"

/// A factor that lies in memory.
template <class Tensor>
struct Matrix {
  using Element = typename Tensor::Type;
  static constexpr int width = Tensor::kWidth;
  const Tensor& tensor;

  struct Row {
    Index offset;
  };
  DEVICE Row row(Index batch, Index row) const { return {tensor.offset0(batch) + tensor.offset1(row)}; }
  DEVICE bool load(const Row& row, Index k, Vec<Element, width>& loaded) const {
    loaded = ::load<width>(tensor, {0, 0, k}, row.offset);
    return true;
  }
};

/// An implicit im2col of an image: (group, output pixel, tap and channel). `width` channels are contiguous. With
/// kHasPrologue, the image passes through per-channel maths as it is read. Padding stays zero.
template <class Image>
struct Patches {
  using Element = Choose<Image::kHasPrologue, f32, typename Image::Type>;
  static constexpr int width = Image::kWidth, kAxes = Image::kAxes;
  const Image& image;

  struct Row {
    Index offset, origin[kAxes];
  };

  DEVICE Row row(Index group, Index pixel) const {
    Row row;
    UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto& axis = image.axes[i];
      const Index output = axis.outputs.split(pixel);
      row.origin[i] =
          Image::kTransposed ? output + Index(axis.before) : output * Index(axis.step.value) - Index(axis.before);
    }
    row.offset = pixel * Index(image.image_stride) + group * Index(image.group_stride);
    return row;
  }

  DEVICE bool load(const Row& row, Index k, Vec<Element, width>& loaded) const {
    using Offset = Wrapping<Index>;  // A tap in the padding may overflow it.
    const Index channel = image.channels.split(k);
    Offset offset = row.offset + channel * Index(image.channel_stride);
    bool inside = true;
    UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto& axis = image.axes[i];
      const Index reach = (i + 1 == kAxes ? k : axis.taps.split(k)) * Index(axis.dilation);
      Index position = Image::kTransposed ? row.origin[i] - reach : row.origin[i] + reach;
      if constexpr (Image::kTransposed) inside &= position >= 0 && axis.step.split(position) == 0;
      inside &= Offset(position) < Offset(axis.size);
      offset += Offset(position) * Offset(axis.stride);
    }
    if (!inside) return false;
    const auto stored = load_vector<width>(image.data + Index(offset));
    if constexpr (Image::kHasPrologue) {
      loaded = evaluate(image.prologue, {channel}, Vec<Wide<typename Image::Type>, 1>{widen(stored.at[0])});
    } else {
      loaded = stored;
    }
    return true;
  }

  /// How many of a window's taps are inside the padded input.
  DEVICE Index padded_taps(const Row& row) const {
    Index taps = 1;
    UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const auto& axis = image.axes[i];
      const Index room = Index(axis.size + axis.after) - row.origin[i];
      taps *= min(Index(axis.taps.value), (room + Index(axis.dilation) - 1) / Index(axis.dilation));
    }
    return taps;
  }
};
