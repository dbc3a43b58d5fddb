// Moving a batch between Triton's memory and the engine's.
#pragma once

#include "triton/request.h"

namespace camshaft::hosts::triton {

/// One instance's stream and buffers. The buffers grow to the largest batch met.
class Staging {
 public:
  explicit Staging(const CamshaftEngineInfo& engine);

  /// An input as one array in the engine's memory.
  struct Joined {
    std::byte* data = nullptr;
    /// The same bytes on the host. It is empty if some were only ever on a GPU.
    std::span<const std::byte> on_host;
  };
  /// A lone piece that is already there is used in place.
  Joined join(size_t input, std::span<const Piece> pieces);
  /// Enqueues a copy of a result to pinned memory.
  Piece fetch(size_t output, const Piece& result);
  /// It has ended by the next `wait`.
  void copy(const Piece& target, const Piece& source);
  /// For the copies, and whatever else is on the stream.
  void wait();
  /// The same, after a failure, when a further error would say nothing new.
  void drain() noexcept { camshaft_status_release(camshaft_stream_wait(stream_.get())); }
  void* stream() const { return camshaft_stream_handle(stream_.get()); }

 private:
  class Buffer {
   public:
    std::byte* reserve(int32_t gpu, CamshaftBufferKind kind, size_t bytes);

   private:
    Owned<CamshaftBuffer> memory_;
    size_t bytes_ = 0;
  };

  Joined upload(size_t input, std::span<const Piece> pieces, size_t bytes);

  int32_t gpu_;
  Owned<CamshaftStream> stream_;
  std::vector<Buffer> inputs_, pinned_inputs_, pinned_outputs_;
};

}  // namespace camshaft::hosts::triton
