#pragma once

#include "camshaft/options.h"

namespace camshaft {

/// "int8" or "int4".
CAMSHAFT_API std::string_view name_of(WeightPrecision precision);
CAMSHAFT_API WeightPrecision weight_precision_named(std::string_view name);

}  // namespace camshaft
