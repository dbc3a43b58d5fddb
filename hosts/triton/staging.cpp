#include "triton/staging.h"

#include <algorithm>
#include <cstring>

namespace camshaft::hosts::triton {
namespace {

/// The bus carries this much while the host packs the next.
constexpr size_t kUploadBytes = size_t{512} << 10;

}  // namespace

std::byte* Staging::Buffer::reserve(int32_t gpu, CamshaftBufferKind kind, size_t bytes) {
  if (!memory_ || bytes > bytes_) {
    // Freeing waits for the whole GPU, so it grows in few steps.
    const size_t grown = std::max(bytes, 2 * bytes_);
    memory_ = make<CamshaftBuffer>(camshaft_buffer_create, gpu, kind, grown);
    bytes_ = grown;
  }
  return static_cast<std::byte*>(camshaft_buffer_data(memory_.get()));
}

Staging::Staging(const CamshaftEngineInfo& engine)
    : gpu_(engine.gpu),
      stream_(make<CamshaftStream>(camshaft_stream_create, gpu_)),
      inputs_(engine.input_count),
      pinned_inputs_(engine.input_count),
      pinned_outputs_(engine.output_count) {}

Staging::Joined Staging::join(size_t input, std::span<const Piece> pieces) {
  size_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  if (pieces.size() == 1 && pieces[0].gpu == gpu_)
    return {pieces[0].data, {pieces[0].data, gpu_ == CAMSHAFT_CPU ? bytes : 0}};
  if (gpu_ != CAMSHAFT_CPU) return upload(input, pieces, bytes);
  std::byte* const joined = inputs_[input].reserve(gpu_, CAMSHAFT_ON_DEVICE, bytes);
  size_t done = 0;
  for (const Piece& piece : pieces) {
    copy({joined + done}, piece);
    done += piece.bytes;
  }
  return {joined, {joined, bytes}};
}

Staging::Joined Staging::upload(size_t input, std::span<const Piece> pieces, size_t bytes) {
  std::byte* const device = inputs_[input].reserve(gpu_, CAMSHAFT_ON_DEVICE, bytes);
  std::byte* const pinned = pinned_inputs_[input].reserve(gpu_, CAMSHAFT_PINNED, bytes);
  size_t packed = 0, sent = 0;
  const auto send = [&] {
    copy({device + sent, 0, gpu_}, {pinned + sent, packed - sent});
    sent = packed;
  };
  bool is_on_host = true;
  for (const Piece& piece : pieces) {
    if (piece.gpu != CAMSHAFT_CPU) {
      send();
      copy({device + packed, 0, gpu_}, piece);
      packed += piece.bytes;
      sent = packed;
      is_on_host = false;
      continue;
    }
    for (size_t done = 0; done < piece.bytes; done += kUploadBytes) {
      const size_t part = std::min(kUploadBytes, piece.bytes - done);
      std::memcpy(pinned + packed, piece.data + done, part);
      packed += part;
      if (packed - sent >= kUploadBytes) send();
    }
  }
  send();
  return {device, {pinned, is_on_host ? bytes : 0}};
}

Piece Staging::fetch(size_t output, const Piece& result) {
  const Piece pinned{pinned_outputs_[output].reserve(gpu_, CAMSHAFT_PINNED, result.bytes), result.bytes};
  copy(pinned, result);
  return pinned;
}

void Staging::copy(const Piece& target, const Piece& source) {
  if (source.bytes == 0) return;
  const int32_t gpu = std::max(target.gpu, source.gpu);
  if (gpu == CAMSHAFT_CPU) {
    std::memcpy(target.data, source.data, source.bytes);
  } else if (gpu_ != CAMSHAFT_CPU) {
    check(camshaft_stream_copy(stream_.get(), target.data, source.data, source.bytes));
  } else {  // An instance on the CPU has been given CUDA shared memory.
    const auto stream = make<CamshaftStream>(camshaft_stream_create, gpu);
    check(camshaft_stream_copy(stream.get(), target.data, source.data, source.bytes));
    check(camshaft_stream_wait(stream.get()));
  }
}

void Staging::wait() { check(camshaft_stream_wait(stream_.get())); }

}  // namespace camshaft::hosts::triton
