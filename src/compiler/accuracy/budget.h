#pragma once

#include <functional>
#include <vector>

namespace camshaft::core {

struct Budget {
  bool met = false;
  /// With the layers that stay widened, or if it is not met, with all of them.
  double error = 0;
  std::vector<bool> widened;
  /// For each widened layer, the error when it was last tried narrow.
  std::vector<double> error_if_narrow;
};

/// Finds few layers to widen so that `error_with` is at most `tolerance`. No one of them could be narrowed when it was
/// last tried. A few guilty layers among n are found in a small multiple of log n trials each.
Budget spend_budget(size_t layers, double tolerance,
                    const std::function<double(const std::vector<bool>& widened)>& error_with);

}  // namespace camshaft::core
