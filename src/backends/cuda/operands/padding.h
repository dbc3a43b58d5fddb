#pragma once

#include "backends/cuda/codegen/record.h"

namespace camshaft::core::cuda {

/// The operand that counts the packed rows which a layer may skip, among those of `bound_operands`.
std::optional<Bound> padding_of(const Problem& layer, const std::vector<Bound>& operands);
/// The same for a layer, or for a chain whose links all have one.
std::optional<Bound> padding_of(const Problem& problem);

/// A struct whose `skipped()` says how many of a kernel's last `rows` are padding, where the layer's result has
/// `tokens` rows. Without padding, that is a constant zero. It reads an activation.
Record padding_record(const std::optional<Bound>& padding, const Dim& rows, const Dim& tokens);
/// The size of the first axis that is not 1.
Dim tokens_of(const View& output);

}  // namespace camshaft::core::cuda
