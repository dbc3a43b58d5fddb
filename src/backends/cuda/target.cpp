#include "backends/cuda/target.h"

#include <cstdlib>
#include <string_view>

namespace camshaft::core::cuda {

bool is_portable_forced() {
  const char* const value = std::getenv("CAMSHAFT_CUDA_PORTABLE");
  return value != nullptr && std::string_view(value) == "1";
}

Target typical_target(int capability) {
  constexpr int kKiB = 1024;
  constexpr size_t kMiB = size_t{1} << 20;
  if (capability < 75) return {capability, 56, 48 * kKiB, 64 * kKiB, 4 * kMiB, 0.7e6, 9e6};
  if (capability < 80) return {capability, 40, 64 * kKiB, 64 * kKiB, 4 * kMiB, 0.3e6, 8e6};
  if (capability == 80) return {capability, 108, 163 * kKiB, 164 * kKiB, 40 * kMiB, 1.5e6, 19e6};
  if (capability < 90 || capability >= 120) return {capability, 84, 99 * kKiB, 100 * kKiB, 6 * kMiB, 0.9e6, 36e6};
  return {capability, 132, 227 * kKiB, 228 * kKiB, 50 * kMiB, 3e6, 67e6};
}

}  // namespace camshaft::core::cuda
