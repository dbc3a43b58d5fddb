#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "camshaft/info.h"
#include "camshaft/tensor.h"

namespace camshaft {

/// An input that an output feeds in the next run.
struct StateInfo : TensorInfo {
  std::string output;
  /// The axis along which it grows with each run, or -1. `shape` has its capacity there.
  int64_t growing_axis = -1;
};

/// The tensors that one stream of runs keeps on the device. It comes from `Engine::state`, and copies refer to the same
/// tensors. Use it in one run at a time, with any context of its engine.
///
/// It starts as zeros, or empty along an axis that grows. Dynamic sizes, such as the batch's, are taken from the first
/// run's inputs, and hold until `reset`.
class CAMSHAFT_API State {
 public:
  /// Returns it to how it started, and keeps its memory.
  void reset() const;
  /// The positions that its growing tensors hold. Zero if none grows.
  int64_t length() const;
  /// A copy of one tensor on the host, by its input's name, after the runs so far.
  Tensor get(std::string_view name) const;
  /// Replaces one tensor.
  void set(std::string_view name, const TensorView& tensor) const;

  struct Impl;
  explicit State(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace camshaft
