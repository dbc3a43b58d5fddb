#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "camshaft/error.h"

namespace camshaft {

struct DeviceInfo {
  std::string id;            ///< What `LoadOptions::device` takes: "cpu", "cuda:0".
  std::string name;          ///< The maker's name for the chip.
  std::string architecture;  ///< "sm_90", "avx2".
  int processors = 0;        ///< Multiprocessors, or usable CPU threads.
  size_t memory_bytes = 0;
  std::vector<std::string> features = {};
};

/// The CPU, then every usable GPU.
CAMSHAFT_API std::vector<DeviceInfo> devices();
/// Why `devices()` lists no GPU, and what to install. Empty when it lists one.
CAMSHAFT_API std::string why_no_gpu();

}  // namespace camshaft
