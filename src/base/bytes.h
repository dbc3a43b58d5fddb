// The one encoding behind plans, caches and digests: little-endian, with variable-length integers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "camshaft/error.h"

namespace camshaft::core {

class CAMSHAFT_API ByteWriter {
 public:
  void integer(int64_t value);
  void real(double value);
  void text(std::string_view value);
  void digest(const Digest& value);
  void count(size_t value) { integer(static_cast<int64_t>(value)); }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Throws rather than read past the end.
class CAMSHAFT_API ByteReader {
 public:
  /// What release 0.1's TensorRT facade added to its plans has integers of eight bytes.
  enum class Integers : uint8_t { variable, fixed };

  explicit ByteReader(std::string_view bytes, Integers integers = Integers::variable)
      : rest_(bytes), integers_(integers) {}

  int64_t integer();
  /// An integer in [0, limit).
  size_t index(size_t limit);
  /// A number of items that follow, each of at least one byte.
  size_t count() { return index(rest_.size()); }
  double real();
  std::string_view text();
  Digest digest();
  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  /// A reader of the next text.
  ByteReader section() { return ByteReader(text(), integers_); }

 private:
  std::string_view take(size_t size);

  std::string_view rest_;
  Integers integers_;
};

}  // namespace camshaft::core
