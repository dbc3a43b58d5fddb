#pragma once

#include "c_api/tensors.h"
#include "camshaft/engine.h"

namespace camshaft::c_api {

/// An engine with its descriptions in C's form. Its contexts and states share it.
struct DescribedEngine {
  explicit DescribedEngine(Engine made);

  Engine engine;
  TensorInfos inputs, outputs, state;
  CamshaftEngineInfo info;
};

}  // namespace camshaft::c_api

struct CamshaftEngine {
  std::shared_ptr<const camshaft::c_api::DescribedEngine> described;
};
