#include "runtime/scan_range.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace camshaft::core {
namespace {

constexpr uint32_t kSign = 1U << 31;

uint32_t top_bits(const char* element, uint32_t width) {
  if (width == 2) {
    uint16_t half = 0;
    std::memcpy(&half, element, sizeof half);
    return uint32_t{half} << 16;
  }
  uint32_t bits = 0;
  std::memcpy(&bits, element + width - sizeof bits, sizeof bits);
  return bits;
}

uint32_t top_bits_of(DType dtype, double value) {
  alignas(double) char element[sizeof(double)] = {};
  convert(DType::f64, &value, dtype, element, 1);
  return top_bits(element, static_cast<uint32_t>(size_of(dtype)));
}

Suspects classify(uint32_t bits, const ScanRange& range) {
  const uint32_t magnitude = bits & ~kSign;
  if (magnitude <= range.limit) return 0;
  if (magnitude < range.infinity) return kTooLarge;
  if (magnitude > range.infinity) return kNotANumber;
  return (bits & kSign) != 0 ? kMinusInfinity : kPlusInfinity;
}

/// Tests all the elements of a 64-bit word at once: adding `headroom` carries a magnitude over the limit into its sign.
class WordTest {
 public:
  explicit WordTest(const ScanRange& range) {
    const uint32_t element_bits = 8 * range.width;
    const uint64_t headroom = uint64_t{~kSign - range.limit} << 32 >> (64 - element_bits);
    for (uint32_t shift = 0; shift < 64; shift += element_bits) {
      signs_ |= uint64_t{1} << (shift + element_bits - 1);
      headroom_ |= headroom << shift;
    }
  }

  static constexpr int64_t kBlockBytes = 512;

  bool passes(const char* block) const {
    uint64_t sums = 0;
    for (int64_t i = 0; i < kBlockBytes; i += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, block + i, sizeof word);
      sums |= (word & ~signs_) + headroom_;
    }
    return (sums & signs_) == 0;
  }

 private:
  uint64_t signs_ = 0, headroom_ = 0;
};

}  // namespace

ScanRange scan_range(DType dtype, const void* data, int64_t count, Suspects suspects, double limit) {
  const uint32_t infinity = dtype == DType::f16 ? 0x7c000000 : dtype == DType::f64 ? 0x7ff00000 : 0x7f800000;
  ScanRange range{data, count, static_cast<uint32_t>(size_of(dtype)), suspects, infinity - 1, infinity};
  if ((suspects & kTooLarge) != 0) range.limit = std::min(range.limit, top_bits_of(dtype, limit));
  return range;
}

ScanRange scan_range(const Scan& scan, const void* buffer, Symbols symbols) {
  const Operand& operand = scan.operand;
  int64_t first = operand.offset.eval(symbols);
  int64_t count = 1;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    const int64_t size = operand.shape[axis].eval(symbols);
    if (size == 0) return scan_range(operand.dtype, buffer, 0, 0);
    const int64_t reach = (size - 1) * operand.strides[axis].eval(symbols);
    first += std::min<int64_t>(reach, 0);
    count += std::abs(reach);
  }
  const char* data = static_cast<const char*>(buffer) + first * static_cast<int64_t>(size_of(operand.dtype));
  return scan_range(operand.dtype, data, scan.suspects != 0 ? count : 0, scan.suspects, scan.limit);
}

Suspects find_suspects(const ScanRange& range) {
  const WordTest test(range);
  const auto* data = static_cast<const char*>(range.data);
  const int64_t bytes = range.count * range.width - (range.padding != nullptr ? *range.padding * range.row_bytes : 0);
  Suspects found = 0;
  for (int64_t start = 0; start < bytes; start += WordTest::kBlockBytes) {
    const int64_t end = start + WordTest::kBlockBytes;
    if (end <= bytes && test.passes(data + start)) continue;
    for (int64_t i = start; i < std::min(end, bytes); i += range.width) {
      found |= classify(top_bits(data + i, range.width), range);
    }
  }
  return found & range.suspects;
}

}  // namespace camshaft::core
