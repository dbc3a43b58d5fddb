#pragma once

#include <bit>
#include <cstdint>

namespace camshaft::core {

/// The default of an op's optional real field: a NaN that no arithmetic makes. An unset field is neither printed nor
/// encoded, so an op can gain one and keep the digests by which plans and caches know its layers.
constexpr uint64_t kUnsetBits = 0x7FF8'756E'7365'7400;
constexpr double kUnset = std::bit_cast<double>(kUnsetBits);

constexpr bool is_set(double field) { return std::bit_cast<uint64_t>(field) != kUnsetBits; }

}  // namespace camshaft::core
