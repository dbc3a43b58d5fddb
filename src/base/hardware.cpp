#include "camshaft/hardware.h"

#include "base/error.h"

namespace camshaft {

std::vector<std::string> fast_features(int capability) {
  const int c = capability;
  if (c < 50 || c > 129)
    core::fail("compute capability {}.{} is not known; the table covers 5.0 to 12.x", c / 10, c % 10);
  const std::pair<const char*, bool> rows[] = {
      {"tf32", c >= 80},
      {"fp16", c >= 53 && c != 61},
      {"bf16", c >= 80},
      {"int8", c >= 70 || c == 61},
      {"fp8", c >= 89},
      {"fp16-tensor-cores", c >= 70},
      {"int8-tensor-cores", c >= 72},
      {"dla", c == 72 || c == 87},
  };
  std::vector<std::string> features;
  for (const auto& [name, is_fast] : rows) {
    if (is_fast) features.emplace_back(name);
  }
  return features;
}

}  // namespace camshaft
