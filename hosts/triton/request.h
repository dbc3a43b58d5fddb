#pragma once

#include <optional>

#include "triton/server.h"

namespace camshaft::hosts::triton {

/// Memory of Triton's.
struct Piece {
  std::byte* data = nullptr;
  size_t bytes = 0;
  int32_t gpu = CAMSHAFT_CPU;
};

struct Input {
  std::span<const int64_t> shape;
  size_t bytes = 0;
  /// They may divide an element between them.
  std::vector<Piece> pieces;
};

/// Nanoseconds on the steady clock.
struct Times {
  uint64_t start = 0, compute_start = 0, compute_end = 0, end = 0;
};

/// One request, with its tensors in the engine's order. It is answered and released by `finish`.
class Request {
 public:
  Request(RequestHandle* handle, InstanceHandle* instance, const CamshaftEngine* engine)
      : handle_(handle), instance_(instance), engine_(engine) {}

  /// Throws if the request does not suit the engine.
  void read();
  const std::vector<Input>& inputs() const { return inputs_; }
  /// For a model with a batch.
  int64_t rows() const { return inputs_.front().shape.front(); }
  bool wants(size_t output) const { return outputs_[output].is_wanted; }
  /// Where the response keeps an output. The first call fixes the shape.
  const Piece& place(size_t output, std::span<const int64_t> shape);

  /// Sends the outputs, or else the error, which it takes.
  void finish(Error* error, const Times& times = {}) noexcept;
  bool is_finished() const { return handle_ == nullptr; }

 private:
  struct Output {
    bool is_wanted = false;
    std::optional<Piece> place;
  };

  Input read_input(const CamshaftTensorInfo& info) const;

  RequestHandle* handle_;
  InstanceHandle* instance_;
  const CamshaftEngine* engine_;
  Response* response_ = nullptr;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
};

}  // namespace camshaft::hosts::triton
