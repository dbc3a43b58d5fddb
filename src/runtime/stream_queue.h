#pragma once

#include "runtime/backend.h"

namespace camshaft::core {

/// A queue whose work goes to a stream, on which plugins may enqueue their own.
class StreamQueue : public Queue {
 public:
  /// Valid between `begin` and `end`.
  virtual void* stream() const = 0;
};

}  // namespace camshaft::core
