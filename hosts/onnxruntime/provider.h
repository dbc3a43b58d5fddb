#pragma once

#include "onnxruntime/kernel.h"
#include "onnxruntime/settings.h"

namespace camshaft::hosts::ort {

/// One session's provider.
class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* session, const OrtLogger* logger, int32_t gpu);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  void compile(std::span<const OrtGraph*> graphs, const OrtNode** fused, OrtNodeComputeInfo** kernels);
  Owned<CamshaftEngine> build(Ort::ConstGraph graph, Ort::ConstNode fused);

  ProviderSettings settings_;
  const OrtLogger* logger_;
  /// Where ONNX Runtime keeps the tensors.
  int32_t gpu_;
  /// From the last `claim`.
  Owned<CamshaftSupport> types_;
  /// They wait for `compile`. After an error at any earlier step, Python goes on without the provider.
  std::exception_ptr bad_option_, bad_name_;
  bool has_compiled_ = false, is_undivided_ = false;
  /// Null unless one kernel is the whole session.
  Kernel* sole_kernel_ = nullptr;
};

}  // namespace camshaft::hosts::ort
