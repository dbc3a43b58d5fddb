// The one file that knows which back ends there are.
#include "api/backends.h"

#include <charconv>
#include <cstdlib>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "backends/reference/reference.h"
#include "base/error.h"
#include "camshaft/explain.h"

namespace camshaft {
namespace core {
namespace {

std::shared_ptr<Backend> open_device(std::string_view name, const LoadOptions& options, Monitor& monitor) {
  if (name == "auto") {
    if (!cuda::devices().empty()) return cuda::make_backend(0, options.allocator);
    monitor.log(Severity::info, "using the CPU: " + cuda::why_no_device());
  }
  if (name == "auto" || name == "cpu") return cpu::make_backend(options.threads);
  if (name == "reference") return reference::make_backend();
  if (name == "cuda") return cuda::make_backend(0, options.allocator);
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int ordinal = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, ordinal).ptr == end && ordinal >= 0)
      return cuda::make_backend(ordinal, options.allocator);
  }
  fail("unknown device \"{}\"{}; the choices are auto, cpu, cuda, cuda:N and reference", name,
       name == options.device ? "" : " in $CAMSHAFT_DEVICE");
}

}  // namespace

Backends open_backends(const LoadOptions& options, Monitor& monitor) {
  if (options.threads < 0) fail("threads is {}, but must be positive, or zero for all", options.threads);
  const char* preferred = std::getenv("CAMSHAFT_DEVICE");
  std::string_view name = options.device;
  if (name == "auto" && preferred != nullptr && *preferred != '\0') name = preferred;
  return {open_device(name, options, monitor), reference::make_backend(), cpu::make_backend(options.threads)};
}

}  // namespace core

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = core::cuda::devices();
  all.insert(all.begin(), core::cpu::make_backend()->device());
  return all;
}

std::map<std::string, double> peak_flops(const std::string& device) { return core::cuda::peak_flops(device); }

std::string why_no_gpu() { return core::cuda::why_no_device(); }

}  // namespace camshaft
