#include "backends/cuda/driver/driver.h"

#include <cstdlib>

#include "backends/cuda/driver/library.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kOldestVersion = 12000;
constexpr int kNotStarted = 3, kNoDevice = 100;

std::string describe(const Driver& cu, int status) {
  const char *name = nullptr, *text = nullptr;
  if (cu.GetErrorName(status, &name) != 0 || cu.GetErrorString(status, &text) != 0) {
    return fmt::format("error {}", status);
  }
  return fmt::format("{} ({})", text, name);
}

/// Fills in `cu`, and returns what is wrong.
std::string load(Driver& cu) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return "no NVIDIA driver was found (libcuda.so.1); to use a GPU, install driver 525 or later, and in a container "
           "pass the GPU through (docker run --gpus all)";
  }
  int (*get_version)(int*) = nullptr;
  if (!find_symbol(library, "cuDriverGetVersion", get_version) || get_version(&cu.version) != 0) {
    return "libcuda.so.1 is not a working NVIDIA driver; if it is the toolkit's stub, take it off LD_LIBRARY_PATH";
  }
  if (cu.version < kOldestVersion) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, and 12.0 is needed; install driver 525 or later",
                       cu.version / 1000, cu.version % 1000 / 10);
  }
#define CAMSHAFT_FIND(name, suffix, ...) \
  if (!find_symbol(library, "cu" #name #suffix, cu.name)) return "the NVIDIA driver lacks cu" #name "; update it";
  CAMSHAFT_DRIVER_FUNCTIONS(CAMSHAFT_FIND)
#undef CAMSHAFT_FIND
  find_symbol(library, "cuGraphAddDependencies_v2", cu.GraphAddDependencies);

  int status = cu.Init(0);
  if (status == 0) status = cu.DeviceGetCount(&cu.device_count);
  if (status != 0 && status != kNoDevice) {
    return fmt::format("the NVIDIA driver did not start: {}; check that nvidia-smi works", describe(cu, status));
  }
  if (cu.device_count > 0) return "";
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr ? fmt::format("CUDA_VISIBLE_DEVICES=\"{}\" leaves no GPU visible", visible)
                            : "the NVIDIA driver sees no GPU; check that nvidia-smi lists one";
}

}  // namespace

const Driver& driver() {
  // Never destroyed, since other static objects may hold device memory.
  static const Driver* const instance = [] {
    auto* cu = new Driver;
    cu->problem = load(*cu);
    return cu;
  }();
  return *instance;
}

void throw_driver_error(int status, const char* doing) {
  if (status == kNotStarted) {  // It did start, so that was in a parent process.
    fail(
        "CUDA cannot be used in a process forked from one that had started it; spawn the process instead (in Python, "
        "multiprocessing.get_context(\"spawn\"))");
  }
  fail("CUDA failed while {}: {}", doing, describe(driver(), status));
}

}  // namespace camshaft::core::cuda
