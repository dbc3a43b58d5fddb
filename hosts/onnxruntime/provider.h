#pragma once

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
  // These two are from the last `claim`. ONNX Runtime only logs an error there, so the user's waits for `compile`.
  Owned<CamshaftSupport> types_;
  std::exception_ptr bad_option_;
};

}  // namespace camshaft::hosts::ort
