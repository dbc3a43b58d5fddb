// Arrays across the boundary, without copies: the buffer protocol on the host, DLPack anywhere.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "bindings.h"
#include "camshaft/tensor.h"

namespace camshaft::python {

/// A CUDA stream's handle. Zero is the legacy default stream.
using Stream = uintptr_t;

/// Who is to use an array, and how.
struct Borrower {
  std::string_view role, name;  ///< For errors: "input" and "x".
  std::optional<int> gpu = {};  ///< The ordinal of the GPU whose memory it can reach.
  Stream stream = 0;            ///< The array's maker orders this stream after its own work.
  bool writes = false;

  [[noreturn]] void refuse(const std::string& why) const;
};

/// A Python object's elements, which stay in place while this lives. Destroy it with the GIL held.
struct Borrowed {
  TensorView view;
  nb::object owner;
};

Borrowed borrow(nb::handle array, const Borrower& borrower);

/// A NumPy array that shares a host tensor's elements.
nb::object to_numpy(Tensor tensor);

/// A result on a GPU, which other libraries take through DLPack.
struct DeviceArray {
  Tensor tensor;
  int gpu = 0;
  /// Where the run that writes it was enqueued, and how to wait for that. `wait` is empty for a finished run.
  Stream stream = 0;
  std::function<void()> wait = {};
  /// For pooled memory: whether another stream may be using it.
  std::shared_ptr<std::atomic<bool>> is_shared = {};

  void share() const {
    if (is_shared) *is_shared = true;
  }
};

}  // namespace camshaft::python
