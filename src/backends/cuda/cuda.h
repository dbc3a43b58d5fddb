#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "camshaft/allocator.h"
#include "runtime/backend.h"

namespace camshaft::core::cuda {

/// The usable GPUs. With no driver there are none.
std::vector<DeviceInfo> devices();
/// Why there are none, and what to install. Empty when there is one.
std::string why_no_device();

/// Throws, saying why, if that GPU cannot be used.
std::shared_ptr<Backend> make_backend(int ordinal, const std::shared_ptr<DeviceAllocator>& allocator = {});
/// Implements `camshaft::peak_flops`.
std::map<std::string, double> peak_flops(const std::string& device);

/// Needs NVRTC and no GPU: it lists tactics and compiles them for a compute capability such as 90, and runs nothing.
std::shared_ptr<Backend> make_compile_only_backend(int capability);

}  // namespace camshaft::core::cuda
