#include "import/onnx/converters/onnxruntime/prepacked.h"

#include <array>

#include "base/error.h"

namespace camshaft::core::onnx {
namespace {

/// The steps of a column that stay together.
constexpr int64_t kTile = 64;

/// Where each step of a tile is stored: the 16 bytes that feed a tensor-core instruction hold a word for each of four
/// threads, which has the even steps of that thread's pairs before the odd ones.
std::array<int64_t, kTile> stored_places(int64_t bits) {
  const int64_t pairs = 16 / bits;
  std::array<int64_t, kTile> places{};
  for (int64_t k = 0; k < kTile; ++k) {
    const int64_t within = k % (8 * pairs);
    const int64_t thread = within % 8 / 2;
    places[k] = k - within + (thread * 2 + within % 2) * pairs + within / 8;
  }
  return places;
}

}  // namespace

bool can_be_prepacked(int64_t columns, int64_t depth, int64_t bits) {
  return (bits == 4 || bits == 8) && depth % kTile == 0 && columns % (16 / bits) == 0;
}

Tensor without_prepacking(const Tensor& bytes, int64_t bits, bool interleaves) {
  const int64_t columns = bytes.shape()[0];
  const int64_t depth = bytes.shape()[1] * 8 / bits;
  if (bytes.dtype() != DType::u8 || !can_be_prepacked(columns, depth, bits))
    fail("prepacked weights must be bytes of 4- or 8-bit steps, with a depth that is a multiple of {}", kTile);
  const std::array<int64_t, kTile> places = stored_places(bits);
  const int64_t together = interleaves ? 16 / bits : 1;
  const int64_t tiles = depth / kTile;
  const int64_t tile_bytes = kTile * bits / 8;
  Tensor plain(DType::u8, bytes.shape());
  uint8_t* out = plain.as<uint8_t>().data();
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t tile = 0; tile < tiles; ++tile, out += tile_bytes) {
      const int64_t stored_tile = (column / together * tiles + tile) * together + column % together;
      const uint8_t* in = bytes.as<uint8_t>().data() + stored_tile * tile_bytes;
      for (int64_t k = 0; k < kTile; ++k) {
        const int step = (in[places[k] * bits / 8] >> (places[k] * bits % 8)) & ((1 << bits) - 1);
        out[k * bits / 8] |= step << (k * bits % 8);
      }
    }
  }
  return plain;
}

}  // namespace camshaft::core::onnx
