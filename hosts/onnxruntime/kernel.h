#pragma once

#include <mutex>

#include "onnxruntime/runtime.h"

namespace camshaft::hosts::ort {

/// Runs one part's engine, for any number of threads at once.
class Kernel : public OrtNodeComputeInfo {
 public:
  /// `fused` is the node that stands for the part.
  Kernel(Owned<CamshaftEngine> engine, Ort::ConstNode fused);

 private:
  void run(Ort::KernelContext call);
  /// `copies` receives those that had to come to the host.
  void bind_inputs(CamshaftContext* context, Ort::KernelContext call, std::vector<Owned<CamshaftBuffer>>& copies) const;
  /// Gives whether the engine will write straight into ONNX Runtime's tensor.
  bool bind_output(CamshaftContext* context, Ort::KernelContext call, size_t index) const;
  void copy_output(const CamshaftContext* context, Ort::KernelContext call, size_t index) const;
  Owned<CamshaftContext> borrow_context();

  Owned<CamshaftEngine> engine_;
  int32_t gpu_;
  /// For each of the engine's tensors, its position in the fused node.
  std::vector<size_t> inputs_, outputs_;
  std::mutex mutex_;
  std::vector<Owned<CamshaftContext>> idle_;
};

}  // namespace camshaft::hosts::ort
