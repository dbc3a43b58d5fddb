#pragma once

#include "bindings.h"
#include "camshaft/images.h"

namespace camshaft::python {

/// From the package's `ImageOptions`.
ImageOptions images_of(nb::handle given);

}  // namespace camshaft::python
