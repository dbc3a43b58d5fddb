// Integer operands whose values decide a layer's work, or must keep a promise, and so cannot be noise.
#pragma once

#include <optional>

#include "runtime/program.h"

namespace camshaft::core {

/// What `buffer` should hold while `layer` is timed, if it matters: caches are half full, and unique indices differ.
std::optional<Tensor> tuning_values(const Layer& layer, size_t buffer, const Program& program, Symbols symbols);

/// Whether the time that it takes depends on lengths that are data.
bool reads_lengths(const Problem& problem);

}  // namespace camshaft::core
