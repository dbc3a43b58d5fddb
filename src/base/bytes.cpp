#include "base/bytes.h"

#include <bit>
#include <cstring>

#include "base/error.h"

namespace camshaft::core {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
T from_bytes(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

void ByteWriter::integer(int64_t value) {
  uint64_t zigzag = (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
  for (; zigzag >= 0x80; zigzag >>= 7) bytes_.push_back(static_cast<char>(zigzag | 0x80));
  bytes_.push_back(static_cast<char>(zigzag));
}

void ByteWriter::real(double value) { append(bytes_, value); }
void ByteWriter::digest(const Digest& value) { append(bytes_, value); }

void ByteWriter::text(std::string_view value) {
  count(value.size());
  bytes_.append(value);
}

int64_t ByteReader::integer() {
  if (integers_ == Integers::fixed) return from_bytes<int64_t>(take(sizeof(int64_t)));
  uint64_t zigzag = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(1)[0]);
    zigzag |= static_cast<uint64_t>(byte & 0x7F) << shift;
    if (byte < 0x80) return static_cast<int64_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
  }
  fail("an integer has too many bytes");
}

size_t ByteReader::index(size_t limit) {
  const int64_t value = integer();
  if (value < 0 || static_cast<size_t>(value) >= limit) fail("the number {} should be below {}", value, limit);
  return static_cast<size_t>(value);
}

double ByteReader::real() { return from_bytes<double>(take(sizeof(double))); }
std::string_view ByteReader::text() { return take(count()); }
Digest ByteReader::digest() { return from_bytes<Digest>(take(sizeof(Digest))); }

std::string_view ByteReader::take(size_t size) {
  if (size > rest_.size()) fail("the data ends early");
  const std::string_view part = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return part;
}

}  // namespace camshaft::core
