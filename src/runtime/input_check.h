// Checks a caller's tensors against the model's inputs, and explains what is wrong.
#pragma once

#include <span>
#include <string_view>

#include "runtime/plan.h"

namespace camshaft::core {

/// The position of the port with that name. `role` is "input" or "output".
size_t find_port(const std::vector<Port>& ports, std::string_view name, std::string_view role);

/// Checks the type, the rank and the fixed sizes.
void check_input(const Port& port, const TensorView& tensor);

/// Throws unless one of the profiles holds the tensors, which have passed `check_input`.
void check_ranges(const std::vector<Port>& ports, const std::vector<Profile>& profiles,
                  std::span<const TensorView> inputs);

/// Sets the input symbols from tensors that have passed `check_input`, and returns the first profile that holds them.
size_t bind_symbols(const Plan& plan, std::span<const TensorView> inputs, std::span<int64_t> symbols);

}  // namespace camshaft::core
