#include "camshaft/options.h"

#include <array>

#include "base/error.h"

namespace camshaft {
namespace {

constexpr std::array<std::string_view, 6> kPrecisions = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};

}  // namespace

std::string_view name_of(Precision precision) { return kPrecisions.at(static_cast<size_t>(precision)); }

Precision precision_named(std::string_view name) {
  for (size_t i = 0; i < kPrecisions.size(); ++i) {
    if (kPrecisions[i] == name) return static_cast<Precision>(i);
  }
  const std::vector<std::string> known(kPrecisions.begin(), kPrecisions.end());
  core::fail("unknown precision \"{}\"; the choices are {}", name, core::join(known));
}

}  // namespace camshaft
