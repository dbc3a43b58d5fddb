#pragma once

#include <map>
#include <string>

namespace camshaft::core::cuda {

/// As `camshaft::peak_flops`.
std::map<std::string, double> peak_flops(const std::string& device);

}  // namespace camshaft::core::cuda
