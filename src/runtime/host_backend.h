// The parts of a back end that are the same wherever device memory is host memory.
#pragma once

#include "runtime/backend.h"

namespace camshaft::core {

class HostQueue : public Queue {
 public:
  void copy(void* target, const void* source, size_t bytes, Direction direction) override;
  void densify(void* target, const TensorView& source) override;
  Fault* fault() override { return &fault_; }
  void start_timer() override;
  double stop_timer() override;
  /// The quickest of a few launches.
  double measure(const Call& call) override;

 private:
  Fault fault_;
  double started_ = 0;
};

class HostBackend : public Backend {
 public:
  bool is_host() const override { return true; }
  std::shared_ptr<void> allocate(size_t bytes) const override;
  std::unique_ptr<Queue> queue() const override { return std::make_unique<HostQueue>(); }
};

}  // namespace camshaft::core
