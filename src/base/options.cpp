#include "camshaft/options.h"

#include <array>

#include "base/error.h"
#include "camshaft/weight_precision.h"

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

std::string_view name_of(WeightPrecision precision) { return precision == WeightPrecision::int4 ? "int4" : "int8"; }

WeightPrecision weight_precision_named(std::string_view name) {
  for (const WeightPrecision precision : {WeightPrecision::int8, WeightPrecision::int4}) {
    if (name_of(precision) == name) return precision;
  }
  core::fail("unknown weight precision \"{}\"; the choices are int8, int4", name);
}

}  // namespace camshaft
