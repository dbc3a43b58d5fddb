#pragma once

#include <string_view>

#include "camshaft/c_api.h"
#include "camshaft/options.h"

namespace camshaft::c_api {

enum class Purpose : uint8_t { build, load };

/// Its samples point into the caller's.
BuildOptions read_options(const CamshaftOptions* options, Purpose purpose);
/// Sets one option from its text.
void apply_setting(std::string_view name, std::string_view value, Purpose purpose, BuildOptions& options);

}  // namespace camshaft::c_api
