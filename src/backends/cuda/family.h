#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/driver/device.h"
#include "runtime/backend.h"

namespace camshaft::core::cuda {

/// One kernel skeleton with its tactics. A file in the family's folder defines it, and families.cpp lists it.
/// The members mean what their namesakes in `Backend` do.
struct Family {
  /// Becomes each tactic's `implementation`.
  std::string_view name;
  /// Sees every problem, and gives nothing for those that it cannot take.
  std::vector<Tactic> (*tactics)(const Problem& problem, Symbols symbols, const Target& target) = nullptr;
  /// CUDA C++ that may include any .cuh file by its path from src/backends/cuda, and nothing else.
  std::vector<std::string> (*sources)(const Problem& problem, const Tactic& tactic, const Target& target) = nullptr;
  /// The device's context is current.
  std::unique_ptr<Kernel> (*kernel)(const KernelRequest& request, const Device& device) = nullptr;
  /// Optional.
  bool (*keeps_whole)(const Op& op, std::span<const Type> inputs, const Target& target) = nullptr;
  size_t longest_chain = 1;
};

std::span<const Family* const> families();

/// The cost model's microseconds for a kernel that does next to nothing. Every tactic's cost includes it.
constexpr double kLaunchCost = 1.5;

/// Tensor cores truncate as they accumulate. Past this many terms, that error nears FP16's own rounding.
constexpr int64_t kLongestTensorCoreSum = 1 << 15;

}  // namespace camshaft::core::cuda
