#pragma once

#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace camshaft::core {

/// Why a layer with finite inputs gave infinities or NaN, the gravest last.
enum class Cause : uint8_t { model, unknown, overflow };

/// What one scan found, and where that arose.
struct Find {
  size_t checkpoint = 0, scan = 0;
  Suspects suspects = 0;
  bool is_output = false;
  /// A layer's position among all of the program's.
  size_t culprit = 0;
  Cause cause = Cause::model;
};

struct OverflowTrace {
  /// At most one for each scan.
  std::vector<Find> finds;
  std::vector<Tensor> outputs;
};

/// Runs finite host inputs a layer at a time, and follows infinities and NaN from the layers that make them to the
/// scans.
OverflowTrace trace_overflow(const std::shared_ptr<const Plan>& plan, size_t profile,
                             const std::vector<Tensor>& inputs);

bool has_non_finite(const Tensor& tensor);

}  // namespace camshaft::core
