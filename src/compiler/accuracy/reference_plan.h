#pragma once

#include <memory>

#include "compiler/compile_plan.h"

namespace camshaft::core {

/// `program` on the reference back end, with its 16-bit floats widened to FP32 unless a layer relies on their bits.
std::shared_ptr<const Plan> reference_plan(Program program, const Profile& profile, const Backends& backends);

}  // namespace camshaft::core
