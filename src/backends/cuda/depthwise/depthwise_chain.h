// Recognises a depthwise or finely grouped convolution with any 1x1 convolutions around it, and packs their constants.
#pragma once

#include "backends/cuda/operands/window.h"

namespace camshaft::core::cuda {

/// An epilogue that loads only per-channel constants, split as clamp(maths(acc + bias)).
struct ChannelEpilogue {
  static std::optional<ChannelEpilogue> of(const Expr& epilogue, std::span<const Bound> operands);

  /// The struct that `Activation` in depthwise/inverted_residual.cuh takes.
  std::string declaration(std::string_view name) const;
  /// The number of per-channel constants: the bias, and those that `maths` loads.
  int rows() const { return 1 + static_cast<int>(loads.size()); }

  std::optional<Bound> bias;
  Expr maths;
  std::vector<Bound> loads;
  std::optional<double> low, high;
};

/// An optional 1x1 expansion, the grouped filter and an optional 1x1 projection, as in a MobileNet block. The channels
/// between them are the hidden channels.
struct DepthwiseChain {
  /// Byte offsets in the packed constants of `channels` hidden channels. The expansion's weights come first.
  struct Chunk {
    int channels, projection, taps, expand_constants, filter_constants, bytes;
  };

  static std::optional<DepthwiseChain> of(const Problem& problem);

  const Bound& x() const { return expand ? expand->x() : filter.x(); }
  const Planar& last() const { return project ? *project : filter; }
  int input_channels() const { return expand ? static_cast<int>(expand->weights().shape[3].value()) : 0; }
  int hidden_channels() const { return static_cast<int>(filter.weights().shape[0].value()); }
  /// A divisor or a multiple of 8.
  int group_channels() const { return static_cast<int>(filter.weights().shape[3].value()); }
  int output_channels() const { return project ? static_cast<int>(project->weights().shape[0].value()) : 0; }

  /// Whether the hidden channels can be cut into chunks of this many.
  bool suits_chunk(int channels) const {
    return group_channels() <= 8 || (channels % group_channels() == 0 && hidden_channels() % channels == 0);
  }
  Chunk chunk(int channels) const;
  Tensor pack(const Chunk& chunk, Constants constants) const;

  std::optional<Planar> expand, project;
  Planar filter;
  ChannelEpilogue expand_epilogue, filter_epilogue;
};

}  // namespace camshaft::core::cuda
