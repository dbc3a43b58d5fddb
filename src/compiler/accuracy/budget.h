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

/// Finds a small set of layers to keep in a wider type, so that `error_with` is at most `tolerance`. None of them could
/// be narrowed when it was last tried. It bisects, so each sensitive layer among n costs about log n trials.
Budget spend_budget(size_t layers, double tolerance,
                    const std::function<double(const std::vector<bool>& widened)>& error_with);

}  // namespace camshaft::core
