#pragma once

#include "camshaft/error.h"

namespace camshaft {

/// A value did not fit FP16 or BF16, and that spoiled a run's answer. The message names the layer or input, and the
/// remedy. The engine and the context still work.
class CAMSHAFT_API Overflow : public Error {
 public:
  using Error::Error;
};

}  // namespace camshaft
