#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace camshaft::core {

/// XXH3, 128 bits. Files store these, so the function never changes.
struct Digest {
  uint64_t low = 0, high = 0;

  auto operator<=>(const Digest&) const = default;
  std::string hex() const;
};

struct DigestHash {
  size_t operator()(const Digest& digest) const { return digest.low; }
};

Digest digest_of(std::string_view bytes);

/// Digests bytes that arrive in pieces.
class Hasher {
 public:
  Hasher();
  void add(std::string_view bytes);
  Digest digest() const;

 private:
  std::shared_ptr<void> state_;
};

}  // namespace camshaft::core
