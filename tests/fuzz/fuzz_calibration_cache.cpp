#include <cstdlib>

#include "camshaft/calibration.h"
#include "support.h"

namespace camshaft::core::fuzz {

/// Whatever is read, and can be written, must come back the same.
void read(std::string_view bytes) {
  const Ranges ranges = read_calibration_cache(bytes);
  const std::string text = write_calibration_cache(ranges);
  try {
    if (read_calibration_cache(text) != ranges) std::abort();
  } catch (const Error&) {
    std::abort();
  }
}

}  // namespace camshaft::core::fuzz
