// Turning exceptions into statuses, and refusing bad arguments.
#pragma once

#include "base/error.h"
#include "camshaft/c_api.h"

namespace camshaft::c_api {

/// For the exception that is being handled.
CamshaftStatus* current_status() noexcept;

template <class Work>
CamshaftStatus* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) core::fail("the argument \"{}\" is null", name);
  return pointer;
}

/// Sets `*handle` to `make()`, or to null if that fails.
template <class Handle, class Make>
CamshaftStatus* create(Handle** handle, const char* name, const Make& make) noexcept {
  return guarded([&] {
    *given(handle, name) = nullptr;
    *handle = make();
  });
}

}  // namespace camshaft::c_api
