#pragma once

#include <mutex>

#include "onnxruntime/runtime.h"

namespace camshaft::hosts::ort {

/// Runs one part's engine, for any number of threads at once.
class Kernel : public OrtNodeComputeInfo {
 public:
  /// `fused` is the node that stands for the part. If that is the session's only node, `whole_session_gpu` is where
  /// ONNX Runtime keeps its tensors, and otherwise `CAMSHAFT_CPU`.
  Kernel(Owned<CamshaftEngine> engine, Ort::ConstNode fused, int32_t whole_session_gpu);

  /// If so, the next two must enclose each of the session's runs, which then has a `Lane`.
  bool is_whole_session() const { return is_whole_session_; }
  void begin_session_run() const;
  /// Waits, and throws for a bad index or an overflow.
  void end_session_run();

 private:
  void run(Ort::KernelContext call);
  /// `copies` receives those that had to come to the host.
  void bind_inputs(CamshaftContext* context, Ort::KernelContext call, std::vector<Owned<CamshaftBuffer>>& copies) const;
  /// Gives whether the engine will write straight into ONNX Runtime's tensor.
  bool bind_output(CamshaftContext* context, Ort::KernelContext call, size_t index) const;
  void copy_output(const CamshaftContext* context, Ort::KernelContext call, size_t index) const;
  Owned<CamshaftContext> borrow_context();
  void give_back(Owned<CamshaftContext> context);

  Owned<CamshaftEngine> engine_;
  int32_t gpu_;
  bool is_whole_session_;
  /// For each of the engine's tensors, its position in the fused node.
  std::vector<size_t> inputs_, outputs_;
  std::mutex mutex_;
  std::vector<Owned<CamshaftContext>> idle_;
};

}  // namespace camshaft::hosts::ort
