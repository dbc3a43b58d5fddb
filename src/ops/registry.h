#pragma once

#include <span>
#include <string_view>

#include "ir/op.h"

namespace camshaft::core::ops {

std::span<const OpDef* const> all_ops();
/// Null for an unknown name.
const OpDef* find_op(std::string_view name);

}  // namespace camshaft::core::ops
