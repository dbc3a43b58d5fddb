#pragma once

#include <dlfcn.h>

namespace camshaft::core::cuda {

/// Points `function` at a symbol of a library from `dlopen`, and says whether it is there.
template <class Pointer>
bool find_symbol(void* library, const char* name, Pointer& function) {
  function = reinterpret_cast<Pointer>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace camshaft::core::cuda
