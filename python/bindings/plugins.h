#pragma once

#include "bindings.h"

namespace camshaft::python {

void bind_plugins(nb::module_& module);

}  // namespace camshaft::python
