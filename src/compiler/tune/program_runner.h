#pragma once

#include <memory>
#include <vector>

#include "runtime/session.h"

namespace camshaft::core {

/// The queue and memory with which the compiler itself runs a whole program, on inputs that stay on the device.
class ProgramRunner {
 public:
  /// `plan` and `profile_plan` outlive this. The inputs are on the host, and are converted to their ports' types.
  ProgramRunner(const Plan& plan, const ProfilePlan& profile_plan, const std::vector<Tensor>& inputs);

  /// Runs the kernels that the profile plan has now.
  Executor executor();
  Queue& queue() const { return *queue_; }
  std::span<void* const> inputs() const { return addresses_; }

 private:
  const Plan& plan_;
  const ProfilePlan& profile_plan_;
  std::unique_ptr<Queue> queue_;
  QueueScope scope_;
  Arena activations_, outputs_;
  std::vector<std::shared_ptr<void>> placed_;
  std::vector<void*> addresses_;
};

}  // namespace camshaft::core
