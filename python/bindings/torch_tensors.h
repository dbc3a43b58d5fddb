// What makes a call from PyTorch quick. Nothing here links to PyTorch.
#pragma once

#include "bindings.h"
#include "camshaft/tensor.h"

namespace camshaft::python {

/// A tensor that is used on the stream that made it, and so need not outlive the call that enqueues its use.
/// DLPack costs more than a short engine's launch.
struct Lent {
  TensorView view;
  nb::object tensor;
};

void bind_torch_tensors(nb::module_& module);

}  // namespace camshaft::python
