// Recognises the scaling of an image before its first convolution, which back ends apply as they read the image.
#pragma once

#include <optional>

#include "runtime/problem.h"

namespace camshaft::core {

/// Of a chain's first link.
struct Preprocessing {
  /// Which input is the image. Every other that is loaded is a constant with one float for each channel.
  size_t image;
  /// The instruction that loads it.
  Reg load;
};

/// Nothing unless the chain starts with elementwise maths on an image of a few channels, beyond a cast between floats,
/// whose result only the convolution in the next link reads, just as it was written.
std::optional<Preprocessing> find_preprocessing(const Problem& chain);

}  // namespace camshaft::core
