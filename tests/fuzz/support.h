// What the fuzzers share. A reader may throw `Error`; any other way out is a fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "compiler/compile_plan.h"

namespace camshaft::core::fuzz {

/// Each fuzzer defines this.
void read(std::string_view bytes);

/// No timing, cache folder or log.
BuildOptions plain_options();
Backends reference_backends();

/// Goes on from a reader's result as a build or load does, and runs the plan if that is sure to be quick.
void compile_and_run(const Model& model, Tuning tuning, const LoadOptions& options = plain_options());

}  // namespace camshaft::core::fuzz
