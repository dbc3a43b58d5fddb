#include "base/chips.h"

#include "base/error.h"
#include "camshaft/hardware.h"

namespace camshaft::core {
namespace {

using enum Chip::Feature;
constexpr unsigned kVolta = kFastFp16 | kFastInt8 | kFp16TensorCores;
constexpr unsigned kTuring = kVolta | kInt8TensorCores | kTuringMma;
constexpr unsigned kAmpere = kTuring | kAmpereMma;
constexpr unsigned kAda = kAmpere | kFp8;
constexpr unsigned kBlackwell = kAda | kDependentLaunch;

// clang-format off
constexpr Chip kChips[] = {
    // sm  features                          rates        mma  shared     SMs   L2  TB/s  TFLOP/s
    {50,   0,                                128,  256,   0,    48,  64,    5,   2, 0.08,  1.3},  // GTX 750 Ti
    {52,   0,                                128,  256,   0,    48,  96,   24,   3, 0.3,   7},    // M40
    {53,   kFastFp16,                        128,  256,   0,    48,  64,    2,   1, 0.03,  0.5},  // Jetson TX1
    {60,   kFastFp16,                         64,  128,   0,    48,  64,   56,   4, 0.7,   9},    // P100
    {61,   kFastInt8,                        128,  256,   0,    48,  96,   30,   3, 0.35, 12},    // P40
    {62,   kFastFp16,                        128,  256,   0,    48,  64,    2,   1, 0.06,  0.7},  // Jetson TX2
    {70,   kVolta,                            64,  512,   0,    96,  96,   80,   6, 0.9,  14},    // V100
    {72,   kVolta | kInt8TensorCores | kDla,  64,  512,   0,    96,  96,    8,   1, 0.14,  1.4},  // Jetson Xavier
    {75,   kTuring,                           64,  512,   6,    64,  64,   40,   4, 0.3,   8},    // T4
    {80,   kAmpere,                           64, 1024, 2.2,   163, 164,  108,  40, 1.5,  19},    // A100
    {86,   kAmpere,                          128,  512,   6,    99, 100,   84,   6, 0.9,  36},    // RTX 3090 Ti
    {87,   kAmpere | kDla,                   128, 1024,   6,   163, 164,   16,   4, 0.2,   5},    // Jetson Orin
    {89,   kAda,                             128,  512,   6,    99, 100,  128,  72, 1.0,  83},    // RTX 4090
    {90,   kBlackwell | kClusters | kWgmma,  128, 2048, 1.7,   227, 228,  132,  50, 3,    67},    // H100
    {100,  kBlackwell | kClusters | kTcgen,  128, 4096, 1.7,   227, 228,  148, 126, 7.7,  75},    // B200
    {103,  kBlackwell | kClusters | kTcgen,  128, 4096, 1.7,   227, 228,  148, 126, 7.7,  75},    // B300
    {110,  kBlackwell | kClusters | kTcgen,  128, 4096, 1.7,   227, 228,   20,  32, 0.27,  8},    // Jetson Thor
    {120,  kBlackwell,                       128,  512,   6,    99, 100,  170,  96, 1.8, 105},    // RTX 5090
    {121,  kBlackwell,                       128,  512,   6,    99, 100,   48,  24, 0.27, 30},    // GB10
};
// clang-format on

}  // namespace

std::string Chip::architecture() const { return fmt::format("sm_{}{}", capability, capability == 90 ? "a" : ""); }

Chip chip_with(int capability) {
  Chip found = kChips[0];
  for (const Chip& chip : kChips) {
    if (chip.capability <= capability) found = chip;
  }
  found.capability = capability;
  return found;
}

}  // namespace camshaft::core

std::vector<std::string> camshaft::fast_features(int capability) {
  using enum core::Chip::Feature;
  if (capability < 50 || capability > 129)
    core::fail("compute capability {}.{} is not known; the table covers 5.0 to 12.x", capability / 10, capability % 10);
  constexpr std::pair<const char*, core::Chip::Feature> kNames[] = {{"tf32", kAmpereMma},
                                                                    {"fp16", kFastFp16},
                                                                    {"bf16", kAmpereMma},
                                                                    {"int8", kFastInt8},
                                                                    {"fp8", kFp8},
                                                                    {"fp16-tensor-cores", kFp16TensorCores},
                                                                    {"int8-tensor-cores", kInt8TensorCores},
                                                                    {"dla", kDla}};
  std::vector<std::string> features;
  for (const auto& [name, feature] : kNames) {
    if (core::chip_with(capability).has(feature)) features.emplace_back(name);
  }
  return features;
}
