#include "backends/cuda/peaks.h"

#include "backends/cuda/driver/driver.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

/// Multiply-adds in one multiprocessor each cycle. Where cards of one capability differ, it is the best of them.
std::map<std::string, double> multiply_adds(int capability) {
  const double fp32 = capability == 60 || (capability >= 70 && capability <= 80) ? 64 : 128;
  if (capability < 70) return {{"float32", fp32}, {"float16", 2 * fp32}, {"int8", 4 * fp32}};
  const double fp16 = capability == 80 || capability == 87    ? 1024
                      : capability == 90                      ? 2048
                      : capability >= 100 && capability < 120 ? 4096
                                                              : 512;
  std::map<std::string, double> rates = {{"float32", fp32}, {"float16", fp16}, {"int8", 2 * fp16}};
  if (capability >= 80) rates.insert({{"bfloat16", fp16}, {"tf32", fp16 / 2}});
  if (capability >= 89) rates.insert({{"float8_e4m3fn", 2 * fp16}, {"float8_e5m2", 2 * fp16}});
  return rates;
}

}  // namespace

std::map<std::string, double> peak_flops(const std::string& device) {
  if (!device.starts_with("cuda")) return {};
  for (int ordinal = 0; ordinal < driver().device_count; ++ordinal) {
    if (device != fmt::format("cuda:{}", ordinal)) continue;
    int handle = 0;
    check(driver().DeviceGet(&handle, ordinal), "opening the GPU");
    const auto query = [&](DeviceAttribute attribute) {
      int value = 0;
      check(driver().DeviceGetAttribute(&value, attribute, handle), "asking about the GPU");
      return value;
    };
    using enum DeviceAttribute;
    std::map<std::string, double> rates = multiply_adds(query(capability_major) * 10 + query(capability_minor));
    for (auto& [type, rate] : rates) rate *= 2e3 * query(clock_kilohertz) * query(multiprocessors);
    return rates;
  }
  fail("there is no device \"{}\"; give the id of one of the devices, such as \"cuda:0\"", device);
}

}  // namespace camshaft::core::cuda
