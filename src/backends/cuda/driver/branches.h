// Which of a recording's calls may run side by side.
#pragma once

#include "backends/cuda/target.h"
#include "runtime/backend.h"

namespace camshaft::core::cuda {

/// A kernel that touches no memory but its problem's operands, its own constants and the workspace that it asks for.
class ProblemKernel {
 public:
  virtual ~ProblemKernel() = default;
  virtual const Problem& problem() const = 0;
};

/// The earlier calls that one must wait for.
struct Predecessors {
  /// The call before it in its branch, whose end it may overlap.
  std::optional<size_t> in_branch;
  std::vector<size_t> others;
};

/// Each call waits for the one before it, unless branches look faster. Calls that touch the same memory keep their
/// order, if either writes it. That is judged by the buffers' addresses, so updates must not make other buffers meet.
std::vector<Predecessors> plan_branches(std::span<const Call> calls, const Target& target);

}  // namespace camshaft::core::cuda
