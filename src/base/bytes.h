// The one encoding behind plans, caches and digests: little-endian, with variable-length integers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace camshaft::core {

class ByteWriter {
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
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  int64_t integer();
  /// An integer in [0, limit).
  size_t index(size_t limit);
  /// A number of items that follow, each of at least one byte.
  size_t count() { return index(rest_.size()); }
  double real();
  std::string_view text();
  Digest digest();
  bool done() const { return rest_.empty(); }

 private:
  std::string_view take(size_t size);

  std::string_view rest_;
};

}  // namespace camshaft::core
