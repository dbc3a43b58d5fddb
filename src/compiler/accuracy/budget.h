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

/// Finds layers to keep in a wider form, so that `error_with` is at most `tolerance` and little time is lost. `savings`
/// has the time that each layer saves when it is narrow. None of those found could be narrowed when it was last tried.
/// It bisects, so each sensitive layer among n costs about log n trials.
Budget spend_budget(const std::vector<double>& savings, double tolerance,
                    const std::function<double(const std::vector<bool>& widened)>& error_with);

}  // namespace camshaft::core
